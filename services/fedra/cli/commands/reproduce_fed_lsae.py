"""`fedra reproduce-fed-lsae`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import percent, print_json, print_table, say

app = typer.Typer()

_SETTING = ("detector", "partition", "attack", "defense")


@app.command()
def reproduce_fed_lsae(
    table: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="N-BaIoT or CIC-ToN-IoT, as one table.")
    ],
    rows: Annotated[
        int, typer.Option(min=200, help="Use at most this many records, drawn at random.")
    ] = 25_000,
    rounds: Annotated[int, typer.Option(min=1, help="The rounds of each experiment.")] = 10,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Run the Fed-LSAE paper's experiments: its CNN and LeNet, with 4 attackers among 10 sites."""
    from fedra.testbed.papers.fed_lsae import read_traffic, reproduce
    from fedra.testbed.results import digest

    samples, experiments = read_traffic(table, rows, seed, say), []
    for experiment in reproduce(samples, rounds, seed):
        experiments.append(experiment)
        setting = ", ".join(f"{name} {experiment[name]}" for name in _SETTING)
        say(f"{setting}: accuracy {percent(experiment['final']['accuracy'])}")
    if json:
        settings = {"rows": len(samples), "rounds": rounds, "seed": seed}
        print_json({"settings": settings, "data_sha256": digest(samples), "experiments": experiments})
    else:
        _print(experiments)


def _print(experiments: list[dict[str, Any]]) -> None:
    setting = ["Detector", "Sites", "Attack", "Defence"]
    print_table(
        [
            *setting,
            "Accuracy",
            "Precision",
            "Recall",
            "F1",
            "Mean accuracy",
            "Attackers rejected",
            "Honest rejected",
        ],
        (
            [
                *(run[name] for name in _SETTING),
                *map(percent, [*run["final"].values(), run["mean"]["accuracy"]]),
                *map(percent, [run["attackers_rejected"], run["honest_rejected"]]),
            ]
            for run in experiments
        ),
        title="After the last round; the mean is over all rounds",
    )
    median = [run for run in experiments if run["attack"] == "median"]
    sites = list(dict.fromkeys(site for run in median for site in run["cka"]))
    print_table(
        [*setting, *sites],
        (
            [
                *(run[name] for name in _SETTING),
                *(f"{run['cka'][s]:.3f}" if s in run["cka"] else "-" for s in sites),
            ]
            for run in median
        ),
        title=f"Mean CKA with the global model; the attackers are {', '.join(median[0]['attackers'])}",
    )
