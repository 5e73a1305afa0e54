"""Commands that train on one machine, and make what is trained against: `train` and `baseline`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import options
from fedra.cli.output import percent, print_json, print_table, say
from fedra.errors import SettingsError
from fedra.files import write_atomically

if TYPE_CHECKING:
    from fedra.data.reader import ReadOptions
    from fedra.data.samples import Samples
    from fedra.learning.baseline import Baseline
    from fedra.learning.model import Model

app = typer.Typer()
baselines = options.add_group(app, "baseline", "The clean programs that models of PE files train against.")

_METRICS = {"accuracy": "Accuracy", "rdr": "Ransomware detected (RDR)", "bdr": "Benign passed (BDR)"}


@app.command()
@options.reads_data
def train(
    reading: "ReadOptions",
    data: options.Data,
    save: Annotated[Path, typer.Option(metavar="MODEL", dir_okay=False, help="Write the model here.")],
    recipe: options.Recipe = "default",
    baseline: options.Baseline = "shipped",
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Make the best model from this machine's data, without a federation."""
    from fedra.extractor.local import load_samples
    from fedra.learning import model_file
    from fedra.learning.baseline import chosen
    from fedra.learning.standalone import train_model

    clean = chosen(baseline)  # a wrong name fails before the data is read
    samples = load_samples(data, reading, say)
    model = train_model(samples, clean, recipe, seed)
    model_file.write(save, model)
    if model.plan.classes.synthetic:
        say("The data is synthetic: the figures say nothing about real ransomware.")
    say(f"Wrote {save}")
    if json:
        print_json(
            {
                "model": str(save),
                "samples": dict(sorted(samples.counts().items())),
                "fields": model.plan.fields,
                "baseline": model.plan.baseline,
                "threshold": model.threshold,
                "metrics": model.metrics,
            }
        )
    else:
        _print_model(model, samples)


def _print_model(model: "Model", samples: "Samples") -> None:
    plan = model.plan
    print_table(
        ["Label", "Samples"], ([label, f"{count:,}"] for label, count in sorted(samples.counts().items()))
    )
    rows = [
        ("Fields", len(plan.fields)),
        ("Baseline", plan.baseline[:12] if plan.baseline else "none"),
        ("Threshold", f"{model.threshold:.3f}"),
        *((f"{_METRICS.get(name, name)}, held out", percent(rate)) for name, rate in model.metrics.items()),
    ]
    print_table(["Model", "Value"], rows)


@baselines.command()
@options.reads_data
def build(
    reading: "ReadOptions",
    data: Annotated[
        list[str],
        typer.Argument(metavar="DATA...", help="Clean files or their records, one subfolder per project."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where to write the baseline.")],
    replace: Annotated[bool, typer.Option("--replace", help="Leave the shipped programs out.")] = False,
    json: options.Json = False,
) -> None:
    """Make a baseline of the shipped programs and your own. Every site of a federation gets a copy."""
    from fedra.data.projects import read_projects
    from fedra.extractor.files import collection_parser
    from fedra.extractor.pool import Pool
    from fedra.learning import baseline

    with closing(Pool()) as pool:
        samples, projects = read_projects(data, reading, collection_parser(pool.extract), say)
    say(f"Read {len(samples):,} programs of {len(set(projects)):,} projects")
    built = baseline.build(samples, projects, extending=None if replace else baseline.shipped())
    write_atomically(out, built.content)
    say(f"Wrote {out}")
    _describe(built, json)


@baselines.command()
def show(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="A baseline.")] = "shipped",
    json: options.Json = False,
) -> None:
    """Show a baseline's digest, and how many programs it holds."""
    from fedra.learning.baseline import chosen

    found = chosen(file)
    if found is None:
        raise SettingsError("name a baseline's file, or nothing for the shipped one")
    _describe(found, json)


def _describe(baseline: "Baseline", json: bool) -> None:
    parts = {
        "training": _counts(baseline.training, baseline.training_projects.tolist()),
        "calibration": _counts(baseline.calibration, baseline.calibration_projects.tolist()),
    }
    if json:
        print_json({"digest": baseline.digest, "bytes": len(baseline.content), **parts})
        return
    print(f"Baseline {baseline.digest}, {len(baseline.content):,} bytes")
    rows = ([part, *(f"{count:,}" for count in counts.values())] for part, counts in parts.items())
    print_table(["Part", "Projects", "Programs", "EXEs", "DLLs"], rows)


def _counts(samples: "Samples", projects: list[str]) -> dict[str, int]:
    kinds = {kind: int(rows.sum()) for kind, rows in samples.program_kinds().items()}
    return {"projects": len(set(projects)), "programs": len(samples), **kinds}
