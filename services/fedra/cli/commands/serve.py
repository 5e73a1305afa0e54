"""`fedra serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from fedra.cli import homes

app = typer.Typer()


class Kind(StrEnum):
    AGGREGATOR = "aggregator"
    SITE = "site"
    EXTRACTOR = "extractor"
    DEFENSE = "defense"


@app.command(rich_help_panel="Services")
def serve(service: Annotated[Kind, typer.Argument()], home: homes.ServiceHome = homes.HERE) -> None:
    """Run one service, with the settings in its folder's fedra.toml and in FEDRA_ variables."""
    from fedra.rpc.server import service_named

    service_named(service, home).run()
