"""`fedra reference`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import options
from fedra.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from fedra.data.samples import Samples

app = typer.Typer()
commands = typer.Typer(no_args_is_help=True)
app.add_typer(commands, name="reference", help="The defense service's small set of trusted samples.")


@commands.command()
def build(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=options.DATA_HELP)],
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where to write the set.")],
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    json: options.Json = False,
) -> None:
    """Make a reference set from samples whose labels you trust."""
    from fedra.defense import reference
    from fedra.extractor.files import load_samples

    samples = reference.distinct(load_samples(data, label_column, ignore_column or (), say))
    reference.check(samples)
    reference.save(out, samples)
    say(f"Wrote {out}")
    _describe(samples, json)


@commands.command()
def check(file: Annotated[Path, typer.Argument(help="A reference set.")], json: options.Json = False) -> None:
    """Show what a reference set holds, or why the defense service would refuse it."""
    from fedra.defense import reference

    _describe(reference.distinct(reference.load(file, allow_synthetic=False)), json)


def _describe(samples: "Samples", json: bool) -> None:
    from fedra.data.labels import BENIGN
    from fedra.defense.gate import Floors

    counts = dict(sorted(Counter(samples.labels.tolist()).items()))
    enough = Floors().family_samples
    thin = [label for label, count in counts.items() if label != BENIGN and count < enough]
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
