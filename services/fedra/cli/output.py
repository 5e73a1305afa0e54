"""Printing for people and for programs. Names that others chose stay plain text."""

import json
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedra.text import printable

errors = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Progress and remarks, on standard error."""
    errors.print(printable(message), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, stderr: bool = False
) -> None:
    table = Table(title=title and Text(printable(title)), title_justify="left")
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"
