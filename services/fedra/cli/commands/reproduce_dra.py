"""`fedra reproduce-dra`."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import percent, print_json, print_table, say

app = typer.Typer()

_FIGURES = {
    "accuracy": "Accuracy", "accuracy_deviation": "SD", "macro_precision": "Precision",
    "macro_recall": "Recall", "weighted_f1": "F1", "rdr": "RDR", "bdr": "BDR",
}  # fmt: skip


class Split(StrEnum):
    GROUPED = "grouped"
    RANDOM = "random"


@app.command()
def reproduce_dra(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=options.DATA_HELP)],
    trials: Annotated[int, typer.Option(min=1, help="How many splits to average. The paper took 50.")] = 5,
    rounds: Annotated[int, typer.Option(min=1, help="The rounds of each federation.")] = 15,
    split: Annotated[
        Split, typer.Option(help="Keep near-duplicates on one side, or split at random as the paper does.")
    ] = Split.GROUPED,
    seed: options.Seed = 0,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    json: options.Json = False,
) -> None:
    """Run the DRA paper's experiment: 2, 3 and 4 sites against each site alone and against pooled data."""
    from fedra.extractor.files import load_samples
    from fedra.testbed.papers.dra import reproduce
    from fedra.testbed.results import digest

    samples = load_samples(data, label_column, ignore_column or (), say)
    results = reproduce(samples, trials, rounds, split == Split.GROUPED, seed, say)
    if json:
        settings = {"rows": len(samples), "trials": trials, "rounds": rounds, "split": split, "seed": seed}
        print_json({"settings": settings, "data_sha256": digest(samples)} | results)
        return
    sites, curves = results["sites"], results["rounds"]
    _print(
        "Table 3: the global model, and each site alone",
        ((f"{count} sites, {name}", found) for count in sites for name, found in sites[count].items()),
    )
    _print(
        "Table 4: federated and pooled models",
        [(f"{count} sites, FNN", sites[count]["global"]) for count in sites]
        + [(f"pooled {name.upper()}", found) for name, found in results["pooled"].items()],
    )
    _print("Figure 7: 4 sites, by epochs", ((f"E = {e}", found) for e, found in results["epochs"].items()))
    print_table(
        ["Round", *_FIGURES.values(), "Pooled FNN's accuracy"],
        (
            [number, *_cells(found), percent(curves["pooled"][number]["accuracy"])]
            for number, found in curves["global"].items()
        ),
        "Figure 8: 4 sites, by round",
    )


def _print(title: str, rows: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    print_table(["Model", *_FIGURES.values()], ([name, *_cells(found)] for name, found in rows), title)


def _cells(found: Mapping[str, Any]) -> list[str]:
    return [percent(found[name]) for name in _FIGURES]
