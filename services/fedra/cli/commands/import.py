"""`fedra import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import homes, options, site_files
from fedra.cli.output import print_json, print_table, say
from fedra.cli.streaming import result_lines

if TYPE_CHECKING:
    from fedra.site.importing.importer import ImportSummary

app = typer.Typer()


@app.command("import", rich_help_panel="Site")
def import_samples(
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA...",
            help="A table, a folder with one subfolder per label, or LABEL=PATH. "
            "A path may hold PE files, zips and the output of `fedra extract`.",
        ),
    ],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="CSV", dir_okay=False, help="Take labels from this table of sha256 and label."),
    ] = None,
    passwords: site_files.Passwords = None,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    home: homes.SiteHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Add labelled samples to the site's store. Exit 2 if some could not be used."""
    from fedra.data.reader import find_sources
    from fedra.data.records import read_labels
    from fedra.extractor.pool import Pool
    from fedra.site.importing.importer import Importer

    with site_files.site(home, passwords) as (settings, store), Pool() as pool, result_lines("read") as emit:
        settings.label_column = label_column or settings.label_column
        settings.ignore_columns += ignore_column or []
        intake = Importer(settings, store, pool.extract, read_labels(labels) if labels else None)
        tally = intake.tally
        inputs = (one for given in data for one in find_sources(given, Path(), labels is None, tally.fail))
        for group in intake.take(inputs):
            for _ in group:
                emit(None)
    if not (tally.new or tally.moved or tally.known or tally.problems) and tally.complete:
        tally.fail("no sample was imported")
    print_json(vars(tally)) if json else _print(tally)
    raise typer.Exit(0 if tally.complete else 2)


def _print(tally: "ImportSummary") -> None:
    if labels := sorted(tally.new + tally.moved + tally.known):
        rows = ([name, *(f"{n[name]:,}" for n in (tally.new, tally.moved, tally.known))] for name in labels)
        print_table(["Label", "New", "Relabelled", "Already there"], rows)
    if tally.unused:
        rows = ([why, f"{n:,}", ", ".join(tally.examples[why])] for why, n in tally.unused.most_common())
        print_table(["Not used", "Files", "Such as"], rows)
    for problem in tally.problems:
        say(f"fedra: {problem}")
