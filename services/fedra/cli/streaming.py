"""Printing results one by one, for as long as they come and someone reads them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer


@contextmanager
def result_lines(noun: str) -> Iterator[Callable[[str | None], None]]:
    """A function to call once per item, with its line if it has one. A terminal also gets a progress bar."""
    try:
        with _progress(noun) as advance:

            def emit(line: str | None) -> None:
                advance()
                if line is not None:
                    print(line, flush=True)

            yield emit
    except BrokenPipeError:  # Typer would exit with 1, which means "ransomware found"
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(2) from None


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
