"""Commands on models and labelled data: `evaluate`, `reference` and `report`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import done, percent, print_json, print_table, say
from fedra.errors import SettingsError
from fedra.files import write_atomically

if TYPE_CHECKING:
    from fedra.data.reader import ReadOptions
    from fedra.data.samples import Samples
    from fedra.learning.model import Model

app = typer.Typer()
references = options.add_group(app, "reference", "The defense service's small set of trusted samples.")

_WIDEST_MATRIX = 12
"""With more classes than this, the confusion matrix is shown as a list."""


@app.command()
@options.reads_data
def evaluate(
    reading: "ReadOptions",
    data: options.Data,
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A model file.")],
    json: options.Json = False,
) -> None:
    """Measure a model on labelled data that it was not trained on."""
    from fedra.learning import metrics, model_file

    detector = model_file.read(model).model
    found = metrics.evaluate(detector, _test_samples(data, reading, detector))
    if detector.plan.classes.synthetic:
        say("This model was trained on synthetic files: the figures say nothing about real ransomware.")
    if mistaken := detector.plan.classes.mistaken_families:
        say(f"This model learnt {', '.join(mistaken)} as ransomware: train a new one.")
    if json:
        print_json(found)
    else:
        _print_figures(found)
        _print_classes(found["classes"])
        _print_confusion(**found["confusion"])


def _test_samples(data: Sequence[str], reading: "ReadOptions", model: "Model") -> "Samples":
    from fedra.data.schema import KIND_FIELD
    from fedra.extractor.local import load_samples

    plan = model.plan
    optional = [KIND_FIELD] if plan.judges_files and KIND_FIELD not in plan.fields else []
    return load_samples(
        data, replace(reading, fields=plan.fields, optional_fields=optional), say, plan.classes
    )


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
        *((f"False alarms on {kind.upper()}s", _shown(rate)) for kind, rate in found["false_alarms"].items()),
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


@references.command()
@options.reads_data
def build(
    reading: "ReadOptions",
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where to write the set.")],
    json: options.Json = False,
) -> None:
    """Make a reference set from samples whose labels you trust."""
    from fedra.defense import reference
    from fedra.extractor.local import load_samples

    samples = load_samples(data, reading, say).one_per_group()
    reference.check(samples)
    reference.save(out, samples)
    say(f"Wrote {out}")
    _describe(samples, json)


@references.command()
def check(file: Annotated[Path, typer.Argument(help="A reference set.")], json: options.Json = False) -> None:
    """Show what a reference set holds, or why the defense service would refuse it."""
    from fedra.data.labels import Classes, describe_counts
    from fedra.defense import reference

    samples = reference.load(file, allow_synthetic=False).one_per_group().resolved(Classes.listed([]))
    say(describe_counts(samples.counts()))
    _describe(samples.labelled(), json)


def _describe(samples: "Samples", json: bool) -> None:
    from fedra.defense.gate import Floors
    from fedra.defense.reference import thin_families

    counts = dict(sorted(samples.counts().items()))
    enough = Floors().family_samples
    thin = thin_families(samples, enough)
    if json:
        print_json({"fields": samples.fields, "samples": counts, "thin_families": thin})
        return
    print_table(
        ["Label", "Samples", "Remark"],
        (
            [label, count, f"the release gate needs {enough}" if label in thin else ""]
            for label, count in counts.items()
        ),
        title=f"{len(samples)} distinct samples, {len(samples.fields)} fields",
    )


@app.command()
@options.reads_data
def report(
    reading: "ReadOptions",
    source: Annotated[
        Path | None,
        typer.Argument(
            metavar="RESULTS",
            help="The output of `simulate --json`, or a demo's folder. Default: a real run.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="The page.")] = Path(
        "report.html"
    ),
    run: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="A real run. Default: the latest.")] = 0,
    test: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Measure a real run's model on these samples.")
    ] = None,
    home: options.OperatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Write one self-contained HTML page on a run or a simulation."""
    from fedra.reporting.page import render
    from fedra.reporting.results import RESULTS_FILE, Results, real_run

    if source is None:
        from fedra.rpc.operator_client import OperatorClient

        read_test = partial(_test_samples, test, reading) if test else None
        results = real_run(OperatorClient.connect(home), run, read_test)
    elif run or test:
        raise SettingsError("--run and --test are for a real run: leave RESULTS out")
    else:
        file = source / RESULTS_FILE if source.is_dir() else source
        results = Results.read(file)
        if out.exists() and out.samefile(file):
            raise SettingsError(f"the page would replace {file}: choose another --out")
    write_atomically(out, render(results).encode())
    done(json, f"Wrote {out}", report=str(out))
