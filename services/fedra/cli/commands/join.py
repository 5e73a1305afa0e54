"""`fedra join`."""

from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import homes, options

app = typer.Typer()


@app.command(rich_help_panel="Site")
def join(
    invitation_file: Annotated[
        Path, typer.Argument(metavar="INVITATION", help="The file from the operator.")
    ],
    home: homes.SiteHome,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="An HTTP CONNECT proxy to go through.")
    ] = None,
    scan_only: Annotated[bool, typer.Option("--scan-only", help="Take releases, but never train.")] = False,
    later: Annotated[
        bool, typer.Option("--later", help="Only make the keys: the service joins at its start.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Join a federation, or join it again. The site's keys are made here and stay here."""
    from contextlib import closing

    from fedra.files import write_atomically
    from fedra.runtime.settings import SETTINGS_FILE, amend_settings, write_settings
    from fedra.site.membership import enrol, prepare
    from fedra.site.settings import INVITATION_FILE, SiteSettings
    from fedra.site.store.encrypted import EncryptedStore
    from fedra.trust.invitation import Invitation

    invitation = Invitation.read(invitation_file)
    chosen = {name: value for name, value in {"proxy": proxy, "scan_only": scan_only}.items() if value}
    settings = SiteSettings.load(home, **chosen)
    prepare(settings, invitation, home / "extractor")
    if not (home / "extractor" / SETTINGS_FILE).exists():
        write_settings(home / "extractor", {"issuer": settings.listen})
    (home / "data" / "benign").mkdir(parents=True, exist_ok=True)
    site, outcome = invitation.identity, "is ready to join"
    if later:
        write_atomically(settings.keys / INVITATION_FILE, invitation.encode().encode(), secret=True)
    else:
        with closing(EncryptedStore(settings.home, settings.store_key_path)) as vault:
            fresh = enrol(settings, invitation, vault)
        outcome = "has joined" if fresh else "has already used this invitation to join"
    amend_settings(home, chosen)
    advice = f"Put labelled files in {home / 'data'}, one subfolder per label."
    sentence = f"{site.name} {outcome} {site.federation}. {advice}"
    homes.done(json, sentence, site=site.name, federation=site.federation, joined=not later)
