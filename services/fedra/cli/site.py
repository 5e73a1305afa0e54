"""A site's commands: `join`, `doctor`, `sent`, `import`, `samples` and `threshold`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import done, percent, print_json, print_table, result_lines, say
from fedra.errors import SettingsError
from fedra.text import printable

if TYPE_CHECKING:
    from fedra.site.importing.importer import ImportSummary
    from fedra.site.settings import SiteSettings
    from fedra.site.store.samples import SampleStore, StoreSummary
    from fedra.site.threshold import Comparison

app = typer.Typer()
samples = options.add_group(app, "samples", "List, relabel and forget the site's samples.", "Site")
thresholds = options.add_group(app, "threshold", "Set the site's threshold from its own clean files.", "Site")

_FILES = typer.Argument(metavar="SHA256|PATH...", help="Hashes, or files, zips and folders.")


@contextmanager
def _open_site(
    home: Path, passwords: Sequence[str] | None = None
) -> Iterator[tuple["SiteSettings", "SampleStore"]]:
    """The site's service may be running or not."""
    from fedra.site.settings import SiteSettings
    from fedra.site.store.opening import open_store

    settings = SiteSettings.load(home)
    settings.zip_passwords = [*(passwords or ()), *settings.zip_passwords]
    with open_store(settings) as store:
        yield settings, store


@app.command(rich_help_panel="Site")
def join(
    invitation_file: Annotated[
        Path, typer.Argument(metavar="INVITATION", help="The file from the operator.")
    ],
    home: options.SiteHome,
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
    from fedra.site import membership
    from fedra.site.settings import SiteSettings
    from fedra.trust.invitation import Invitation

    invitation = Invitation.read(invitation_file)
    chosen = {name: value for name, value in {"proxy": proxy, "scan_only": scan_only}.items() if value}
    enrolled = membership.join(SiteSettings.load(home, **chosen), invitation, chosen, later)
    if later:
        outcome = "is ready to join"
    else:
        outcome = "has joined" if enrolled else "has already used this invitation to join"
    site = invitation.identity
    advice = f"Put labelled files in {home / 'data'}, one subfolder per label."
    sentence = f"{site.name} {outcome} {site.federation}. {advice}"
    done(json, sentence, site=site.name, federation=site.federation, joined=not later)


@app.command(rich_help_panel="Site")
def doctor(home: options.SiteHome = options.HERE, json: options.Json = False) -> None:
    """Name what is wrong with a site's set-up. Exit 2 if anything is."""
    from fedra.site.doctor import examine
    from fedra.site.settings import SiteSettings

    results = list(examine(SiteSettings.load(home)))
    if json:
        print_json([asdict(one) for one in results])
    else:
        rows = ((one.check, "ok" if one.ok else "PROBLEM", one.detail) for one in results)
        print_table(["Check", "Result", "Detail"], rows)
    raise typer.Exit(0 if all(one.ok for one in results) else 2)


@app.command(rich_help_panel="Site")
def sent(home: options.SiteHome = options.HERE, json: options.Json = False) -> None:
    """List all that the site has sent to the aggregator. With --json, each entry in full."""
    from fedra.site import egress_log

    with _open_site(home) as (_, store):
        for entry in egress_log.entries(store.records):
            if json:
                print_json(entry)
            else:
                print(_sent_line(entry))
        damaged = sum(kind == "sent" for kind, _ in store.records.damaged())
    if damaged:
        say(f"{damaged:,} entries are damaged, and not shown.")


def _sent_line(entry: dict[str, Any]) -> str:
    if report := entry.get("report"):
        entry["report"] = f"scores of {sum(report['clean']) + sum(report['ransomware'])} held-out samples"
    start = entry.pop("time"), entry.pop("call")
    return printable(" ".join([*start, *(f"{name}={value}" for name, value in entry.items())]))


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
    passwords: options.Passwords = None,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    home: options.SiteHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Add labelled samples to the site's store. Exit 2 if some could not be used."""
    from fedra.data.reader import ReadOptions, refuse_unknown_columns
    from fedra.extractor.pool import Pool
    from fedra.site.importing.importer import Importer

    with _open_site(home, passwords) as (settings, store), Pool() as pool, result_lines("read") as emit:
        settings.label_column = label_column or settings.label_column
        settings.ignore_columns += ignore_column or []
        refuse_unknown_columns(data, ReadOptions(settings.label_column, ignore_column or ()))
        importer = Importer(settings, store, pool.extract, _listed_labels(labels, settings))
        for _ in importer.import_data(data):
            emit(None)
    _say_counts(settings, importer.summary.counts())
    if json:
        print_json(vars(importer.summary))
    else:
        _print_import(importer.summary)
    raise typer.Exit(0 if importer.summary.complete else 2)


def _listed_labels(path: Path | None, settings: "SiteSettings") -> dict[str, tuple[str, ...]] | None:
    if path is None:
        return None
    from fedra.data.hash_lists import read_labels

    return read_labels(path, settings.label_column)


def _say_counts(settings: "SiteSettings", counts: Mapping[str, int]) -> None:
    from fedra.data.labels import describe_counts
    from fedra.site.importing.corrections import resolved_counts

    say(describe_counts(resolved_counts(settings, counts)))


def _print_import(summary: "ImportSummary") -> None:
    if labels := sorted(summary.new + summary.moved + summary.known):
        rows = (
            [name, *(f"{n[name]:,}" for n in (summary.new, summary.moved, summary.known))] for name in labels
        )
        print_table(["Label", "New", "Relabelled", "Already there"], rows)
    if summary.unused:
        rows = ([why, f"{n:,}", ", ".join(summary.examples[why])] for why, n in summary.unused.most_common())
        print_table(["Not used", "Files or rows", "Such as"], rows)
    for problem in summary.problems:
        say(f"fedra: {problem}")


@samples.command("list")
def list_samples(
    label: Annotated[str | None, typer.Argument(help="List the files with this label.")] = None,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="List the files under two labels.")] = False,
    home: options.SiteHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Count the samples by label, or list those of one label."""
    from fedra.data.labels import normalise

    with _open_site(home) as (_, store):
        if label is None and not conflicts:
            _print_store(store.summary(), json)
        else:
            _list_files(store, label and normalise(label), conflicts, json)


def _print_store(summary: "StoreSummary", json: bool) -> None:
    if json:
        print_json(vars(summary))
        return
    files, rows = summary.files, summary.rows
    lines = ([label, f"{files[label]:,}", f"{rows[label]:,}"] for label in sorted(files + rows))
    print_table(["Label", "Files", "Table rows"], lines)
    if summary.tables:
        print_table(
            ["Table", "Rows"], ([name, f"{counts.total():,}"] for name, counts in summary.tables.items())
        )
    if summary.conflicts:
        say(f"Held back under two labels: {summary.conflicts:,}. List them with --conflicts.")


def _list_files(store: "SampleStore", label: str | None, conflicts: bool, json: bool) -> None:
    with result_lines("listed") as emit:
        for sha256, entry in store.entries():
            if (label and label not in entry.labels) or (conflicts and len(entry.labels) < 2):
                continue
            notes = {"corrected": bool(entry.correction), "hash_only": not entry.has_fields}
            if json:
                emit(dumps({"sha256": sha256, "labels": entry.labels, "name": entry.name or None} | notes))
            else:
                remarks = "".join(f" ({note.replace('_', ' ')})" for note, holds in notes.items() if holds)
                emit(printable(f"{sha256}  {' and '.join(entry.labels)}{remarks}  {entry.name}".rstrip()))


@samples.command("label")
def label_samples(
    label: Annotated[str, typer.Argument(help="benign, a family, or unknown for ransomware of no family.")],
    files: Annotated[list[str], _FILES],
    new_family: Annotated[
        bool, typer.Option("--new-family", help="The label is a family that the site has not seen.")
    ] = False,
    passwords: options.Passwords = None,
    home: options.SiteHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Give files a label that overrules all others. It holds in the site's scans at once."""
    from fedra.data.labels import checked_label
    from fedra.site.importing.corrections import label_files

    label = checked_label(label)
    with _open_site(home, passwords) as (settings, store):
        entries = label_files(settings, store, files, label, new_family)
    _say_counts(settings, {label: len(entries)})
    absent = [sha256 for sha256, entry in entries.items() if not entry.has_fields]
    sentence = f"Labelled {len(entries):,} as {label}."
    if absent:
        sentence += f" Of {len(absent):,} the site has only the hash: to train on a file, name the file."
    done(json, sentence, label=label, labelled=list(entries), hash_only=absent)


@samples.command()
def forget(
    files: Annotated[list[str] | None, _FILES] = None,
    damaged: Annotated[
        bool, typer.Option("--damaged", help="Drop the damaged records, and nothing else.")
    ] = False,
    table: Annotated[bool, typer.Option("--table", help="The paths are tables that were imported.")] = False,
    passwords: options.Passwords = None,
    home: options.SiteHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Take samples out of the store, and keep them out. Released models still have what they learnt."""
    from fedra.site.importing.corrections import forget_files, forget_tables

    if damaged == bool(files):
        raise SettingsError("name the samples to forget, or else give --damaged")
    with _open_site(home, passwords) as (settings, store):
        if files:
            names = (forget_tables if table else forget_files)(settings, store, files)
            done(json, f"Forgot {len(names):,}.", forgotten=names)
        else:
            count = store.drop_damaged()
            done(json, f"Dropped {count:,} damaged records.", damaged=count)


@thresholds.command()
def fit(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Clean files, at best ones that were not imported.")
    ],
    false_alarms: Annotated[
        float,
        typer.Option(min=0.0001, max=0.5, metavar="RATE", help="The share of them that may be flagged."),
    ] = 0.01,
    passwords: options.Passwords = None,
    home: options.SiteHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Hold the site's scans to a rate of false alarms on these files, under this and each later release."""
    from fedra.site import threshold
    from fedra.site.importing.corrections import read_files

    with _open_site(home, passwords) as (settings, store):
        model = threshold.file_model(settings)
        records, others = read_files(paths, settings)
        if failed := [item for item in others if item.verdict == "error"]:
            say(f"Left out {len(failed):,}, such as {failed[0].place}: {failed[0].reason}")
        threshold.fit(settings, store, model, records, false_alarms)
        _print_thresholds(threshold.compare(settings, store, model), json)


@thresholds.command()
def show(home: options.SiteHome = options.HERE, json: options.Json = False) -> None:
    """Compare the site's threshold with the release's."""
    from fedra.site import threshold

    with _open_site(home) as (settings, store):
        _print_thresholds(threshold.compare(settings, store, threshold.file_model(settings)), json)


@thresholds.command()
def clear(home: options.SiteHome = options.HERE, json: options.Json = False) -> None:
    """Go back to the release's threshold, and delete the clean files' fields."""
    from fedra.site import threshold

    with _open_site(home) as (_, store):
        threshold.save(store.records, None)
    done(json, "The site's scans use the release's threshold.", site=None)


def _print_thresholds(found: "Comparison", json: bool) -> None:
    if json:
        print_json(asdict(found))
        return
    effects = {"the release": found.release, "the site": found.site}
    print_table(
        [
            "Threshold of",
            "Value",
            f"Flagged of {found.clean_files:,} clean",
            f"Found of {found.ransomware:,} ransomware",
        ],
        (
            [whose, f"{effect.threshold:.4f}", percent(effect.false_alarms), percent(effect.rdr)]
            for whose, effect in effects.items()
            if effect
        ),
        title=f"Model version {found.model_version}",
    )
    say(f"Scans through the site use the threshold of the {'site' if found.site else 'release'}.")
