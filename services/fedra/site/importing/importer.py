"""The closing count of an import."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from fedra.data.cleaning import refuse_leaks
from fedra.data.extraction import Extract, Parsed, Place, Unanalysed
from fedra.data.reader import Source
from fedra.data.records import Record, holds_records, packed, read_records
from fedra.errors import DataError
from fedra.extractor.containers import unpack
from fedra.extractor.files import parse_candidates
from fedra.extractor.formats import ContainerLimits
from fedra.site.settings import SiteSettings
from fedra.site.store.samples import Entry, LabelSource, SampleStore

CONFLICT = "under two labels, and held back until `fedra samples label` decides"
_EXAMPLES = 3


@dataclass
class ImportSummary:
    new: Counter[str] = field(default_factory=Counter)
    moved: Counter[str] = field(default_factory=Counter)
    """Files that had another label before."""
    known: Counter[str] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)
    """By reason. Reasons name no file, so that they can be logged."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Tables and folders that could not be read, or not to their end."""
    complete: bool = True
    """False if something that is, or may be, a wanted sample was not taken."""

    def stored(self, sha256: str, label: str, before: Entry, after: Entry) -> None:
        if after.forgotten:
            self.leave("forgotten: `fedra samples label` takes it back", sha256, wanted=False)
        elif after.label is None:
            self.leave(CONFLICT, f"{sha256} is {' and '.join(after.labels)}")
        elif not before.values:
            self.new[after.label] += 1
        elif after.label != label:
            self.leave("an analyst has given it another label", sha256, wanted=False)
        else:
            (self.known if before.label == label else self.moved)[label] += 1

    def leave(self, reason: str, example: str, wanted: bool = True) -> None:
        if reason.startswith("damaged"):  # what follows is the parser's own text, which may quote the file
            reason, _, detail = reason.partition(":")
            example += f":{detail}"
        self.unused[reason] += 1
        if self.unused[reason] <= _EXAMPLES:
            self.examples.setdefault(reason, []).append(example)
        self.complete &= not wanted

    def fail(self, problem: str) -> None:
        self.problems.append(problem)
        self.complete = False


_INPUTS_PER_COMMIT = 256
_RECORDS_PER_COMMIT = 16_384
_TRANSIENT_ERRORS = ("cannot be read", "parsing took longer", "the parser crashed")
"""Reasons that may lie with the machine and not with the file."""
_ARCHIVE_LIMITS = ContainerLimits(members=100_000, total_bytes=16 << 30)
"""A collection of samples is larger than anything that a scan should open."""


@dataclass
class ImportResult:
    """What came of one input."""

    input: Source
    records: list[Record] = field(default_factory=list)
    left: list[Unanalysed] = field(default_factory=list)
    sha256: str = ""
    """Set if the input is itself a PE file."""
    failed: bool = False
    """Whether it is a bad table, or may do better at another try."""


def table_name(settings: SiteSettings, path: Path) -> str:
    """A table's name in the store. It survives a move of the site's home, and always has a slash."""
    return f"./{path.relative_to(settings.home)}" if path.is_relative_to(settings.home) else str(path)


class Importer:
    """One import, or one sweep of the watched folders."""

    def __init__(
        self,
        settings: SiteSettings,
        store: SampleStore,
        extract: Extract,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`labels` gives labels by hash, and goes before any that come with an input."""
        self._settings, self._store, self._extract, self._labels = settings, store, extract, labels or {}
        self._visit = secrets.randbits(48)
        self.tally = ImportSummary()

    def take(self, inputs: Iterable[Source]) -> Iterator[list[ImportResult]]:
        """Import group by group, and yield each group once it is stored. A bad input fails alone."""
        remaining = iter(inputs)
        while group := [ImportResult(one) for one in islice(remaining, _INPUTS_PER_COMMIT)]:
            self._parse(group)
            for reading in group:
                self._account_for(reading)
            self._keep((reading.input, record) for reading in group for record in reading.records)
            yield group

    def _parse(self, group: list[ImportResult]) -> None:
        items = (
            item
            for number, reading in enumerate(group)
            for item in unpack(
                str(number), Path(reading.input.path), self._settings.zip_passwords, _ARCHIVE_LIMITS
            )
        )
        for item in parse_candidates(items, self._extract):
            reading = group[int(item.place.file)]
            if isinstance(item, Parsed):
                sha256, name = item.extraction.sha256, str(Place(reading.input.path, item.place.members))
                reading.records.append(Record(sha256, name, packed(item.extraction.fields)))
                reading.sha256 = reading.sha256 if item.place.members else sha256
            else:
                reading.left.append(item)

    def _account_for(self, reading: ImportResult) -> None:
        """Deal with what was not a PE file: it may be a table."""
        source = reading.input
        if not source.is_unchanged():
            reading.records, reading.sha256, reading.failed = [], "", True
            self.tally.leave("it changed while it was read", source.path)
            return
        for item in reading.left:
            reading.failed |= item.reason.startswith(_TRANSIENT_ERRORS)
            try:
                if item.place.members or not self._take_table(source, item):
                    name = str(Place(source.path, item.place.members))
                    self.tally.leave(item.reason, name, wanted=item.verdict == "error")
            except (DataError, OSError) as error:
                reading.failed = True
                self.tally.fail(str(error))

    def _take_table(self, source: Source, item: Unanalysed) -> bool:
        path, plain = Path(source.path), item.verdict == "skipped"
        if plain and holds_records(path):
            self._keep((source, record) for record in read_records(path))
        elif source.named and not source.label and (plain or item.reason.startswith("gzip")):
            self._take_rows(path)
        else:
            return False
        return True

    def _take_rows(self, path: Path) -> None:
        from fedra.data.tables import read_samples

        samples = read_samples(path, self._settings.label_column, self._settings.ignore_columns)
        try:
            refuse_leaks(samples)
        except DataError as error:
            raise DataError(f"{path}: {error}") from error
        name = table_name(self._settings, path)
        before = Counter[str](self._store.tables().get(name, {}).get("counts"))
        self._store.put_table(name, samples)
        after = Counter[str](self._store.tables()[name]["counts"])
        self.tally.new += after - before
        self.tally.known += after & before

    def _keep(self, records: Iterable[tuple[Source, Record]]) -> None:
        claimed = ((record, claim) for source, record in records for claim in self._claims(source, record))
        while batch := list(islice(claimed, _RECORDS_PER_COMMIT)):
            changes = self._store.change(
                (record.sha256, partial(Entry.met, name=record.name, values=record.values, claim=claim))
                for record, claim in batch
            )
            for (record, claim), (before, after) in zip(batch, changes, strict=True):
                self.tally.stored(record.sha256, claim.label, before, after)

    def _claims(self, source: Source, record: Record) -> list[LabelSource]:
        labels = self._labels.get(record.sha256) or list(filter(None, [record.label, source.label]))[:1]
        if not labels and (correction := self._store.entry(record.sha256).correction):
            labels = [correction]
        if not labels:
            self.tally.leave(
                "no label: put it in a label's folder, or give LABEL=PATH or --labels", record.name
            )
        stamp = source.stamp
        return [LabelSource(label, source.path, stamp.size, stamp.modified, self._visit) for label in labels]
