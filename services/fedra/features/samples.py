"""Labelled rows of named raw fields: the one form that files and tables both take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedra.errors import DataError
from fedra.features.fields import PE_FIELDS

Values = NDArray[np.float64]
"""One row per sample and one column per field. NaN is a missing value."""

_BUILD_FIELDS = ("SizeOfCode", "AddressOfEntryPoint")


def matrix(records: Sequence[Mapping[str, int]], fields: Sequence[str]) -> Values:
    """Lay out records of named fields as rows."""
    rows = [[record.get(name, np.nan) for name in fields] for record in records]
    return np.array(rows, dtype=np.float64).reshape(len(records), len(fields))


def row_hashes(values: Values) -> NDArray[np.uint64]:
    """A 64-bit hash of each row that is the same on every machine."""
    hashes = np.zeros(len(values), dtype=np.uint64)
    for column in values.T:
        bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)  # one NaN, one zero
        hashes = mix(hashes ^ bits)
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
        if missing := [name for name in fields if name not in self.fields]:
            raise DataError(f"the data lacks {len(missing)} needed fields: {', '.join(missing[:8])}")
        columns = [self.fields.index(name) for name in fields]
        return type(self)(tuple(fields), self.values[:, columns], self.labels)

    def groups(self) -> NDArray[np.uint64]:
        """A key that near-duplicates share: builds of one program for PE files, else equal rows."""
        same_build = set(_BUILD_FIELDS) <= set(self.fields)
        return row_hashes(self.select(_BUILD_FIELDS).values if same_build else self.values)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All rows, with the fields that all parts share: any other field would tell a row's source."""
        fields = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
        if not fields:
            raise DataError("the data sources have no field in common")
        return cls(
            tuple(fields),
            np.concatenate([part.select(fields).values for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )
