"""A site's samples: fields and labels, never the files. docs/samples.md gives the format."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedra.batching import batches
from fedra.data.labels import BENIGN, UNLABELLED, Classes, stored_meaning
from fedra.data.records import Record, as_samples, by_schema
from fedra.data.samples import Samples, row_hashes
from fedra.data.schema import LIST_FIELDS
from fedra.errors import DamagedRecordError
from fedra.site.store.encrypted import EncryptedStore
from fedra.site.store.entries import Entry, stored_correction, stored_sources
from fedra.site.store.payloads import join_listings, join_lists, split_listings, split_lists
from fedra.site.store.row_buffer import RowBuffer, StoredSamples

Change = tuple[str, Callable[[Entry], Entry]]
"""A file's hash, and what is to become of its entry."""

SAMPLE_KINDS = ("file", "table", "rows")
"""The kinds of record that an import can bring back."""

_BLOCK_VALUES = 1 << 19
_BLOCK_FILES = 4096
_HASH = np.dtype("S64")
_NO_ENTRY = Entry()


class Table(NamedTuple):
    """The summary of an imported table, whose rows are stored in blocks."""

    fields: Sequence[str]
    counts: dict[str, int]
    """By the labels as they were stored."""
    blocks: int

    def counts_by_meaning(self) -> Counter[str]:
        counts = Counter[str]()
        for label, size in self.counts.items():
            counts[stored_meaning(label)] += size
        return counts


@dataclass
class StoreSummary:
    """How many samples a store has, by label."""

    files: Counter[str] = field(default_factory=Counter)
    rows: Counter[str] = field(default_factory=Counter)
    tables: dict[str, Counter[str]] = field(default_factory=dict)
    conflicts: int = 0
    """Files that are held back under two labels."""


class SampleStore:
    """Files by their hash, and tables by their source. Several processes may use one store at once."""

    def __init__(self, records: EncryptedStore) -> None:
        self.records = records
        self._schemas: dict[str, tuple[str, ...]] = {"": ()}

    @property
    def revision(self) -> bytes | None:
        """Changes whenever the samples do, also by another process."""
        return self.records.get_intact("state", "revision")

    def counts(self) -> Counter[str]:
        """The files and table rows under each label, repeated rows included."""
        try:
            counts = json.loads(self.records.get("state", "counts") or "{}")
        except DamagedRecordError:
            counts = None
        return self.recount() if counts is None else Counter(counts)

    def is_empty(self) -> bool:
        return not self.counts()

    def summary(self) -> StoreSummary:
        tables = {name: table.counts_by_meaning() for name, table in self.tables().items()}
        summary = StoreSummary(tables=tables)
        summary.rows = sum(summary.tables.values(), Counter())
        for _, entry in self.entries():
            summary.conflicts += len(entry.labels) > 1
            if label := entry.trains_as:
                summary.files[label] += 1
        return summary

    def recount(self) -> Counter[str]:
        """Count the samples anew. The running count cannot tell what a damaged record held."""
        with self.records.transaction():
            summary = self.summary()
            counts = summary.files + summary.rows
            del counts[UNLABELLED]
            self._save_counts(counts)
        return counts

    # Files.

    def entry(self, sha256: str) -> Entry:
        """A file's entry, which is empty if nothing is known about the file."""
        try:
            content = self.records.get("file", sha256)
        except DamagedRecordError:
            return replace(self._decision(sha256), damaged=True)
        return self._decision(sha256) if content is None else self._load_entry(content)

    def entries(self) -> Iterator[tuple[str, Entry]]:
        return ((sha256, self._load_entry(content)) for sha256, content in self.records.items("file"))

    def change(self, changes: Iterable[Change]) -> list[tuple[Entry, Entry]]:
        """Make all changes or none, and return each entry as it was and as it is. It mends damaged ones."""
        done = []
        with self.records.transaction():
            counts = self.counts()
            for sha256, change in changes:
                before = self.entry(sha256)
                after = change(replace(before, damaged=False) if before.damaged else before)
                if after != before:
                    self._save_entry(sha256, after)
                done.append((before, after))
            for fields in {after.fields for _, after in done if after.fields}:
                self._save_schema(fields)
            if any(before.damaged for before, _ in done):
                self.recount()
            elif any(_as_sample(old) != _as_sample(new) for old, new in done):
                counts.subtract(old.trains_as for old, _ in done if old.trains_as)
                counts.update(new.trains_as for _, new in done if new.trains_as)
                self._save_counts(counts)
        return done

    def relabel(self, records: Iterable[Record], label: str) -> list[Entry]:
        """Overrule whatever else is said of these files. The store need not hold them yet."""
        changes = ((one.sha256, partial(Entry.with_correction, record=one, label=label)) for one in records)
        return [after for _, after in self.change(changes)]

    def forget(self, hashes: Iterable[str]) -> None:
        """Keep only the hashes, by which the files are turned away from now on."""
        self.change((sha256, lambda _: Entry(forgotten=True)) for sha256 in hashes)

    def _decision(self, sha256: str) -> Entry:
        """What an analyst has decided about a file, from the copy that outlives damage to its record."""
        content = self.records.get_intact("correction", sha256)
        if content is None:
            return _NO_ENTRY
        correction, forgotten = json.loads(content)
        return Entry(correction=stored_correction(correction), forgotten=forgotten)

    def _save_entry(self, sha256: str, entry: Entry) -> None:
        if entry == _NO_ENTRY:
            self.records.delete("file", sha256)
            return
        schema_id = _schema_id(entry.fields) if entry.fields else ""
        head = json.dumps([entry.name, entry.sources, entry.correction, entry.forgotten, schema_id])
        self.records.put("file", sha256, head.encode() + b"\0" + join_lists(entry.values, entry.lists))
        if entry.correction or entry.forgotten:  # no import could bring these back
            self.records.put("correction", sha256, json.dumps([entry.correction, entry.forgotten]).encode())

    def _load_entry(self, content: bytes) -> Entry:
        head, _, payload = content.partition(b"\0")
        name, sources, correction, forgotten, schema_id = json.loads(head.decode())
        fields = self._load_schema(schema_id)
        sources = stored_sources(name, sources)
        correction = stored_correction(correction)
        if schema_id and not fields:  # both copies of its schema are damaged
            return Entry(name, sources, correction, forgotten)
        return Entry(name, sources, correction, forgotten, fields, *split_lists(payload, len(fields)))

    def _save_schema(self, fields: tuple[str, ...]) -> None:
        """It is stored twice, since all files that have it depend on it."""
        schema_id = _schema_id(fields)
        self._schemas[schema_id] = fields
        for name in (schema_id, f"{schema_id} copy"):
            if self.records.get_intact("schema", name) is None:
                self.records.put("schema", name, json.dumps(fields).encode())

    def _load_schema(self, schema_id: str) -> tuple[str, ...]:
        if schema_id not in self._schemas:
            content = self.records.get_intact("schema", schema_id)
            content = content or self.records.get_intact("schema", f"{schema_id} copy")
            if content is None:
                return ()
            self._schemas[schema_id] = tuple(json.loads(content))
        return self._schemas[schema_id]

    # Tables.

    def tables(self) -> dict[str, Table]:
        return {
            source: Table(**json.loads(content)) for source, content in sorted(self.records.items("table"))
        }

    def put_table(self, source: str, samples: Samples) -> None:
        """Store a table's rows in place of those that it had before."""
        step = max(1, _BLOCK_VALUES // len(samples.fields))
        starts = range(0, len(samples), step)
        added = Counter[str]()
        with self.records.transaction():
            self.drop_table(source)
            counts = self.counts()
            for block, start in enumerate(starts):
                rows = samples.take(np.arange(start, min(start + step, len(samples))))
                labels = rows.labels.tolist()
                content = json.dumps(labels).encode() + b"\0" + join_listings(rows)
                self.records.put("rows", _block_name(block, source), content)
                added.update(labels)
            self._save_table(source, Table(samples.fields, added, len(starts)))
            self._save_counts(counts + added)

    def has_table(self, source: str) -> bool:
        """Whether anything of a table is stored, intact or not."""
        return self.records.has("table", source) or self.records.has("rows", _block_name(0, source))

    def table_is_damaged(self, source: str) -> bool:
        table = self.tables().get(source)
        if table is None:
            return self.has_table(source)
        return sum(1 for _ in self._intact_blocks(source, table)) < table.blocks

    def drop_table(self, source: str) -> None:
        if not self.has_table(source):
            return
        with self.records.transaction():
            counts = self.counts()
            table = self.tables().get(source)
            for block in range(table.blocks if table else self._count_blocks(source)):
                self.records.delete("rows", _block_name(block, source))
            self.records.delete("table", source)
            if table:
                self._save_counts(counts - table.counts_by_meaning())
            else:
                self.recount()

    def _count_blocks(self, source: str) -> int:
        return next(block for block in count() if not self.records.has("rows", _block_name(block, source)))

    def _intact_blocks(self, source: str, table: Table) -> Iterator[Samples]:
        for block in range(table.blocks):
            if content := self.records.get_intact("rows", _block_name(block, source)):
                head, _, payload = content.partition(b"\0")
                yield split_listings(payload, table.fields, np.array(json.loads(head)))

    def _save_table(self, source: str, table: Table) -> None:
        self.records.put("table", source, json.dumps(table._asdict()).encode())

    # Damage.

    def drop_damaged(self) -> int:
        """Delete the damaged records, and make the others agree again. Returns how many there were."""
        with self.records.transaction():
            deleted = self.records.delete_damaged()
            self._restore_decisions()
            self._restore_tables()
            self.recount()
        return deleted

    def _restore_decisions(self) -> None:
        """Each of an analyst's decisions is stored twice again, from whichever copy is left."""
        decided = {sha256 for sha256, _ in self.records.items("correction")}
        decided |= {sha256 for sha256, entry in self.entries() if entry.correction or entry.forgotten}
        for sha256 in sorted(decided):
            self._save_entry(sha256, self.entry(sha256))

    def _restore_tables(self) -> None:
        """A table counts only the rows that it has left, and rows without a table go."""
        tables = self.tables()
        for name, _ in self.records.items("rows"):
            if name.partition(" ")[2] not in tables:
                self.records.delete("rows", name)
        for source, table in tables.items():
            counts = Counter[str]()
            for block in self._intact_blocks(source, table):
                counts.update(block.labels.tolist())
            self._save_table(source, table._replace(counts=counts))

    # Both together.

    def samples(self, fields: Sequence[str], classes: Classes) -> StoredSamples:
        """Each distinct sample, with resolved labels, in an order that depends on the content alone.

        The rows are held in memory once. An error goes to the aggregator, so it names fields and no more.
        """
        rows = RowBuffer(fields)
        hashes = [np.empty(0, _HASH)]
        with self.records.transaction():
            for block_hashes, block in self._file_blocks():
                resolved = block.resolved(classes)
                if rows.add(resolved.labelled()):
                    hashes.append(block_hashes[resolved.labels != UNLABELLED])
            file_count = len(rows)
            for block in self._table_blocks():
                rows.add(block.resolved(classes).labelled())
        files_by_hash = np.argsort(np.concatenate(hashes))
        return rows.distinct(np.concatenate([files_by_hash, np.arange(file_count, len(rows))]))

    def benign_samples(self, fields: Sequence[str], classes: Classes, about: int = 50_000) -> Samples:
        """The distinct benign samples that have these fields, lists aside. Of very many, a fair share."""
        total = sum(size for label, size in self.counts().items() if classes.resolve(label) == BENIGN)
        one_in = 1 + total // about
        numbers = [name for name in fields if name not in LIST_FIELDS]
        rows = RowBuffer(fields)
        with self.records.transaction():
            for block in self._blocks():
                if block.has(numbers).all():
                    block = block.resolved(classes)
                    rows.add(block.take(block.benign & (row_hashes(block.values) % one_in == 0)))
        return rows.distinct(np.arange(len(rows))).samples

    def _blocks(self) -> Iterator[Samples]:
        yield from (block for _, block in self._file_blocks())
        yield from self._table_blocks()

    def _file_blocks(self) -> Iterator[tuple[NDArray[np.bytes_], Samples]]:
        """The files that train, with their hashes, in blocks of one schema each."""
        files = (entry.as_record(sha256) for sha256, entry in self.entries() if entry.trains_as)
        for batch in batches(files, _BLOCK_FILES):
            for positions in by_schema(batch).values():
                alike = [batch[position] for position in positions]
                hashes = np.array([record.sha256 for record in alike], _HASH)
                yield hashes, as_samples(alike)

    def _table_blocks(self) -> Iterator[Samples]:
        for source, table in self.tables().items():
            yield from self._intact_blocks(source, table)

    def _save_counts(self, counts: Counter[str]) -> None:
        self.records.put("state", "counts", json.dumps(+counts).encode())
        self.records.put("state", "revision", secrets.token_bytes(16))


def _block_name(block: int, source: str) -> str:
    return f"{block} {source}"


@lru_cache(maxsize=64)
def _schema_id(fields: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:16]


def _as_sample(entry: Entry) -> tuple[object, ...]:
    """All of an entry that training sees."""
    return entry.trains_as, entry.values, entry.lists
