"""What the commands that act for a party share: its home folder, and the operator's connection."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli.output import print_json, say
from fedra.errors import UnavailableError

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from fedra.rpc.operator_client import OperatorClient


def _home(whose: str) -> Any:
    return typer.Option(
        "--home", envvar="FEDRA_HOME", metavar="DIR", file_okay=False, help=f"{whose} folder."
    )


OperatorHome = Annotated[Path, _home("The operator's")]
AggregatorHome = Annotated[Path, _home("The aggregator's")]
SiteHome = Annotated[Path, _home("The site's")]
ServiceHome = Annotated[Path, _home("The service's")]
IssuerHome = Annotated[Path, _home("The aggregator's or the site's")]
HERE = Path()


def operator(home: Path) -> "OperatorClient":
    """Connect, and renew the operator's certificate if it is due."""
    from fedra.rpc.operator_client import OperatorClient, OperatorSettings

    client = OperatorClient(OperatorSettings.load(home))
    with suppress(OSError, UnavailableError):  # read-only keys are renewed by whoever put them there
        client.link.renew_if_due()
    return client


def plain(message: "Message") -> dict[str, Any]:
    """A message as JSON, with every field present."""
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def done(json: bool, sentence: str, **result: object) -> None:
    """Report a command's outcome to a program or to a person."""
    print_json(result) if json else say(sentence)
