"""Commands for any party: `serve`, `start-afresh` and `identity`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import options
from fedra.cli.output import done

if TYPE_CHECKING:
    from fedra.trust.issuing import Issuer

app = typer.Typer()
identities = options.add_group(app, "identity", "Issue and revoke your own identities.", "Services")

RoleName = Annotated[
    str,
    typer.Argument(
        metavar="ROLE", help="At a site: extractor, analyst or gateway. Else: operator or defense."
    ),
]


class Kind(StrEnum):
    """The services."""

    AGGREGATOR = "aggregator"
    SITE = "site"
    EXTRACTOR = "extractor"
    DEFENSE = "defense"


@app.command(rich_help_panel="Services")
def serve(service: Annotated[Kind, typer.Argument()], home: options.ServiceHome = options.HERE) -> None:
    """Run one service, with the settings in its folder's fedra.toml and in FEDRA_ variables."""
    from fedra.runtime.service import load_service

    load_service(service, home).run()


@app.command(rich_help_panel="Services")
def start_afresh(home: options.IssuerHome, json: options.Json = False) -> None:
    """Give a stopped aggregator or site an empty database, in place of one that is lost or damaged."""
    from fedra.aggregator import setup
    from fedra.runtime.settings import AnySettings
    from fedra.site.settings import SiteSettings
    from fedra.site.store import opening
    from fedra.trust.authority import Authority

    if Authority.read(AnySettings.load(home).keys).site:
        kept = opening.start_afresh(SiteSettings.load(home))
        sentence = "The store is empty. Import the samples again, and repeat any correction and threshold."
    else:
        kept = setup.start_afresh(home)
        sentence = "The database is empty. Invite every site again."
    if kept:
        sentence += f" What was left of the old one is in {kept}."
    done(json, sentence, kept=kept and str(kept))


@identities.command()
def issue(
    role: RoleName,
    name: str,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="The holder's folder.")],
    days: Annotated[float, typer.Option(min=0.00001, max=3650, help="How long it is valid.")] = 365,
    home: options.IssuerHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Make a key and a certificate for one of your own services or people."""
    from fedra.trust.identity import Identity

    with _issuer(home) as issuer:
        certificate = issuer.issue(role, name, out, timedelta(days=days)).certificate
    identity = Identity.of(certificate)
    expiry = certificate.not_valid_after_utc.isoformat()
    done(json, f"Wrote {identity} to {out}, valid until {expiry}.", uri=identity.uri, expires=expiry)


@identities.command()
def revoke(
    role: RoleName, name: str, home: options.IssuerHome = options.HERE, json: options.Json = False
) -> None:
    """Withdraw an identity for good, from its next call on."""
    with _issuer(home) as issuer:
        identity = issuer.revoke(role, name)
    done(json, f"Revoked {identity}.", uri=identity.uri)


@identities.command()
def replace_issuer(
    root: Annotated[Path, typer.Option(metavar="DIR", help="The folder with the offline root.")],
    home: options.AggregatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Replace the aggregator's issuing CA before it expires."""
    from fedra.runtime.settings import AnySettings
    from fedra.trust import bootstrap

    keys = AnySettings.load(home).keys
    bootstrap.replace_issuer(root, keys)
    done(json, "Replaced the issuing CA. Restart the aggregator to use it.", keys=str(keys))


@contextmanager
def _issuer(home: Path) -> Iterator["Issuer"]:
    """The operator's identities go into the audit log. A site's are its own affair."""
    from fedra.aggregator.setup import identity_audit
    from fedra.runtime.settings import AnySettings
    from fedra.trust.authority import Authority
    from fedra.trust.issuing import Issuer

    settings = AnySettings.load(home)
    authority = Authority.read(settings.keys)
    if authority.site:
        yield Issuer(authority, settings.home)
    else:
        with identity_audit(settings.home) as audit:
            yield Issuer(authority, settings.home, audit)
