"""`fedra evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import percent, print_json, print_table, say

app = typer.Typer()

_WIDEST_MATRIX = 12
"""With more classes than this, the confusion matrix is shown as a list."""


@app.command()
def evaluate(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=options.DATA_HELP)],
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A model file.")],
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    json: options.Json = False,
) -> None:
    """Measure a model on labelled data that it was not trained on."""
    from fedra.data.cleaning import distinct, refuse_unlabelled
    from fedra.data.samples import Samples
    from fedra.data.tables import read_samples
    from fedra.extractor.files import load_samples
    from fedra.learning import model_file
    from fedra.learning.metrics import evaluate

    detector = model_file.read(model).model
    fields = detector.plan.fields
    parts = [
        read_samples(Path(source), label_column, ignore_column or (), fields)
        if Path(source).is_file()
        else load_samples([source], say=say).select(fields)
        for source in data
    ]
    samples = Samples.join(parts)
    refuse_unlabelled(detector.plan.classes.spell(samples.labels))
    found = evaluate(detector, distinct(samples, say))
    if detector.plan.classes.synthetic:
        say("This model was trained on synthetic files: the figures say nothing about real ransomware.")
    if json:
        print_json(found)
    else:
        _print_figures(found)
        _print_classes(found["classes"])
        _print_confusion(**found["confusion"])


def _shown(rate: Mapping[str, Any]) -> str:
    return rate.get("note") or f"{percent(rate['rate'])} ({rate['count']:,} of {rate['total']:,})"


def _print_figures(found: Mapping[str, Any]) -> None:
    counts = found["counts"]
    rows = [
        ("Accuracy", _shown(counts["accuracy"])),
        ("Precision, mean of the classes", percent(found["macro_precision"])),
        ("Recall, mean of the classes", percent(found["macro_recall"])),
        ("F1, mean of the classes", percent(found["macro_f1"])),
        ("Ransomware detected (RDR)", _shown(counts["rdr"])),
        ("Benign passed (BDR)", _shown(counts["bdr"])),
        *(
            (f"Detected at {percent(float(share))} false alarms", _shown(rate))
            for share, rate in found["detection_at_false_alarms"].items()
        ),
        *((f"Samples with the flag {name}", f"{count:,}") for name, count in found["flags"].items() if count),
    ]
    print_table(["Measure", "Result"], rows, f"At the threshold {found['threshold']:.3f}")


def _print_classes(classes: Mapping[str, Mapping[str, Any]]) -> None:
    print_table(
        ["Class", "Precision", "Recall", "F1", "Called ransomware"],
        (
            [
                label if rates["in_model"] else f"{label} (not in the model)",
                _shown(rates["precision"]),
                _shown(rates["recall"]),
                percent(rates["f1"]["rate"]),
                _shown(rates["flagged"]),
            ]
            for label, rates in classes.items()
        ),
    )


def _print_confusion(labels: list[str], counts: list[list[int]]) -> None:
    rows = [(label, row) for label, row in zip(labels, counts, strict=True) if any(row)]
    if len(labels) <= _WIDEST_MATRIX:
        print_table(["True class", *labels], ([label, *row] for label, row in rows), "Confusion matrix")
        return
    verdicts = (
        [label, ", ".join(f"{said} {count:,}" for said, count in zip(labels, row, strict=True) if count)]
        for label, row in rows
    )
    print_table(["True class", "Verdicts"], verdicts, "Confusion matrix, without its zeros")
