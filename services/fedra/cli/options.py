"""Options that several commands take."""

from typing import Annotated

import typer

DATA_HELP = "A table, a folder with one subfolder per label, or LABEL=FOLDER."

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="A table's label column. Default: family, label or class.")
]
IgnoreColumns = Annotated[
    list[str] | None, typer.Option("--ignore-column", metavar="NAME", help="A column to leave out.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32, help="The seed of all random choices.")]
