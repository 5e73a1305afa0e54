"""Reading tables of raw fields."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pyarrow import csv

from fedra.errors import DataError
from fedra.features.fields import PE_FIELDS
from fedra.features.labels import normalise
from fedra.features.samples import Samples, Values

LABEL_COLUMNS = ("family", "label", "class")


def read_samples(path: Path, label_column: str | None = None, ignore: Sequence[str] = ()) -> Samples:
    """Read a labelled table. In a PE table only known fields are features."""
    table = csv.read_csv(path)
    wanted = [label_column] if label_column else LABEL_COLUMNS
    label = next((name for name in wanted if name in table.column_names), None)
    if label is None:
        raise DataError(f"{path} has no column named {' or '.join(wanted)}: name it with --label-column")
    names = [name for name in table.column_names if name != label and name not in ignore]
    fields = [name for name in PE_FIELDS if name in names] or names
    values = np.column_stack([table[name].to_numpy().astype(np.float64) for name in fields])
    labels = np.array([normalise(str(value)) for value in table[label].to_pylist()])
    return Samples(tuple(fields), values, labels)


def read_rows(path: Path, fields: Sequence[str]) -> Iterator[Values]:
    """Read these fields of a table that need not have labels, in order, a block of rows at a time."""
    table = csv.read_csv(path)
    yield np.column_stack([table[name].to_numpy().astype(np.float64) for name in fields])
