"""`fedra doctor`."""

from dataclasses import asdict

import typer

from fedra.cli import homes, options
from fedra.cli.output import print_json, print_table

app = typer.Typer()


@app.command(rich_help_panel="Site")
def doctor(home: homes.SiteHome = homes.HERE, json: options.Json = False) -> None:
    """Name what is wrong with a site's set-up. Exit 2 if anything is."""
    from fedra.site.doctor import examine
    from fedra.site.settings import SiteSettings

    findings = list(examine(SiteSettings.load(home)))
    if json:
        print_json([asdict(finding) for finding in findings])
    else:
        rows = ((one.check, "ok" if one.ok else "PROBLEM", one.detail) for one in findings)
        print_table(["Check", "Result", "Detail"], rows)
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 2)
