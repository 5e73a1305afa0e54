"""Gathering a store's samples in memory, under a run's fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedra.data.records import unpack_values
from fedra.data.samples import (
    RowSchemas,
    Samples,
    describe_lack,
    first_occurrences,
    labelled_hashes,
    row_hashes,
)
from fedra.data.schema import LIST_FIELDS, MIN_PE_FIELDS
from fedra.errors import DataError


@dataclass(frozen=True)
class StoredSamples:
    """The store's samples under a run's fields and classes."""

    samples: Samples
    schemas: RowSchemas
    unrelated: int
    """The samples left out because their source has next to none of the fields."""


class RowBuffer:
    """Blocks of samples under common fields, in one buffer that grows and is rearranged in place."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = tuple(fields)
        self._content = bytearray()
        self._labels: list[NDArray[np.str_]] = []
        self._hashes: list[NDArray[np.uint64]] = []
        self._number_hashes: list[NDArray[np.uint64]] = []
        self._listings: dict[int, bytes] = {}
        self._present: list[NDArray[np.bool_]] = []
        self._unrelated = 0
        self._why_empty = "the site has no samples"

    def __len__(self) -> int:
        return sum(map(len, self._labels))

    def add(self, block: Samples) -> bool:
        """Take a block, unless it has so few of the fields that it must be about something else."""
        present = block.has(self._fields)
        has_list = block.has([name for name in self._fields if name in LIST_FIELDS]).any()
        if present.sum() < min(MIN_PE_FIELDS, len(self._fields)) and not has_list:
            self._unrelated += len(block)
            self._why_empty = describe_lack(self._fields, present)
            return False
        self._content += block.padded(self._fields).entered(self._listings).values.tobytes()
        self._labels.append(block.labels)
        hashes = row_hashes(block.values)  # of all its fields, as when DATA is read
        is_list = block.list_columns
        self._hashes.append(hashes)
        self._number_hashes.append(row_hashes(block.values[:, ~is_list]) if is_list.any() else hashes)
        self._present.append(present)
        return True

    def distinct(self, order: NDArray[np.intp]) -> StoredSamples:
        """The rows in this order, each once per label."""
        if not len(self):
            raise DataError(self._why_empty)
        block_of_row = np.repeat(np.arange(len(self._labels), dtype=np.int32), list(map(len, self._labels)))
        labels = np.concatenate(self._labels)
        self._labels.clear()
        hashes = np.concatenate(self._hashes)
        order = order[~self._repeated_with_lists(hashes, labels)[order]]
        kept = order[first_occurrences(hashes[order], labels[order])]
        samples = Samples(self._fields, unpack_values(self._content, self._fields), labels, self._listings)
        schemas = RowSchemas(np.array(self._present), block_of_row[kept])
        return StoredSamples(samples.compacted(kept), schemas, self._unrelated)

    def _repeated_with_lists(self, hashes: NDArray[np.uint64], labels: NDArray[np.str_]) -> NDArray[np.bool_]:
        """Which rows have no lists, and the numbers and the label of a row that has some."""
        numbers = np.concatenate(self._number_hashes)
        has_lists = numbers != hashes
        if not has_lists.any():
            return np.zeros(len(hashes), dtype=bool)
        keys = labelled_hashes(numbers, labels)
        return np.asarray(~has_lists & np.isin(keys, keys[has_lists]))
