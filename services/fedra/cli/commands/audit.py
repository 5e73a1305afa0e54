"""`fedra audit`."""

from json import loads
from typing import Annotated

import typer

from fedra.cli import homes, options
from fedra.cli.output import print_json
from fedra.text import printable

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="audit", help="Read and verify the audit log.", rich_help_panel="Operator")


@group.command()
def show(home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Print the log, one entry per line."""
    for text, digest in homes.operator(home).audit_log():
        entry = loads(text)
        if json:
            print_json(entry | {"hash": digest})
        else:
            start = [entry.pop(name) for name in ("number", "time", "event")]
            print(*map(printable, [*start, *(f"{name}={value}" for name, value in entry.items())]))


@group.command()
def verify(
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head noted earlier, which must be there.")
    ] = None,
    home: homes.OperatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Check the hash chain. Note its head elsewhere: only that shows a log cut short or rewritten whole."""
    from fedra.aggregator import audit

    entries, last = audit.verify(homes.operator(home).audit_log(), head and head.strip().lower())
    homes.done(
        json, f"The log's {entries} entries are intact. Its head is {last}", entries=entries, head=last
    )
