"""Printing results one by one, for as long as they come and someone reads them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
