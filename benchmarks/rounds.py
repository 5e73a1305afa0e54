"""Time federated rounds, and weigh the server, beside Flower: four sites as processes on loopback, with TLS.

python -m benchmarks.rounds [--only training|large|deployment] [--repeats N] [--rounds N] [--fedra-only]

Each repeat starts every contender afresh, in turns. A round lasts from the end of the one before to its own,
by the server's clock. Flower is installed into .venv-flower at first use.
"""

import argparse
from functools import partial

from benchmarks import harness, rounds_fedra
from benchmarks.flower import launch
from benchmarks.rounds_trial import report
from benchmarks.rounds_workload import LARGE_MODEL, TRAINING

CPU = "The same in CPU time, all processes together"
WITH_DEFENSE = "The same with Fedra's defense service added"


def compare(workload, peers, options, repeats, rounds):
    contenders = {"Fedra": rounds_fedra.trial}
    if not options.fedra_only:
        launch.install()
        contenders |= peers
    rounds = options.rounds or rounds
    return harness.alternate(
        {name: partial(trial, workload, rounds) for name, trial in contenders.items()},
        options.repeats or repeats,
    )


def training(options):
    peers = {
        "Flower, DataLoader loop, torch in the server": partial(launch.fastest, "loader", "torch"),
        "Flower, our training code, no torch in the server": partial(launch.fastest, "fedra", "numpy"),
    }
    trials = compare(TRAINING, peers, options, repeats=3, rounds=8)
    target = "at most 0.75 of the DataLoader loop's, and 1.25 of that with our training code"
    report("Training round", trials, "round_seconds", target)
    report(CPU, trials, "cpu_seconds")
    report("First command to first finished round", trials, "start_seconds", "no slower")
    report("Aggregator's peak memory, small model", trials, "server_mb", "at most 0.35")
    report(WITH_DEFENSE, trials, "operator_mb")


def large(options):
    peers = {
        "Flower, torch in the server": partial(launch.fastest, "echo", "torch"),
        "Flower, no torch in the server": partial(launch.fastest, "echo", "numpy"),
    }
    trials = compare(LARGE_MODEL, peers, options, repeats=3, rounds=3)
    report("Round without training, 40 MB model", trials, "round_seconds", "at most 0.5")
    report(CPU, trials, "cpu_seconds")
    report("Aggregator's peak memory, 40 MB model", trials, "server_mb", "at most 0.5")
    report(WITH_DEFENSE, trials, "operator_mb")


def deployment(options):
    trials = compare(
        TRAINING, {"Flower's deployment runtime": launch.deployment}, options, repeats=1, rounds=2
    )
    report("Training round", trials, "round_seconds", "at most 0.05")
    report("First command to first finished round", trials, "start_seconds")


PARTS = {"training": training, "large": large, "deployment": deployment}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--repeats", type=int, help="starts of each contender")
    parser.add_argument("--rounds", type=int, help="timed rounds after each start's first")
    parser.add_argument("--fedra-only", action="store_true")
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
