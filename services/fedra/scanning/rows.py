"""A table's rows for a scan, in which a bad cell spoils its own row and no other."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedra.errors import DataError
from fedra.features.cells import numbers
from fedra.features.fields import PE_FIELDS
from fedra.features.samples import Values
from fedra.features.sheets import open_sheet


def blocks(path: Path, fields: Sequence[str]) -> Iterator[tuple[Values, dict[int, str]]]:
    """Each block's values, and what is wrong with which of its rows."""
    sheet = open_sheet(path, fields)
    columns = sheet.find(fields)
    if missing := [name for name in fields if name not in columns]:
        some = ", ".join(missing[:12])
        raise DataError(f"{path} lacks {len(missing)} of the model's {len(fields)} fields, such as {some}")
    whole = set(fields) <= set(PE_FIELDS)
    for block in sheet.blocks:
        values, problems = np.empty((len(fields), len(block.rows))), dict[int, str]()
        for cells, (name, column) in zip(values, columns.items(), strict=True):
            cells[:], bad = numbers(block.columns[column], sheet.decimal_comma, whole)
            fractions = whole & (cells > np.floor(cells))
            for rows, kind in ((bad, "a plain number"), (fractions, "a whole number, as raw PE fields are")):
                for row in np.flatnonzero(rows).tolist():
                    problems.setdefault(row, f"its {name} is not {kind}")
        yield values.T, problems
