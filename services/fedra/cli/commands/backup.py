"""`fedra backup` and `fedra restore`."""

from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import homes, options

app = typer.Typer()

File = Annotated[Path, typer.Argument(dir_okay=False)]


@app.command(rich_help_panel="Operator")
def backup(file: File, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Copy the running aggregator's database: sites, runs, models and the audit log, but no key."""
    from fedra.files import write_atomically

    content = homes.operator(home).back_up()
    write_atomically(file, content, secret=True)
    homes.done(json, f"Wrote {file}.", file=str(file), bytes=len(content))


@app.command(rich_help_panel="Operator")
def restore(file: File, home: homes.AggregatorHome, json: options.Json = False) -> None:
    """Check a backup and make it the stopped aggregator's database. The old one is kept beside it."""
    from fedra.aggregator.database import restore

    kept = restore(file, home)
    sentence = f"Restored {file}. Revoke again whoever was revoked since."
    homes.done(json, sentence + (f" The old database is in {kept}." if kept else ""), kept=kept and str(kept))
