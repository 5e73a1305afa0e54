"""Labelled rows of named raw fields: the one form that files and tables both take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.extraction import Extraction
from fedra.data.labels import BENIGN, UNLABELLED, Classes
from fedra.data.listings import Listings, enter
from fedra.data.schema import DLL_FLAG, KIND_FIELD, LIST_FIELDS, canonical_name, name_key
from fedra.errors import DataError

Values = NDArray[np.float64]
"""One row per sample and one column per field. NaN is a missing value."""

BUILD_FIELDS = ("SizeOfCode", "AddressOfEntryPoint")
_HASH_BLOCK_ROWS = 512
_COLUMNS_AT_ONCE = 8


def matrix(records: Sequence[Mapping[str, int]], fields: Sequence[str]) -> Values:
    """Lay out records of named fields as rows."""
    names = [canonical_name(name) for name in fields]
    rows = [[record.get(name, np.nan) for name in names] for record in records]
    return np.array(rows, dtype=np.float64).reshape(len(records), len(fields))


def flag_bits(values: Values) -> NDArray[np.int64]:
    """A 16-bit word of flags, with none set where it is missing."""
    return np.nan_to_num(values).clip(0, 0xFFFF).astype(np.int64)


def describe_lack(fields: Sequence[str], present: NDArray[np.bool_]) -> str:
    """Say which of the fields some data lacks. It names nothing else, so it may leave a site."""
    lacking = list(compress(fields, ~present))
    return f"the data lacks {len(lacking)} needed fields: {', '.join(lacking[:8])}"


def row_hashes(values: Values) -> NDArray[np.uint64]:
    """A 64-bit hash of each row that is the same on every machine."""
    salts = mix(np.arange(values.shape[1], dtype=np.uint64))
    hashes = np.zeros(len(values), dtype=np.uint64)
    for start in range(0, len(values), _HASH_BLOCK_ROWS):
        block = values[start : start + _HASH_BLOCK_ROWS]
        bits = np.where(np.isnan(block), np.inf, block + 0.0).view(np.uint64)  # one NaN, one zero
        hashes[start : start + _HASH_BLOCK_ROWS] = mix(bits ^ salts).sum(axis=1)
    return hashes


def mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 step."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def labelled_hashes(hashes: NDArray[np.uint64], labels: NDArray[np.str_]) -> NDArray[np.uint64]:
    """Hashes that two of these rows share only under the same label."""
    label_codes = np.searchsorted(np.unique(labels), labels).astype(np.uint64)
    return hashes ^ mix(label_codes)


def first_occurrences(hashes: NDArray[np.uint64], labels: NDArray[np.str_]) -> NDArray[np.intp]:
    """The positions of the rows whose hash no earlier row has under the same label."""
    _, first = np.unique(labelled_hashes(hashes, labels), return_index=True)
    return np.sort(first)


@dataclass(frozen=True, eq=False)
class Samples:
    """Labelled rows of named raw fields."""

    fields: tuple[str, ...]
    values: Values
    labels: NDArray[np.str_]
    """Normalised labels."""
    listings: Listings = field(default_factory=dict)
    """The lists whose keys stand in the list fields. It may hold more than these rows need."""

    @classmethod
    def of_files(cls, files: Sequence[Extraction], fields: Sequence[str], label: str = UNLABELLED) -> Self:
        """One row for each parsed file."""
        listings: dict[int, bytes] = {}
        wanted = [name for name in fields if name in LIST_FIELDS]
        records = [
            {
                **file.fields,
                **{name: enter(listings, file.lists[name]) for name in wanted if name in file.lists},
            }
            for file in files
        ]
        return cls(tuple(fields), matrix(records, fields), np.full(len(files), label), listings)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def benign(self) -> NDArray[np.bool_]:
        """Which rows are benign. Where a run has aliases, ask this of `resolved` samples."""
        return np.asarray(self.labels == BENIGN)

    @property
    def list_columns(self) -> NDArray[np.bool_]:
        """Which fields are lists."""
        return np.array([name in LIST_FIELDS for name in self.fields], dtype=bool)

    def resolved(self, classes: Classes) -> Self:
        """The same samples, with each alias replaced by its class's name."""
        return replace(self, labels=classes.resolve_aliases(self.labels))

    def labelled(self) -> Self:
        """The samples without those that are `UNLABELLED`."""
        rows = self.labels != UNLABELLED
        return self if rows.all() else self.take(rows)

    def counts(self) -> Counter[str]:
        return Counter(self.labels.tolist())

    def program_kinds(self) -> dict[str, NDArray[np.bool_]]:
        """Which rows are an `exe`, and which a `dll`. A row that does not tell is neither."""
        characteristics = self.padded([KIND_FIELD]).values[:, 0]
        is_dll = (flag_bits(characteristics) & DLL_FLAG) != 0
        return {"exe": ~np.isnan(characteristics) & ~is_dll, "dll": is_dll}

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(self, values=self.values[rows], labels=self.labels[rows])

    def compacted(self, rows: NDArray[np.intp]) -> Self:
        """As `take`, but without a second copy: it overwrites these samples' values."""
        if not np.array_equal(rows, np.arange(len(rows))):
            for start in range(0, len(self.fields), _COLUMNS_AT_ONCE):
                columns = self.values[:, start : start + _COLUMNS_AT_ONCE]
                columns[: len(rows)] = columns[rows]
        return replace(self, values=self.values[: len(rows)], labels=self.labels[rows])

    def select(self, fields: Sequence[str]) -> Self:
        """The same samples with these fields, in this order."""
        if tuple(fields) == self.fields:
            return self
        return replace(self, fields=tuple(fields), values=self.values.take(self.columns(fields), axis=1))

    def columns(self, fields: Sequence[str]) -> list[int]:
        """The positions of these fields, whatever their case."""
        if not self.has(fields).all():
            raise DataError(describe_lack(fields, self.has(fields)))
        positions = {name_key(name): position for position, name in enumerate(self.fields)}
        return [positions[name_key(name)] for name in fields]

    def has(self, fields: Sequence[str]) -> NDArray[np.bool_]:
        """Which of these fields the samples have, whatever their case."""
        own = set(map(name_key, self.fields))
        return np.array([name_key(name) in own for name in fields], dtype=bool)

    def padded(self, fields: Sequence[str]) -> Self:
        """As `select`, but a field that the samples lack is missing in every row."""
        present = self.has(fields)
        if present.all():
            return self.select(fields)
        values = np.full((len(self), len(fields)), np.nan)
        values[:, present] = self.select(list(compress(fields, present))).values
        return replace(self, fields=tuple(fields), values=values)

    def groups(self) -> NDArray[np.uint64]:
        """A key that near-duplicates share: builds of one program for PE files, else equal rows."""
        if not self.has(BUILD_FIELDS).all():
            return row_hashes(self.values)
        builds = self.select(BUILD_FIELDS).values
        keys = row_hashes(builds)
        no_build = np.isnan(builds).all(axis=1)  # a gap in common is no build in common
        keys[no_build] = row_hashes(self.values[no_build])
        return keys

    def one_per_group(self) -> Self:
        """The first sample of each group of near-duplicates, so that no single build outvotes the others."""
        _, first = np.unique(self.groups(), return_index=True)
        return self.take(np.sort(first))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All rows, with the fields that all parts share: any other field would tell a row's source."""
        if len(parts) == 1:
            return parts[0]
        shared = set.intersection(*(set(map(name_key, fields)) for fields in {part.fields for part in parts}))
        fields = [name for name in parts[0].fields if name_key(name) in shared]
        if not fields:
            raise DataError("the data sources have no field in common")
        listings: dict[int, bytes] = {}
        values = np.concatenate([part.select(fields).entered(listings).values for part in parts])
        return cls(tuple(fields), values, np.concatenate([part.labels for part in parts]), listings)

    def entered(self, listings: dict[int, bytes]) -> Self:
        """The same samples with their lists added to `listings`, which then holds each list once."""
        values = self.values
        for key, packed in self.used_listings().items():
            if listings.setdefault(key, packed) != packed:
                values = np.where(self.list_columns & (self.values == key), enter(listings, packed), values)
        return replace(self, values=values, listings=listings)

    def used_listings(self) -> dict[int, bytes]:
        """The lists that these rows have, and no others: what is to be stored with them."""
        keys = self.values[:, self.list_columns]
        return {key: self.listings[key] for key in np.unique(keys[~np.isnan(keys)]).astype(int).tolist()}


@dataclass(frozen=True, eq=False)
class RowSchemas:
    """Which fields the source of each row had, for samples that were `padded` to common fields."""

    present: NDArray[np.bool_]
    """One row per schema, and one column per field."""
    of_row: NDArray[np.int32]
    """Each sample's row in `present`."""

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Which samples had every field."""
        return np.asarray(self.present.all(axis=1))[self.of_row]

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.present, self.of_row[rows])

    def absent_shares(self) -> NDArray[np.float64]:
        """For each field, the share of the samples that lacked it."""
        sizes = np.bincount(self.of_row, minlength=len(self.present))
        return np.asarray(sizes @ ~self.present / max(len(self.of_row), 1))
