"""A site's samples: fields and labels, never the files. docs/samples.md gives the format."""

import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedra.features.fields import PE_FIELDS
from fedra.features.samples import Samples, row_hashes
from fedra.site.entries import Entry
from fedra.site.rows import Rows, unpacked
from fedra.site.settings import SiteSettings
from fedra.site.vault import Vault

Change = tuple[str, Callable[[Entry], Entry]]
"""A file's hash, and what is to become of its entry."""

_BLOCK_VALUES = 1 << 19
_BLOCK_FILES = 4096
_HASH = np.dtype("S64")
_NOTHING = Entry()


class SampleStore:
    """Files by their hash, and tables by their source. Several processes may use one store at once."""

    def __init__(self, vault: Vault) -> None:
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
    with closing(Vault(settings.home, settings.store_key_path)) as vault:
        yield SampleStore(vault)
