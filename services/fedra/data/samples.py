"""Labelled rows of named raw fields: the one form that files and tables both take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.schema import PE_FIELDS, name_key
from fedra.errors import DataError

Values = NDArray[np.float64]
"""One row per sample and one column per field. NaN is a missing value."""

_BUILD_FIELDS = ("SizeOfCode", "AddressOfEntryPoint")
_HASH_BLOCK_ROWS = 512


def matrix(records: Sequence[Mapping[str, int]], fields: Sequence[str]) -> Values:
    """Lay out records of named fields as rows."""
    rows = [[record.get(name, np.nan) for name in fields] for record in records]
    return np.array(rows, dtype=np.float64).reshape(len(records), len(fields))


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


@dataclass(frozen=True, eq=False)
class Samples:
    fields: tuple[str, ...]
    values: Values
    labels: NDArray[np.str_]
    """Normalised labels."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_pe(self) -> bool:
        return set(self.fields) <= set(PE_FIELDS)

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.fields, self.values[rows], self.labels[rows])

    def select(self, fields: Sequence[str]) -> Self:
        """The same samples with these fields, in this order."""
        if tuple(fields) == self.fields:
            return self
        return type(self)(tuple(fields), self.values.take(self.columns(fields), axis=1), self.labels)

    def columns(self, fields: Sequence[str]) -> list[int]:
        """The positions of these fields, whatever their case."""
        positions = {name_key(name): position for position, name in enumerate(self.fields)}
        if missing := [name for name in fields if name_key(name) not in positions]:
            raise DataError(f"the data lacks {len(missing)} needed fields: {', '.join(missing[:8])}")
        return [positions[name_key(name)] for name in fields]

    def groups(self) -> NDArray[np.uint64]:
        """A key that near-duplicates share: builds of one program for PE files, else equal rows."""
        if not set(_BUILD_FIELDS) <= set(self.fields):
            return row_hashes(self.values)
        builds = self.select(_BUILD_FIELDS).values
        keys, unknown = row_hashes(builds), np.isnan(builds).all(axis=1)
        keys[unknown] = row_hashes(self.values[unknown])  # a gap in common is no build in common
        return keys

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All rows, with the fields that all parts share: any other field would tell a row's source."""
        if len(parts) == 1:
            return parts[0]
        shared = set.intersection(*(set(map(name_key, part.fields)) for part in parts))
        fields = [name for name in parts[0].fields if name_key(name) in shared]
        if not fields:
            raise DataError("the data sources have no field in common")
        return cls(
            tuple(fields),
            np.concatenate([part.select(fields).values for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )
