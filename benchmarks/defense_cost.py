"""What one inspection by the default defence costs, in processor time and in memory beyond the updates."""

import time
import tracemalloc
from dataclasses import replace

from benchmarks.defense_cells import SITES, split
from fedra.defense.rule import Inspection, defense_named
from fedra.learning import baseline
from fedra.learning.local import Assignment, LocalData
from fedra.learning.model import Model
from fedra.learning.recipes import make_plan
from fedra.learning.rounds import Update
from fedra.learning.training import train_locally
from fedra.testbed.layout import split_dataset

REPEATS = 7


def cost(cache, seeds):
    training, test = split(cache.data, "pe")
    layout = split_dataset(training, SITES, "iid", seeds[0], test)
    plan, defense = (
        make_plan("default", training.fields, layout.classes, layout.reference, baseline.shipped()),
        defense_named("default"),
    )
    start = defense.warm_up(plan, layout.reference, plan.network.initial(0), 0)
    sites, updates = [LocalData.of(plan, samples) for samples in layout.sites.values()], []
    for number in range(200):
        sent = train_locally(Assignment(Model(plan, start.weights), 1, number, True), sites[number % SITES])
        updates.append(Update(f"site-{number}", sent.weights, sent.samples))
    everyone = Inspection(plan, layout.reference, 1, 0, start.weights, updates, start.defense)
    print(f"\n### One inspection: {plan.network.size:,} weights, {len(layout.reference)} reference samples\n")
    print("| Updates | Median CPU time | Range | Peak memory |\n| --- | --- | --- | --- |")
    for count in (4, 10, 100, 200):
        inspection, times = replace(everyone, updates=updates[:count]), []
        for _ in range(REPEATS):
            started = time.process_time()
            defense.inspect(inspection)
            times.append(1000 * (time.process_time() - started))
        tracemalloc.start()
        defense.inspect(inspection)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        times.sort()
        print(
            f"| {count} | {times[REPEATS // 2]:.0f} ms | {times[0]:.0f} to {times[-1]:.0f} | {peak:.1f} MiB |"
        )
