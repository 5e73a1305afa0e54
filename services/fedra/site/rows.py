"""Holding a site's rows in memory once, however many they are."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedra.errors import DataError
from fedra.features.samples import Samples, Values, mix, row_hashes
from fedra.learning.local import LocalData
from fedra.learning.plan import Plan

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
