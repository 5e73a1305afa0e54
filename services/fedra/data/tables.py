"""Reading tables of raw fields."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import MAX_LABEL_LENGTH, normalise
from fedra.data.samples import Samples, Values
from fedra.data.schema import PE_FIELDS, name_key
from fedra.data.sheets import Block, Ragged, Sheet, numbers, open_sheet, texts
from fedra.errors import DataError

LABEL_COLUMNS = ("family", "label", "class")
MAX_VALUES = 125_000_000
"""Rows times fields of a labelled table, which is held in memory at 8 bytes a value."""

_PE_TABLE_FIELDS = 4
"""With fewer known fields than this, a name such as Machine is taken for a coincidence."""


def read_samples(
    path: Path, label_column: str | None = None, ignore: Sequence[str] = (), fields: Sequence[str] = ()
) -> Samples:
    """Read a labelled table: a model's `fields` if given, or else all its features.

    In a PE table only known fields are features. A column without any value is no feature.
    """
    wanted = [label_column] if label_column else LABEL_COLUMNS
    sheet = open_sheet(path, [*wanted, *(fields or PE_FIELDS)])
    ignored = set(map(name_key, ignore))
    label = next(iter(sheet.find([name for name in wanted if name_key(name) not in ignored]).values()), None)
    if label is None:
        raise DataError(
            f"{path} has no column named {' or '.join(wanted)}: name the label's column with --label-column. "
            f"Its columns include {_some(sheet.names)}"
        )
    left_out = ignored | {name_key(sheet.names[label])}
    columns = _needed_columns(sheet, fields) if fields else _feature_columns(sheet, left_out)
    content, filled = bytearray(), np.zeros(len(columns), dtype=bool)
    labels: list[NDArray[np.str_]] = []
    for block in sheet.blocks:
        if not labels:
            _refuse_text_columns(sheet, block, columns)
        values = _values(sheet, block, columns)
        filled |= ~np.isnan(values).all(axis=0)
        if columns and (hollow := np.asarray(np.isnan(values).all(axis=1))).any():
            sheet.refuse(block, label, hollow, "labels a row that has no values: remove the row")
        labels.append(_labels(sheet, block, label))
        content += values.tobytes()  # grows in place, where joining blocks would need twice the memory
        if len(content) > 8 * MAX_VALUES:
            raise DataError(
                f"{path} has more than {MAX_VALUES:,} values, which is the limit: take fewer rows"
            )
    if not filled.any():
        raise DataError(f"{path} has no {'values beside its labels' if labels else 'rows'}")
    samples = Samples(
        tuple(columns), np.frombuffer(content).reshape(-1, len(columns)), np.concatenate(labels)
    )
    return samples.select(
        [name for name, has_values in zip(columns, filled, strict=True) if has_values or fields]
    )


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
            gaps.update([ragged.popleft()])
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
        cells = [
            np.array(distinct, dtype=object)[at]
            for distinct, at in (texts(sheet, block, p) for p in positions)
        ]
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
    if len(known) >= _PE_TABLE_FIELDS:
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
    is_pe = len(columns) >= _PE_TABLE_FIELDS and columns.keys() <= set(PE_FIELDS)
    for cells, column in zip(values, columns.values(), strict=True):
        cells[:], bad = numbers(block.columns[column], sheet.decimal_comma, whole=is_pe)
        if bad.any():
            faults.append(
                (column, bad, "is not a plain number: write 4096, 0.5 or 0x1000, or leave the cell empty")
            )
        if is_pe and (fractions := cells > np.floor(cells)).any():
            faults.append((column, fractions, "is not a whole number: PE fields must be raw, not scaled"))
    return values.T, faults


def _labels(sheet: Sheet, block: Block, column: int) -> NDArray[np.str_]:
    written, places = texts(sheet, block, column)
    names = [normalise(label) for label in written]
    if (bad := np.array([not 0 < len(name) <= MAX_LABEL_LENGTH for name in names])).any():
        problem = (
            f"is not a label of 1 to {MAX_LABEL_LENGTH} characters: ransomware of no family is 'unknown'"
        )
        sheet.refuse(block, column, bad[places], problem)
    return np.array(names)[places]


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "")
