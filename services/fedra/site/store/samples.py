"""What a site knows about one file, and which label follows from it."""

import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.samples import Samples, Values, mix, row_hashes
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError
from fedra.learning.local import LocalData
from fedra.learning.plan import Plan
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import EncryptedStore

_CLAIMS_PER_LABEL = 8


class LabelSource(NamedTuple):
    """A label, and the file on disk that it came with: the sample itself, an archive or a list of records."""

    label: str
    path: str
    size: int
    modified: int
    visit: int
    """Tells one import or sweep from another."""

    def replaces(self, earlier: "LabelSource") -> bool:
        """Whether this is the same path read again, or the same file after a move, which keeps its time."""
        if earlier.path == self.path:
            return earlier.visit != self.visit or earlier.label == self.label
        alike = (earlier.size, earlier.modified) == (self.size, self.modified)
        return alike and not Path(earlier.path).exists()


@dataclass(frozen=True)
class Entry:
    name: str = ""
    """Where the file was last met."""
    claims: tuple[LabelSource, ...] = ()
    correction: str | None = None
    """An analyst's label, which overrules all claims."""
    forgotten: bool = False
    values: bytes = b""
    """`PE_FIELDS` as 64-bit floats. Empty while only the file's hash is known."""

    @property
    def labels(self) -> list[str]:
        return [self.correction] if self.correction else sorted({claim.label for claim in self.claims})

    @property
    def label(self) -> str | None:
        """None for a file under two labels: it is held back until an analyst decides."""
        return labels[0] if len(labels := self.labels) == 1 else None

    @property
    def trains_as(self) -> str | None:
        return self.label if self.values else None

    def met(self, name: str, values: bytes, claim: LabelSource) -> Self:
        """The entry after the file has been imported once more."""
        if self.forgotten:
            return self
        claims = [earlier for earlier in self.claims if not claim.replaces(earlier)]
        alike = [earlier for earlier in claims if earlier.label == claim.label]
        if len(alike) >= _CLAIMS_PER_LABEL:
            claims.remove(alike[0])
        return replace(self, name=name, values=values, claims=(*claims, claim))

    def dump(self) -> bytes:
        head = json.dumps([self.name, self.claims, self.correction, self.forgotten])
        return head.encode() + b"\0" + self.values

    @classmethod
    def load(cls, content: bytes) -> Self:
        head, _, values = content.partition(b"\0")
        name, claims, correction, forgotten = json.loads(head.decode())
        return cls(name, tuple(map(LabelSource._make, claims)), correction, forgotten, values)


_BLOCK_ROWS = 16_384
_COLUMNS_AT_ONCE = 8


class Rows:
    """Blocks of samples joined in one buffer, which grows and is rearranged in place."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = tuple(fields)
        self._content = bytearray()
        self._labels: list[NDArray[np.str_]] = []
        self._lack = "the site has no samples"

    def __len__(self) -> int:
        return sum(map(len, self._labels))

    def extend(self, blocks: Iterable[Samples]) -> None:
        for block in blocks:
            try:
                self._content += block.select(self._fields).values.tobytes()
            except DataError as error:
                self._lack = str(error)
            else:
                self._labels.append(block.labels)

    def distinct(self, order: NDArray[np.intp]) -> Samples:
        """The rows in this order, each once per label."""
        if not len(self):
            raise DataError(self._lack)
        values, labels = unpacked(self._content, self._fields), np.concatenate(self._labels)
        self._labels.clear()
        codes = np.searchsorted(np.unique(labels), labels).astype(np.uint64)
        keys = row_hashes(values) ^ mix(codes)
        kept = order[np.sort(np.unique(keys[order], return_index=True)[1])]
        if not np.array_equal(kept, np.arange(len(values))):
            for start in range(0, len(self._fields), _COLUMNS_AT_ONCE):
                columns = values[:, start : start + _COLUMNS_AT_ONCE]
                columns[: len(kept)] = columns[kept]
        return Samples(self._fields, values[: len(kept)], labels[kept])


def unpacked(content: bytes | bytearray, fields: Sequence[str]) -> Values:
    return np.frombuffer(content).reshape(-1, len(fields))


def split_in_place(plan: Plan, samples: Samples) -> LocalData:
    """`LocalData.of` without a second copy. It overwrites the samples, which must have the plan's fields."""
    labels, held_out, unmapped, filled = [], [], Counter[str](), 0
    for rows in np.split(np.arange(len(samples)), range(_BLOCK_ROWS, len(samples), _BLOCK_ROWS)):
        part = LocalData.of(plan, samples.take(rows))
        samples.values[filled : (filled := filled + len(part.training))] = part.training.values
        labels.append(part.training.labels)
        held_out.append(part.held_out)
        unmapped.update(part.unmapped)
    training = Samples(plan.fields, samples.values[:filled], np.concatenate(labels))
    return LocalData(training, Samples.join(held_out), dict(unmapped))


Change = tuple[str, Callable[[Entry], Entry]]
"""A file's hash, and what is to become of its entry."""

_BLOCK_VALUES = 1 << 19
_BLOCK_FILES = 4096
_HASH = np.dtype("S64")
_NOTHING = Entry()


class SampleStore:
    """Files by their hash, and tables by their source. Several processes may use one store at once."""

    def __init__(self, vault: EncryptedStore) -> None:
        self.vault = vault

    @property
    def revision(self) -> bytes | None:
        """Changes whenever the samples do, also by another process."""
        return self.vault.get("state", "revision")

    def counts(self) -> Counter[str]:
        """The files and table rows under each label, repeated rows included."""
        return Counter(json.loads(self.vault.get("state", "counts") or "{}"))

    def is_empty(self) -> bool:
        return not self.counts()

    def entry(self, sha256: str) -> Entry:
        content = self.vault.get("file", sha256)
        return _NOTHING if content is None else Entry.load(content)

    def entries(self) -> Iterator[tuple[str, Entry]]:
        return ((sha256, Entry.load(content)) for sha256, content in self.vault.items("file"))

    def change(self, changes: Iterable[Change]) -> list[tuple[Entry, Entry]]:
        """Make all changes or none, and return each entry as it was and as it is."""
        done, gained, differs = [], Counter[str](), False
        with self.vault.transaction():
            for sha256, change in changes:
                after = change(before := self.entry(sha256))
                if after == _NOTHING:
                    self.vault.delete("file", sha256)
                elif after != before:
                    self.vault.put("file", sha256, after.dump())
                old, new = before.trains_as, after.trains_as
                if old != new or before.values != after.values:
                    differs = True
                    for label, step in ((old, -1), (new, 1)):
                        if label:
                            gained[label] += step
                done.append((before, after))
            if differs:
                self._changed(gained)
        return done

    def relabel(self, sha256: str, label: str, name: str = "", values: bytes = b"") -> Entry:
        """Overrule whatever else is said of a file. The store need not hold it yet."""

        def corrected(entry: Entry) -> Entry:
            known = replace(entry, name=name, values=values) if values else entry
            return replace(known, correction=label, forgotten=False)

        return self.change([(sha256, corrected)])[0][1]

    def forget(self, sha256: str) -> None:
        """Keep only the hash, by which the file is turned away from now on."""
        self.change([(sha256, lambda _: Entry(forgotten=True))])

    def tables(self) -> dict[str, dict[str, Any]]:
        """Each table's `fields`, its `counts` by label and its number of `blocks`."""
        return {source: json.loads(content) for source, content in sorted(self.vault.items("table"))}

    def put_table(self, source: str, samples: Samples) -> None:
        """Store a table's rows in place of those that it had before."""
        step = max(1, _BLOCK_VALUES // len(samples.fields))
        starts, counts = range(0, len(samples), step), Counter[str]()
        with self.vault.transaction():
            self.drop_table(source)
            for block, start in enumerate(starts):
                counts.update(labels := samples.labels[start : start + step].tolist())
                values = samples.values[start : start + step].tobytes()
                self.vault.put("rows", f"{block} {source}", json.dumps(labels).encode() + b"\0" + values)
            table = {"fields": samples.fields, "counts": counts, "blocks": len(starts)}
            self.vault.put("table", source, json.dumps(table).encode())
            self._changed(counts)

    def drop_table(self, source: str) -> None:
        with self.vault.transaction():
            if table := json.loads(self.vault.get("table", source) or "{}"):
                for block in range(table["blocks"]):
                    self.vault.delete("rows", f"{block} {source}")
                self.vault.delete("table", source)
                self._changed(Counter({label: -count for label, count in table["counts"].items()}))

    def samples(self, fields: Sequence[str]) -> Samples:
        """Each distinct sample that has all these fields, in an order that depends on the content alone.

        The rows are held in memory once. An error goes to the aggregator, so it names fields and no more.
        """
        rows, hashes = Rows(fields), [np.empty(0, _HASH)]
        with self.vault.transaction():
            rows.extend(self._file_blocks(hashes))
            files = len(rows)
            rows.extend(self._table_blocks())
        by_hash = np.argsort(np.concatenate(hashes)[:files])
        return rows.distinct(np.concatenate([by_hash, np.arange(files, len(rows))]))

    def some(self, fields: Sequence[str], label: str, about: int = 50_000) -> Samples:
        """The distinct samples of one label or, of very many, a fair share: enough to measure a rate."""
        rows, one_in = Rows(fields), 1 + self.counts()[label] // about
        with self.vault.transaction():
            blocks = chain(self._file_blocks([]), self._table_blocks())
            labelled = (block.take(block.labels == label) for block in blocks)
            rows.extend(block.take(row_hashes(block.values) % one_in == 0) for block in labelled)
        return rows.distinct(np.arange(len(rows)))

    def _file_blocks(self, hashes: list[NDArray[np.bytes_]]) -> Iterator[Samples]:
        """In the order of the vault. Each block's hashes are appended to `hashes`."""
        files = (
            (sha256, label, entry.values) for sha256, entry in self.entries() if (label := entry.trains_as)
        )
        while block := list(islice(files, _BLOCK_FILES)):
            names, labels, values = zip(*block, strict=True)
            hashes.append(np.array(names, _HASH))
            yield Samples(PE_FIELDS, unpacked(b"".join(values), PE_FIELDS), np.array(labels))

    def _table_blocks(self) -> Iterator[Samples]:
        for source, table in self.tables().items():
            for block in range(table["blocks"]):
                labels, _, values = (self.vault.get("rows", f"{block} {source}") or b"").partition(b"\0")
                fields = tuple(table["fields"])
                yield Samples(fields, unpacked(values, fields), np.array(json.loads(labels)))

    def _changed(self, gained: Counter[str]) -> None:
        self.vault.put("state", "counts", json.dumps(self.counts() + gained).encode())
        self.vault.put("state", "revision", secrets.token_bytes(16))


@contextmanager
def open_store(settings: SiteSettings) -> Iterator[SampleStore]:
    """A connection of its own, whose reads wait for no other's work."""
    with closing(EncryptedStore(settings.home, settings.store_key_path)) as vault:
        yield SampleStore(vault)
