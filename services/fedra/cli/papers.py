"""The papers' experiments: `reproduce-dra` and `reproduce-fed-lsae`."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import percent, print_json, print_table, say

if TYPE_CHECKING:
    from fedra.data.reader import ReadOptions

app = typer.Typer()

_FIGURES = {
    "accuracy": "Accuracy", "accuracy_deviation": "SD", "macro_precision": "Precision",
    "macro_recall": "Recall", "weighted_f1": "F1", "rdr": "RDR", "bdr": "BDR",
}  # fmt: skip
_SETTING = ("detector", "partition", "attack", "defense")


class Split(StrEnum):
    """How test rows are set aside."""

    GROUPED = "grouped"
    RANDOM = "random"


@app.command()
@options.reads_data
def reproduce_dra(
    reading: "ReadOptions",
    data: options.Data,
    trials: Annotated[int, typer.Option(min=1, help="How many splits to average. The paper took 50.")] = 5,
    rounds: Annotated[int, typer.Option(min=1, help="The rounds of each federation.")] = 15,
    split: Annotated[
        Split, typer.Option(help="Keep near-duplicates on one side, or split at random as the paper does.")
    ] = Split.GROUPED,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Run the DRA paper's experiment: 2, 3 and 4 sites against each site alone and against pooled data."""
    from fedra.extractor.local import load_samples
    from fedra.testbed.layout import digest
    from fedra.testbed.papers.dra import reproduce

    samples = load_samples(data, reading, say)
    results = reproduce(samples, trials, rounds, split == Split.GROUPED, seed, say)
    if json:
        settings = {"rows": len(samples), "trials": trials, "rounds": rounds, "split": split, "seed": seed}
        print_json({"settings": settings, "data_sha256": digest(samples)} | results)
        return
    sites, curves = results["sites"], results["rounds"]
    _print_metrics(
        "Table 3: the global model, and each site alone",
        ((f"{count} sites, {name}", found) for count in sites for name, found in sites[count].items()),
    )
    _print_metrics(
        "Table 4: federated and pooled models",
        [(f"{count} sites, FNN", sites[count]["global"]) for count in sites]
        + [(f"pooled {name.upper()}", found) for name, found in results["pooled"].items()],
    )
    _print_metrics(
        "Figure 7: 4 sites, by epochs", ((f"E = {e}", found) for e, found in results["epochs"].items())
    )
    print_table(
        ["Round", *_FIGURES.values(), "Pooled FNN's accuracy"],
        (
            [number, *_cells(found), percent(curves["pooled"][number]["accuracy"])]
            for number, found in curves["global"].items()
        ),
        "Figure 8: 4 sites, by round",
    )


def _print_metrics(title: str, rows: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    print_table(["Model", *_FIGURES.values()], ([name, *_cells(found)] for name, found in rows), title)


def _cells(found: Mapping[str, Any]) -> list[str]:
    return [percent(found[name]) for name in _FIGURES]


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
    from fedra.data.labels import describe_counts
    from fedra.testbed.layout import digest
    from fedra.testbed.papers.fed_lsae import read_traffic, reproduce

    samples = read_traffic(table, rows, seed, say)
    say(describe_counts(samples.counts()))
    experiments = []
    for experiment in reproduce(samples, rounds, seed):
        experiments.append(experiment)
        setting = ", ".join(f"{name} {experiment[name]}" for name in _SETTING)
        say(f"{setting}: accuracy {percent(experiment['final']['accuracy'])}")
    if json:
        settings = {"rows": len(samples), "rounds": rounds, "seed": seed}
        print_json({"settings": settings, "data_sha256": digest(samples), "experiments": experiments})
    else:
        _print_experiments(experiments)


def _print_experiments(experiments: list[dict[str, Any]]) -> None:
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
