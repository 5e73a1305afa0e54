"""Reading tables of raw fields."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import LABEL_COLUMNS, MAX_LABEL_LENGTH, normalise
from fedra.data.samples import Samples, Values
from fedra.data.schema import MIN_PE_FIELDS, PE_FIELDS, is_pe, name_key
from fedra.data.sheets import Block, Ragged, Sheet, numbers, open_sheet, texts
from fedra.errors import DataError

MAX_VALUES = 125_000_000
"""Rows times fields of a labelled table, which is held in memory at 8 bytes a value."""


def read_samples(
    path: Path, label_column: str | None = None, ignore: Sequence[str] = (), fields: Sequence[str] = ()
) -> Samples:
    """Read a labelled table: a model's `fields` if given, or else all its features.

    In a PE table only known fields are features. A column without any value is no feature.
    """
    label_names = [label_column] if label_column else LABEL_COLUMNS
    sheet = open_sheet(path, [*label_names, *(fields or PE_FIELDS)])
    ignored = set(map(name_key, ignore))
    label = _label_column(sheet, label_names, ignored)
    if fields:
        return _read_labelled(sheet, _needed_columns(sheet, fields), label)[0]
    columns = _feature_columns(sheet, ignored | {name_key(sheet.names[label])})
    samples, filled = _read_labelled(sheet, columns, label)
    return samples.select(list(compress(columns, filled)))


def _label_column(sheet: Sheet, names: Sequence[str], ignored: set[str]) -> int:
    found = sheet.find([name for name in names if name_key(name) not in ignored])
    if not found:
        raise DataError(
            f"{sheet.path} has no column named {' or '.join(names)}: name the label's column with "
            f"--label-column. Its columns include {_some(sheet.names)}"
        )
    return next(iter(found.values()))


def _read_labelled(sheet: Sheet, columns: Mapping[str, int], label: int) -> tuple[Samples, NDArray[np.bool_]]:
    """All rows, and which of the columns have any value."""
    content = bytearray()  # it grows in place, where joining blocks would need twice the memory
    filled = np.zeros(len(columns), dtype=bool)
    labels: list[NDArray[np.str_]] = []
    for block in sheet.blocks:
        if not labels:
            _refuse_text_columns(sheet, block, columns)
        values = _values(sheet, block, columns)
        missing = np.isnan(values)
        filled |= ~missing.all(axis=0)
        empty_rows = np.asarray(missing.all(axis=1))
        if columns and empty_rows.any():
            sheet.refuse(block, label, empty_rows, "labels a row that has no values: remove the row")
        labels.append(_labels(sheet, block, label))
        content += values.tobytes()
        if len(content) > 8 * MAX_VALUES:
            raise DataError(
                f"{sheet.path} has more than {MAX_VALUES:,} values, which is the limit: take fewer rows"
            )
    if not filled.any():
        raise DataError(f"{sheet.path} has no {'values beside its labels' if labels else 'rows'}")
    rows = np.frombuffer(content).reshape(-1, len(columns))
    return Samples(tuple(columns), rows, np.concatenate(labels)), filled


def read_rows(path: Path, fields: Sequence[str]) -> Iterator[Values]:
    """Read these fields of a table that need not have labels, in order, a block of rows at a time."""
    sheet = open_sheet(path, fields)
    columns = _needed_columns(sheet, fields)
    for block in sheet.blocks:
        yield _values(sheet, block, columns)


def read_each_row(path: Path, fields: Sequence[str]) -> Iterator[tuple[Values, dict[int, str]]]:
    """As `read_rows`, but a bad row spoils only itself. Each block comes with its bad rows' problems."""
    ragged = Ragged()
    sheet = open_sheet(path, fields, ragged)
    columns = _needed_columns(sheet, fields)
    for block in sheet.blocks:
        values, faults = _parsed(sheet, block, columns)
        problems = {
            int(number): f"its {sheet.names[column]} {problem}"
            for column, rows, problem in reversed(faults)
            for number in block.rows[rows]
        }
        gaps: dict[int, str] = {}
        while ragged and ragged[0][0] < block.rows[-1]:
            number, problem = ragged.popleft()
            gaps[number] = problem
        # Ragged rows are in no block, so each is put back in its place, without values.
        places = np.searchsorted(block.rows, list(gaps))
        order = np.insert(block.rows, places, list(gaps))
        problems |= gaps
        at = np.searchsorted(order, list(problems)).tolist()
        yield np.insert(values, places, np.nan, axis=0), dict(zip(at, problems.values(), strict=True))
    yield np.full((len(ragged), len(fields)), np.nan), dict(enumerate(problem for _, problem in ragged))


def read_text(path: Path, *columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and its cells in these columns. A column is given by the names that it may have."""
    sheet = open_sheet(path, [name for names in columns for name in names])
    positions = []
    for names in columns:
        if not (found := sheet.find(names)):
            raise DataError(f"{path} has no column named {' or '.join(names)}, only {_some(sheet.names)}")
        positions.append(next(iter(found.values())))
    for block in sheet.blocks:
        cells = []
        for position in positions:
            distinct, places = texts(sheet, block, position)
            cells.append(np.array(distinct, dtype=object)[places])
        yield from zip(block.rows.tolist(), np.column_stack(cells).tolist(), strict=True)


def _needed_columns(sheet: Sheet, fields: Sequence[str]) -> dict[str, int]:
    columns = sheet.find(fields)
    if missing := [name for name in fields if name not in columns]:
        raise DataError(
            f"{sheet.path} lacks {len(missing)} of the model's {len(fields)} fields: {_some(missing)}"
        )
    return columns


def _feature_columns(sheet: Sheet, left_out: set[str]) -> dict[str, int]:
    known = sheet.find([name for name in PE_FIELDS if name_key(name) not in left_out])
    if len(known) >= MIN_PE_FIELDS:
        return known
    return sheet.find([name for name in sheet.names if name_key(name) not in left_out])


def _refuse_text_columns(sheet: Sheet, block: Block, columns: Mapping[str, int]) -> None:
    """Name all columns of text at once, so that one correction is enough."""
    text = [
        sheet.names[column]
        for column in columns.values()
        if len(block.rows) > 1 and numbers(block.columns[column], sheet.decimal_comma, True)[1].mean() > 0.9
    ]
    if text:
        raise DataError(
            f"{sheet.path} has text in place of numbers, from row {block.rows[0]} on, in {_some(text)}: "
            "leave ids, names and second labels out with --ignore-column NAME"
        )


def _values(sheet: Sheet, block: Block, columns: Mapping[str, int]) -> Values:
    values, faults = _parsed(sheet, block, columns)
    for column, rows, problem in faults:
        sheet.refuse(block, column, rows, problem)
    return values


def _parsed(
    sheet: Sheet, block: Block, columns: Mapping[str, int]
) -> tuple[Values, list[tuple[int, NDArray[np.bool_], str]]]:
    """The block's values, and for each fault its column, its rows and its description."""
    values, faults = np.empty((len(columns), len(block.rows))), []
    whole = len(columns) >= MIN_PE_FIELDS and is_pe(columns)
    for cells, column in zip(values, columns.values(), strict=True):
        cells[:], bad = numbers(block.columns[column], sheet.decimal_comma, whole)
        if bad.any():
            faults.append(
                (column, bad, "is not a plain number: write 4096, 0.5 or 0x1000, or leave the cell empty")
            )
        fractions = cells > np.floor(cells)
        if whole and fractions.any():
            faults.append((column, fractions, "is not a whole number: PE fields must be raw, not scaled"))
    return values.T, faults


def _labels(sheet: Sheet, block: Block, column: int) -> NDArray[np.str_]:
    written, places = texts(sheet, block, column)
    names = [normalise(label) for label in written]
    bad = np.array([not 0 < len(name) <= MAX_LABEL_LENGTH for name in names])
    if bad.any():
        problem = (
            f"is not a label of 1 to {MAX_LABEL_LENGTH} characters: ransomware of no family is 'unknown'"
        )
        sheet.refuse(block, column, bad[places], problem)
    return np.array(names)[places]


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "")
