"""`fedra init`."""

from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import homes, options
from fedra.errors import SettingsError

app = typer.Typer()


@app.command(rich_help_panel="Operator")
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to put the keys.")],
    name: Annotated[str, typer.Option(help="The federation's name.")],
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sites will reach the aggregator.")],
    json: options.Json = False,
) -> None:
    """Set up an operator: folders for the root key, the aggregator, the defense service and yourself."""
    from fedra.runtime.settings import split_address, write_settings
    from fedra.trust.bootstrap import create_federation_keys

    try:
        host, port = split_address(address)
    except ValueError as error:
        raise SettingsError(f"--address {error}") from error
    if not port or host in ("0.0.0.0", "[::]"):
        raise SettingsError("--address must be one that sites can dial")
    create_federation_keys(folder, name)
    local = f"127.0.0.1:{port}"
    write_settings(folder / "aggregator", {"address": address, "listen": f"0.0.0.0:{port}"})
    write_settings(folder / "defense", {"issuer": local})
    write_settings(folder / "operator", {"aggregator": local})
    parties = {party: str(folder / party) for party in ("root", "aggregator", "defense", "operator")}
    homes.done(
        json, f"Set up {name} in {folder}. Move {parties['root']} offline: no service needs it.", **parties
    )
