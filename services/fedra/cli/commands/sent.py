"""`fedra sent`."""

import typer

from fedra.cli import homes, options
from fedra.cli.output import print_json
from fedra.text import printable

app = typer.Typer()


@app.command(rich_help_panel="Site")
def sent(home: homes.SiteHome = homes.HERE, json: options.Json = False) -> None:
    """List all that the site has sent to the aggregator. With --json, each entry in full."""
    from contextlib import closing

    from fedra.site.settings import SiteSettings
    from fedra.site.store.encrypted import EncryptedStore, egress_log

    settings = SiteSettings.load(home)
    with closing(EncryptedStore(settings.home, settings.store_key_path)) as vault:
        for entry in egress_log(vault):
            if json:
                print_json(entry)
                continue
            if report := entry.get("report"):
                entry["report"] = (
                    f"scores of {sum(report['clean']) + sum(report['ransomware'])} held-out samples"
                )
            start = entry.pop("time"), entry.pop("call")
            print(*start, *(printable(f"{name}={value}") for name, value in entry.items()))
