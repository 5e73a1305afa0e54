"""`fedra samples`: see and correct what a site holds."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import homes, options, site_files
from fedra.cli.output import print_json, print_table, say
from fedra.cli.streaming import result_lines
from fedra.errors import DataError

if TYPE_CHECKING:
    from fedra.data.records import Record
    from fedra.site.settings import SiteSettings
    from fedra.site.store.samples import SampleStore

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(
    group, name="samples", help="List, relabel and forget the site's samples.", rich_help_panel="Site"
)

Files = Annotated[
    list[str], typer.Argument(metavar="SHA256|PATH...", help="Hashes, or files, zips and folders.")
]


@group.command("list")
def list_samples(
    label: Annotated[str | None, typer.Argument(help="List the files with this label.")] = None,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="List the files under two labels.")] = False,
    home: homes.SiteHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Count the samples by label, or list those of one label."""
    from fedra.data.labels import normalise

    with site_files.site(home) as (_, store):
        if label is None and not conflicts:
            _summarise(store, json)
        else:
            _list_files(store, label and normalise(label), conflicts, json)


@group.command("label")
def label_samples(
    label: Annotated[str, typer.Argument(help="benign, a family, or unknown for ransomware of no family.")],
    files: Files,
    new_family: Annotated[
        bool, typer.Option("--new-family", help="The label is a family that the site has not seen.")
    ] = False,
    passwords: site_files.Passwords = None,
    home: homes.SiteHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Give files a label that overrules all others. It holds in the site's scans at once."""
    from fedra.data.labels import checked_label

    label = checked_label(label)
    with site_files.site(home, passwords) as (settings, store):
        if not new_family and label not in (known := _known_labels(settings, store)):
            raise DataError(
                f"{label} is none of {', '.join(sorted(known))}: if it is meant, add --new-family"
            )
        records = _records(files, settings)
        with store.vault.transaction():
            entries = {one.sha256: store.relabel(one.sha256, label, one.name, one.values) for one in records}
    absent = [sha256 for sha256, entry in entries.items() if not entry.values]
    sentence = f"Labelled {len(entries):,} as {label}."
    if absent:
        sentence += f" Of {len(absent):,} the site has only the hash: to train on a file, name the file."
    homes.done(json, sentence, label=label, labelled=list(entries), hash_only=absent)


@group.command()
def forget(
    files: Files,
    table: Annotated[bool, typer.Option("--table", help="The paths are tables that were imported.")] = False,
    passwords: site_files.Passwords = None,
    home: homes.SiteHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Take samples out of the store, and keep them out. Released models still have what they learnt."""
    with site_files.site(home, passwords) as (settings, store):
        names = _tables(files, settings, store) if table else _held(files, settings, store)
        with store.vault.transaction():
            for name in names:
                store.drop_table(name) if table else store.forget(name)
    homes.done(json, f"Forgot {len(names):,}.", forgotten=names)


def _summarise(store: "SampleStore", json: bool) -> None:
    tables = {name: Counter[str](table["counts"]) for name, table in store.tables().items()}
    rows = sum(tables.values(), Counter[str]())
    files, conflicts = Counter[str](), 0
    for _, entry in store.entries():
        conflicts += len(entry.labels) > 1
        if label := entry.trains_as:
            files[label] += 1
    if json:
        print_json({"files": files, "rows": rows, "tables": tables, "conflicts": conflicts})
        return
    lines = ([label, f"{files[label]:,}", f"{rows[label]:,}"] for label in sorted(files + rows))
    print_table(["Label", "Files", "Table rows"], lines)
    if tables:
        print_table(["Table", "Rows"], ([name, f"{counts.total():,}"] for name, counts in tables.items()))
    if conflicts:
        say(f"Held back under two labels: {conflicts:,}. List them with --conflicts.")


def _list_files(store: "SampleStore", label: str | None, conflicts: bool, json: bool) -> None:
    from json import dumps

    from fedra.text import printable

    with result_lines("listed") as emit:
        for sha256, entry in store.entries():
            if (label and label not in entry.labels) or (conflicts and len(entry.labels) < 2):
                continue
            notes = {"corrected": bool(entry.correction), "hash_only": not entry.values}
            if json:
                emit(dumps({"sha256": sha256, "labels": entry.labels, "name": entry.name or None} | notes))
            else:
                remarks = "".join(f" ({note.replace('_', ' ')})" for note, holds in notes.items() if holds)
                emit(printable(f"{sha256}  {' and '.join(entry.labels)}{remarks}  {entry.name}".rstrip()))


def _known_labels(settings: "SiteSettings", store: "SampleStore") -> set[str]:
    """A misspelt `benign` must not become a family of ransomware."""
    from fedra.data.labels import BENIGN, UNKNOWN

    known = {BENIGN, UNKNOWN, *store.counts()}
    if model := site_files.installed_model(settings):
        known |= {*model.plan.classes.families, *model.plan.classes.aliases}
    return known


def _records(files: list[str], settings: "SiteSettings") -> list["Record"]:
    """Every argument must name a PE file, or nothing is changed."""
    from fedra.data.records import Record, is_sha256

    hashes = {name for name in files if is_sha256(name) and not Path(name).exists()}
    records = [Record(sha256.lower(), "", b"") for sha256 in sorted(hashes)]
    if paths := [name for name in files if name not in hashes]:
        if missing := [path for path in paths if path != "-" and not Path(path).exists()]:
            raise DataError(f"{missing[0]} is neither a path nor a SHA-256 of 64 hexadecimal digits")
        parsed, others = site_files.parse_files(paths, settings)
        programs = {record.name for record in parsed}  # a self-extracting archive is among the others too
        for item in others:
            if str(item.place) not in programs and (item.verdict == "error" or str(item.place) in paths):
                raise DataError(f"nothing was changed, because of {item.place}: {item.reason}")
        if not parsed:
            raise DataError(f"there is no PE file in {', '.join(paths)}")
        records += parsed
    return records


def _held(files: list[str], settings: "SiteSettings", store: "SampleStore") -> list[str]:
    hashes = list(dict.fromkeys(record.sha256 for record in _records(files, settings)))
    for sha256 in hashes:
        if not ((entry := store.entry(sha256)).labels or entry.forgotten):
            raise DataError(f"nothing was changed, because the site has no sample {sha256}")
    return hashes


def _tables(paths: list[str], settings: "SiteSettings", store: "SampleStore") -> list[str]:
    """By the name that `list` shows, or by any path to the table."""
    from fedra.site.importing.importer import table_name

    held = store.tables()
    names = [
        p if p in held else table_name(settings, Path(os.path.normpath(Path(p).absolute()))) for p in paths
    ]
    if missing := [name for name in names if name not in held]:
        raise DataError(f"the site has no table {missing[0]}: `fedra samples list` names its tables")
    return names
