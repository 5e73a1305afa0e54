"""Fedra's side of the federation benchmarks: its real services, one process each."""

import json
import re
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rounds_trial import observe, whole_lines
from benchmarks.rounds_workload import RECIPE, SITES
from fedra.testbed import provisioning
from fedra.testbed.demo import LOG_FILE, Processes
from fedra.testbed.trial import Trial

ENDLESS = 10_000
"""More rounds than a trial watches, so that the end of the run is no part of any figure."""


def trial(workload, rounds):
    """Keys and stores are made before the clock starts. Enrolling and the defence's warm-up are on it."""
    _, layout = workload.lay_out()
    testbed = Trial(data=("generated",), sites=SITES, rounds=ENDLESS, recipe=RECIPE, defense=workload.defense)
    with TemporaryDirectory() as temporary, Processes(Path(temporary), testbed.names) as processes:
        provisioning.provision(processes.folder, testbed, layout, processes.settings["aggregator"]["listen"])
        # The environment's settings are merged into those of the folder.
        choices = {"epochs": workload.epochs, "hidden": workload.hidden}
        processes.settings["aggregator"]["first_run"] = json.dumps(choices)
        started = time.time()
        processes.start()
        return watch(processes, SITES, started, rounds, processes.check)


def watch(processes, sites, started, rounds, check):
    """A round that left out a site, or whose defence dropped most updates, must not count as a quick one."""
    log = processes.folder / "aggregator" / LOG_FILE

    def round_ends():
        lines = (line for line in whole_lines(log) if re.search(r'"round \d+/\d+: ', line))
        return [datetime.fromisoformat(json.loads(line)["time"]).timestamp() for line in lines]

    pids = {name: process.pid for name, process in processes.running.items()}
    result = observe(
        started, rounds, round_ends, check, pids.pop("aggregator"), pids.pop("defense"), pids.values()
    )
    operator = processes.operator()
    with closing(operator):
        for _, record in operator.rounds(0):
            accepted = sum(verdict.accepted for verdict in record.verdicts)
            if len(record.verdicts) != sites or 2 * accepted <= sites:
                raise RuntimeError(f"round {record.round} accepted only {accepted} of {sites} sites' updates")
    return result
