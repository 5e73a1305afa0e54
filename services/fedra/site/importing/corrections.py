"""An analyst's corrections: labelling and forgetting samples. Each changes all that it names, or nothing."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fedra.data.extraction import Parsed, Unanalysed
from fedra.data.labels import BENIGN, UNKNOWN, UNLABELLED, Classes
from fedra.data.records import Record, is_sha256
from fedra.errors import DataError, FedraError
from fedra.extractor.files import STANDARD_INPUT
from fedra.extractor.local import parse_samples
from fedra.site.importing.importer import table_name
from fedra.site.releases import installed_release
from fedra.site.settings import SiteSettings
from fedra.site.store.entries import Entry
from fedra.site.store.samples import SampleStore


def label_files(
    settings: SiteSettings, store: SampleStore, files: Sequence[str], label: str, new_family: bool
) -> dict[str, Entry]:
    """Give files, named by hash or by path, a label that overrules all others. Returns their entries."""
    if label == UNLABELLED:
        raise DataError("that says that a sample has no label: to take it out, use `fedra samples forget`")
    if not new_family:  # a misspelt `benign` must not become a family of ransomware
        known = _known_labels(settings, store)
        if label not in known:
            raise DataError(
                f"{label} is none of {', '.join(sorted(known))}: if it is meant, add --new-family"
            )
    records = _resolve(files, settings)
    entries = store.relabel(records, label)
    return {record.sha256: entry for record, entry in zip(records, entries, strict=True)}


def forget_files(settings: SiteSettings, store: SampleStore, files: Sequence[str]) -> list[str]:
    """Take files, named by hash or by path, out for good. Returns their hashes."""
    hashes = list(dict.fromkeys(record.sha256 for record in _resolve(files, settings)))
    for sha256 in hashes:
        if not _holds(store, sha256):
            raise DataError(f"nothing was changed, because the site has no sample {sha256}")
    store.forget(hashes)
    return hashes


def forget_tables(settings: SiteSettings, store: SampleStore, paths: Sequence[str]) -> list[str]:
    """Delete tables, named as the store lists them or by any path to them. Returns their names."""
    names = []
    for path in paths:
        name = path
        if not store.has_table(name):
            name = table_name(settings, Path(os.path.normpath(Path(path).absolute())))
        if not store.has_table(name):
            raise DataError(f"the site has no table {name}: `fedra samples list` names its tables")
        names.append(name)
    with store.records.transaction():
        for name in names:
            store.drop_table(name)
    return names


def read_files(paths: Sequence[str], settings: SiteSettings) -> tuple[list[Record], list[Unanalysed]]:
    """The PE files at and below these paths, and everything else that is there."""
    records, others = [], []
    for item in parse_samples(paths, settings.zip_passwords):
        if isinstance(item, Parsed):
            records.append(Record.of(item))
        else:
            others.append(item)
    return records, others


def resolved_counts(settings: SiteSettings, counts: Mapping[str, int]) -> Counter[str]:
    """Counts by class, under the aliases of the site's release if it has a sound one."""
    classes = Classes.listed([])
    with suppress(FedraError, OSError):
        if release := installed_release(settings):
            classes = release.model.plan.classes
    return classes.resolve_counts(counts)


def _known_labels(settings: SiteSettings, store: SampleStore) -> set[str]:
    known = {BENIGN, UNKNOWN, *store.counts()}
    if release := installed_release(settings):
        classes = release.model.plan.classes
        known |= {*classes.families, *classes.aliases}
    return known


def _holds(store: SampleStore, sha256: str) -> bool:
    entry = store.entry(sha256)
    return bool(entry.labels or entry.has_fields) or entry.forgotten or entry.damaged


def _resolve(files: Sequence[str], settings: SiteSettings) -> list[Record]:
    """Every argument must be a hash, or lead to PE files."""
    hashes = {name for name in files if is_sha256(name) and not Path(name).exists()}
    paths = [name for name in files if name not in hashes]
    records = [Record(sha256.lower()) for sha256 in sorted(hashes)]
    return records + _programs_at(paths, settings) if paths else records


def _programs_at(paths: Sequence[str], settings: SiteSettings) -> list[Record]:
    for path in paths:
        if path != STANDARD_INPUT and not Path(path).exists():
            raise DataError(f"{path} is neither a path nor a SHA-256 of 64 hexadecimal digits")
    records, others = read_files(paths, settings)
    programs = {record.name for record in records}  # a self-extracting archive is among the others too
    for item in others:
        name = str(item.place)
        if name not in programs and (item.verdict == "error" or name in paths):
            raise DataError(f"nothing was changed, because of {name}: {item.reason}")
    if not records:
        raise DataError(f"there is no PE file in {', '.join(paths)}")
    return records
