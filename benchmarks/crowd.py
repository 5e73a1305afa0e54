"""Time a round of 200 sites against one of 20, with the default model and defence.

python -m benchmarks.crowd [--sites N]... [--repeats N] [--rounds N]

The aggregator and the defense service are real processes. The sites are threads of this one, each enrolled
with its own key and certificate and on its own connection. Each trains once, on its own draw of synthetic
files, in the first round, which is not timed. After that it only moves the model towards that result.
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import harness, rounds_fedra
from benchmarks.rounds_trial import report
from fedra.defense import reference
from fedra.learning.local import Assignment, LocalData
from fedra.learning.model import Model
from fedra.learning.plan import parse_plan
from fedra.learning.training import train_locally
from fedra.rpc.messages import report_message
from fedra.testbed import synthetic
from fedra.testbed.demo import Processes
from fedra.testbed.layout import site_name
from tests.support.federation import Federation, answers, eventually
from tests.support.puppet import Puppet

SITE_ROWS = 200
PULL = 0.5
"""How far a site moves the model towards its own."""


class Crowd:
    def __init__(self):
        self._reference = synthetic.samples(0, per_family=20, benign=220)
        self._pool = synthetic.samples(1, per_family=100, benign=1100)
        self._trained, self._training = {}, threading.Lock()

    def trial(self, sites, rounds):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            federation = stack.enter_context(Federation(folder))
            reference.save(folder / "defense" / "reference.safetensors", self._reference)
            threads = stack.enter_context(ThreadPoolExecutor(sites))
            processes = stack.enter_context(Processes(folder, []))  # ends first, which frees the threads
            started = time.time()
            _start_services(processes, federation.address)
            puppets = [Puppet(federation, site_name(index)) for index in range(sites)]
            federation.start_run(rounds=rounds_fedra.ENDLESS, quorum=sites)
            playing = [threads.submit(self._play, puppet) for puppet in puppets]

            def check():
                processes.check()
                for site in playing:
                    if site.done():
                        site.result()

            return rounds_fedra.watch(processes, sites, started, rounds, check)

    def _play(self, puppet):
        while True:
            if puppet.pull():
                own = self._contribution(puppet)
                puppet.push(
                    PULL * (own.weights - puppet.weights), own.samples, report=report_message(own.report)
                )

    def _contribution(self, puppet):
        """Every trial's run starts from the same model, so a site's first result serves them all."""
        with self._training:
            if puppet.name not in self._trained:
                plan, seed = parse_plan(puppet.task.plan_json), puppet.task.seed
                rows = np.random.default_rng(seed).choice(len(self._pool), SITE_ROWS, replace=False)
                assignment = Assignment(Model(plan, puppet.weights), 1, seed, trains=True)
                self._trained[puppet.name] = train_locally(
                    assignment, LocalData.of(plan, self._pool.take(rows))
                )
            return self._trained[puppet.name]


def _start_services(processes, address):
    processes.settings["aggregator"] |= {"listen": address, "address": address}
    processes.settings["defense"] |= {"issuer": address, "testbed": "true"}
    processes.start()

    def ready(name):
        processes.check()
        return answers(processes.settings[name]["http"])

    eventually(lambda: all(map(ready, processes.names)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, action="append", help="by default 200 and 20")
    parser.add_argument("--repeats", type=int, default=2, help="starts of each federation")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds after each start's first")
    options, crowd = parser.parse_args(), Crowd()
    sizes = options.sites or (200, 20)
    contenders = {f"{sites} sites": partial(crowd.trial, sites, options.rounds) for sites in sizes}
    trials = harness.alternate(contenders, options.repeats)
    report(
        "Round without training", trials, "round_seconds", "200 sites under 5 s, and at most 12 of 20 sites"
    )
    report("The same in CPU time of aggregator and defense service", trials, "cpu_seconds")
    report("Aggregator's peak memory", trials, "server_mb", "at most 12")
    report("The same with the defense service added", trials, "operator_mb", "at most 12")


if __name__ == "__main__":
    main()
