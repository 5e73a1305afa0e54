"""Printing for people and for programs. Names that others chose stay plain text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedra.text import printable

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from fedra.learning.rounds import RoundRecord

errors = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Progress and remarks, on standard error."""
    errors.print(printable(message), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def done(json: bool, sentence: str, **result: object) -> None:
    """Report a command's outcome to a program or to a person."""
    if json:
        print_json(result)
    else:
        say(sentence)


def plain(message: "Message") -> dict[str, Any]:
    """A message as JSON, with every field present."""
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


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


def say_round(record: "RoundRecord", rounds: int) -> None:
    rejected = [verdict.site for verdict in record.rejected]
    accepted = len(record.verdicts) - len(rejected)
    line = f"Round {record.round}/{rounds}: {accepted} of {len(record.verdicts)} updates accepted"
    say(f"{line}; rejected {', '.join(rejected)}" if rejected else line)


@contextmanager
def result_lines(noun: str) -> Iterator[Callable[[str | None], None]]:
    """A function to call once per item, with its line if it has one. A terminal also gets a progress bar."""
    with _progress(noun) as advance:

        def emit(line: str | None) -> None:
            advance()
            if line is not None:
                print(line, flush=True)

        yield emit


@contextmanager
def _progress(noun: str) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), f"{{task.completed:,}} {noun}", TimeElapsedColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(noun, total=None)
        yield lambda: bar.advance(task)
