"""`fedra report`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import homes, options
from fedra.cli.output import say
from fedra.errors import SettingsError

if TYPE_CHECKING:
    from fedra.data.samples import Samples
    from fedra.rpc.operator_client import OperatorClient

app = typer.Typer()


@app.command()
def report(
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
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    home: homes.OperatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Write one self-contained HTML page on a run or a simulation."""
    from fedra.files import write_atomically
    from fedra.reporting.page import render
    from fedra.reporting.results import Results

    if source is None:
        from fedra.extractor.files import load_samples

        operator = homes.operator(home)
        samples = load_samples(test, label_column, ignore_column or (), say) if test else None
        results = Results.model_validate(_real_run(operator, run, samples))
    elif run or test:
        raise SettingsError("--run and --test are for a real run: leave RESULTS out")
    else:
        results = Results.read(file := source / "results.json" if source.is_dir() else source)
        if out.exists() and out.samefile(file):
            raise SettingsError(f"the page would replace {file}: choose another --out")
    write_atomically(out, render(results).encode())
    homes.done(json, f"Wrote {out}", report=str(out))


def _real_run(operator: "OperatorClient", run_id: int, test: "Samples | None") -> dict[str, Any]:
    from dataclasses import replace

    from fedra.learning import model_file

    run = operator.run(run_id)
    history = [record for _, record in operator.rounds(run.id)]
    settings = {"state": run.state, "rounds": f"{len(history)} of {run.rounds}", "quorum": run.quorum}
    remarks = [f"The run's remark: {run.remark}"] if run.remark else []
    figures: dict[str, Any] = dict(history[-1].figures) if history else {}
    if run.model_version:
        listing = next(model for model in operator.models() if model.version == run.model_version)
        model = model_file.parse(operator.export(run.model_version)).model
        settings |= {"recipe": model.plan.recipe, "model": f"{listing.version}, {listing.status}"}
        remarks += [f"The release gate: {reason}" for reason in listing.gate.reasons]
        figures = dict(listing.figures)
        if test is not None:
            from fedra.testbed.results import summarise

            figures = summarise(model, replace(test, labels=model.plan.classes.spell(test.labels)), [], [])
        figures |= {"threshold": model.threshold, "synthetic": model.plan.classes.synthetic}
    elif test is not None:
        raise SettingsError(f"run {run.id} is {run.state} and has made no model: leave --test out")
    return figures | {
        "title": f"run {run.id}",
        "history": [asdict(record) for record in history],
        "settings": settings | {"defense": run.defense},
        "remarks": remarks,
        "attackers": None,
        "honest_rejected": None,
    }
