"""Bringing what DATA holds into a site's store, and counting what came of it."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fedra.batching import batches
from fedra.data.cleaning import refuse_leaks
from fedra.data.extraction import Extract, FailureKind, Unanalysed
from fedra.data.joining import union
from fedra.data.labels import UNLABELLED
from fedra.data.reader import Content, Form, Source, find_sources, read_sources
from fedra.data.records import Record, as_samples
from fedra.data.samples import Samples
from fedra.errors import DataError
from fedra.extractor.files import collection_parser
from fedra.site.settings import SiteSettings
from fedra.site.store.entries import Entry, LabelSource
from fedra.site.store.samples import SampleStore

CONFLICT = "under two labels, and held back until `fedra samples label` decides"

_NO_LABEL = "no label: put it in a label's folder, or give LABEL=PATH or --labels"
_UNLABELLED = "marked as unlabelled"
_RECORDS_PER_COMMIT = 8192
_EXAMPLES = 3


@dataclass
class ImportSummary:
    """The closing count of an import."""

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

    def count_stored(self, sha256: str, label: str, before: Entry, after: Entry) -> None:
        if after.forgotten:
            self.skip("forgotten: `fedra samples label` takes it back", sha256, wanted=False)
        elif after.label is None:
            self.skip(CONFLICT, f"{sha256} is {' and '.join(after.labels)}")
        elif not before.has_fields:
            self.new[after.label] += 1
        elif after.label != label:
            self.skip("an analyst has given it another label", sha256, wanted=False)
        elif before.label == label:
            self.known[label] += 1
        else:
            self.moved[label] += 1

    def count_unanalysed(self, item: Unanalysed) -> None:
        failure = item.failure
        example = f"{item.place}: {failure.detail}" if failure.detail else str(item.place)
        self.skip(failure.reason, example, wanted=item.verdict == "error")

    def count_unlabelled(self, example: str, count: int = 1) -> None:
        self.skip(_UNLABELLED, example, wanted=False, count=count)

    def counts(self) -> Counter[str]:
        """The samples that were read, by label."""
        return self.new + self.moved + self.known + Counter({UNLABELLED: self.unused[_UNLABELLED]})

    def skip(self, reason: str, example: str, wanted: bool = True, count: int = 1) -> None:
        self.unused[reason] += count
        examples = self.examples.setdefault(reason, [])
        if len(examples) < _EXAMPLES:
            examples.append(example)
        if wanted:
            self.complete = False

    def fail(self, problem: str) -> None:
        self.problems.append(problem)
        self.complete = False


@dataclass(frozen=True)
class ImportResult:
    """What came of one source."""

    content: Content
    problem: str = ""
    """What is wrong with a table or a file of records. It may quote a cell."""
    may_pass: bool = False
    """Whether the cause of a failure may lie with the machine, so that another try may work."""

    @property
    def failed(self) -> bool:
        return bool(self.problem) or self.may_pass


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
        """`labels` gives labels by hash, and goes before any that come with a source."""
        self.summary = ImportSummary()
        self._settings = settings
        self._store = store
        self._parse = collection_parser(extract)
        self._labels = labels
        self._import_id = secrets.randbits(48)

    def import_data(self, data: Sequence[str]) -> Iterator[ImportResult]:
        """Import DATA arguments. With a list of labels, the names of subfolders are no labels."""
        summary = self.summary
        by_folder = self._labels is None
        sources = (source for one in data for source in find_sources(one, Path(), by_folder, summary.fail))
        for group in self.import_sources(sources):
            yield from group
        if summary.complete and not (summary.new or summary.moved or summary.known):
            summary.fail("no sample was imported")

    def import_sources(self, sources: Iterable[Source]) -> Iterator[list[ImportResult]]:
        """Import group by group, and yield each group once it is stored. A bad source fails alone."""
        for group in read_sources(sources, self._settings.read_options, self._parse):
            results = [self._account_for(content) for content in group]
            files = [content for content in group if content.form is Form.FILES]
            self._store_records((record, one.source) for one in files for record in one.records())
            yield results

    def _account_for(self, content: Content) -> ImportResult:
        """Store a table or a file of records, and count what is of no use."""
        try:
            if content.form is Form.TABLE:
                self._store_table(content.source, content.table)
            elif content.form is Form.RECORDS:
                self._store_file_of_records(content)
        except (DataError, OSError) as error:
            self.summary.fail(str(error))
            is_unreadable = isinstance(error, OSError) or isinstance(error.__cause__, OSError)
            return ImportResult(content, str(error), may_pass=is_unreadable)
        for item in content.unused:
            self.summary.count_unanalysed(item)
        kinds = {item.failure.kind for item in content.unused}
        return ImportResult(content, may_pass=FailureKind.TRANSIENT in kinds)

    def _store_file_of_records(self, content: Content) -> None:
        """Records without a hash cannot be told apart as files, so they are kept as a table's rows."""
        source = content.source
        tables: list[Samples] = []
        listings: dict[int, bytes] = {}
        for batch in batches(content.records(), _RECORDS_PER_COMMIT):
            self._store_records((record, source) for record in batch if record.sha256)
            rows = [record for record in batch if not record.sha256 and self._has_label(record)]
            if rows:
                tables.append(as_samples(rows).entered(listings))
        if tables:
            self._store_table(source, partial(union, tables))
        else:
            self._store.drop_table(table_name(self._settings, Path(source.path)))

    def _has_label(self, record: Record) -> bool:
        if not record.label:
            self.summary.skip(_NO_LABEL, record.name)
        return bool(record.label)

    def _store_table(self, source: Source, read: Callable[[], Samples]) -> None:
        path = Path(source.path)
        rows = read()
        samples = rows.labelled()
        try:
            refuse_leaks(samples)
        except DataError as error:
            raise DataError(f"{path}: {error}") from error
        name = table_name(self._settings, path)
        earlier = self._store.tables().get(name)
        self._store.put_table(name, samples)
        if len(samples) < len(rows):
            self.summary.count_unlabelled(f"rows of {path}", len(rows) - len(samples))
        before = earlier.counts_by_meaning() if earlier else Counter()
        after = Counter(self._store.tables()[name].counts)
        self.summary.new += after - before
        self.summary.known += after & before

    def _store_records(self, records: Iterable[tuple[Record, Source]]) -> None:
        labelled = (
            (record, label_source)
            for record, source in records
            for label_source in self._label_sources(record, source)
        )
        for batch in batches(labelled, _RECORDS_PER_COMMIT):
            changes = self._store.change(
                (record.sha256, partial(Entry.with_import, record=record, source=source))
                for record, source in batch
            )
            for (record, source), (before, after) in zip(batch, changes, strict=True):
                self.summary.count_stored(record.sha256, source.label, before, after)

    def _label_sources(self, record: Record, source: Source) -> list[LabelSource]:
        labels = self._labels_of(record)
        if not labels:
            self.summary.skip(_NO_LABEL, record.name)
        if UNLABELLED in labels:
            self.summary.count_unlabelled(record.name)
            return []
        stamp = source.stamp
        return [
            LabelSource(label, source.path, stamp.size, stamp.modified, self._import_id) for label in labels
        ]

    def _labels_of(self, record: Record) -> Sequence[str]:
        labels: Sequence[str] = [record.label] if record.label else []
        if self._labels:
            labels = self._labels.get(record.sha256, labels)
        if labels and UNLABELLED not in labels:
            return labels
        correction = self._store.entry(record.sha256).correction
        return [correction] if correction else labels


class Mender(Importer):
    """An import that brings back only what damage has taken. It undoes no relabelling and no forgetting."""

    def _store_table(self, source: Source, read: Callable[[], Samples]) -> None:
        if self._store.table_is_damaged(table_name(self._settings, Path(source.path))):
            super()._store_table(source, read)

    def _label_sources(self, record: Record, source: Source) -> list[LabelSource]:
        is_intact = self._store.entry(record.sha256).has_fields
        return [] if is_intact else super()._label_sources(record, source)
