"""`fedra identity`: what the holder of an authority does with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import homes, options
from fedra.errors import TrustError

if TYPE_CHECKING:
    from fedra.runtime.settings import Settings
    from fedra.trust.authority import Authority
    from fedra.trust.identity import Identity

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(
    group, name="identity", help="Issue and revoke your own identities.", rich_help_panel="Services"
)

RoleName = Annotated[
    str,
    typer.Argument(
        metavar="ROLE", help="At a site: extractor, analyst or gateway. Else: operator or defense."
    ),
]


@group.command()
def issue(
    role: RoleName,
    name: str,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="The holder's folder.")],
    days: Annotated[float, typer.Option(min=0.00001, max=3650, help="How long it is valid.")] = 365,
    home: homes.IssuerHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Make a key and a certificate for one of your own services or people."""
    from datetime import timedelta

    from fedra.trust.credentials import IDENTITY_FILE, Credentials, write_identity
    from fedra.trust.issuing import Revocations

    settings, authority = _issuer(home)
    identity = _identity(authority, role, name)
    if (out / IDENTITY_FILE).exists() and (holder := Credentials(out).identity).role != identity.role:
        raise TrustError(f"{out} is the folder of {holder}: choose another --out")
    Revocations(settings.home).note_issued(identity)
    _audit(settings.home, "identity-issued", identity)
    pair = authority.issue(identity, timedelta(days=days))
    write_identity(out, pair)
    expiry = pair.certificate.not_valid_after_utc.isoformat()
    homes.done(json, f"Wrote {identity} to {out}, valid until {expiry}.", uri=identity.uri, expires=expiry)


@group.command()
def revoke(
    role: RoleName, name: str, home: homes.IssuerHome = homes.HERE, json: options.Json = False
) -> None:
    """Withdraw an identity for good, from its next call on."""
    from fedra.trust.issuing import Revocations

    settings, authority = _issuer(home)
    identity = _identity(authority, role, name)
    Revocations(settings.home).add(identity)
    _audit(settings.home, "identity-revoked", identity)
    homes.done(json, f"Revoked {identity}.", uri=identity.uri)


@group.command()
def replace_issuer(
    root: Annotated[Path, typer.Option(metavar="DIR", help="The folder with the offline root.")],
    home: homes.AggregatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Replace the aggregator's issuing CA before it expires."""
    from fedra.trust.bootstrap import replace_issuer

    settings, _ = _issuer(home)
    replace_issuer(root, settings.keys)
    homes.done(json, "Replaced the issuing CA. Restart the aggregator to use it.", keys=str(settings.keys))


def _issuer(home: Path) -> tuple["Settings", "Authority"]:
    from fedra.runtime.settings import AnySettings
    from fedra.trust.authority import Authority

    settings = AnySettings.load(home)
    return settings, Authority.read(settings.keys)


def _identity(authority: "Authority", role: str, name: str) -> "Identity":
    from fedra.trust.identity import Identity, Role

    roles = (Role.EXTRACTOR, Role.ANALYST, Role.GATEWAY) if authority.site else (Role.OPERATOR, Role.DEFENSE)
    if role not in roles:
        raise TrustError(f"this authority's roles are {', '.join(roles)}")
    return Identity(authority.federation, Role(role), name, authority.site)


def _audit(home: Path, event: str, identity: "Identity") -> None:
    """The operator's identities go into the audit log. A site's are its own affair."""
    from contextlib import closing

    from fedra.aggregator import audit
    from fedra.aggregator.database import DATABASE_FILE, open_database

    if not identity.scope:
        with closing(open_database(home / DATABASE_FILE)) as database:
            audit.record(database, event, role=identity.role, name=identity.name)
