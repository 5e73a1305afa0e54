"""Reading tables of raw fields."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedra.data.delimited import Ragged
from fedra.data.label_columns import LabelColumn, disagreement, may_hold_labels
from fedra.data.labels import BENIGN, LABEL_COLUMNS, UNKNOWN, normalise
from fedra.data.records import HASH_COLUMNS
from fedra.data.samples import Samples, Values
from fedra.data.schema import LIST_FIELDS, MIN_PE_FIELDS, PE_FIELDS, name_key
from fedra.data.sheets import Block, Sheet, open_sheet, some
from fedra.data.values import ValueReader
from fedra.errors import DataError

MAX_VALUES = 125_000_000
"""Rows times fields of a labelled table, which is held in memory at 8 bytes a value."""


def read_samples(
    path: Path,
    label_column: str | None = None,
    ignore: Sequence[str] = (),
    fields: Sequence[str] = (),
    label: str | None = None,
) -> Samples:
    """Read a labelled table: a model's `fields` but for lists, or else all its features.

    In a PE table only known fields are features. A column without any value is no feature. `label` is for
    a table without a column of labels. Rows may be `UNLABELLED`.
    """
    label_names = [label_column] if label_column else LABEL_COLUMNS
    sheet = open_sheet(path, [*label_names, *(fields or PE_FIELDS)])
    ignored = set(map(name_key, ignore))
    labels = _Labels(sheet, [name for name in label_names if name_key(name) not in ignored], label)
    if labels.column is None:
        _refuse_unread_labels(sheet, ignored)
    if fields:
        numbers = [name for name in fields if name not in LIST_FIELDS]  # no table has lists
        return _read_labelled(sheet, _needed_columns(sheet, numbers or fields), labels)[0]
    if labels.column is not None:
        ignored.add(name_key(sheet.names[labels.column]))
    columns = _feature_columns(sheet, ignored)
    samples, filled = _read_labelled(sheet, columns, labels)
    return samples.select(list(compress(columns, filled)))


def _refuse_unread_labels(sheet: Sheet, ignored: set[str]) -> None:
    """One label for all rows would turn round those that such a column gives to the other class."""
    for name in sheet.names:
        if may_hold_labels(name) and name_key(name) not in ignored:
            raise DataError(
                f"{sheet.path} may have labels of its own in {name}: read them with --label-column, "
                "or give all rows the same label with --ignore-column"
            )


def column_keys(path: Path, label_names: Sequence[str]) -> set[str]:
    """The `name_key` of each of a table's columns."""
    return set(map(name_key, open_sheet(path, [*label_names, *PE_FIELDS]).names))


class _Labels:
    """A table's labels: those in the first of the named columns that it has, or else one for all rows."""

    def __init__(self, sheet: Sheet, names: Sequence[str], default: str | None) -> None:
        positions = list(sheet.find(names).values())
        if not positions and not default:
            raise DataError(
                f"{sheet.path} has no column named {' or '.join(names)}: name the label's column with "
                f"--label-column. Its columns include {some(sheet.names)}"
            )
        self._sheet = sheet
        self._default = default
        self._others = positions[1:]
        self.column = positions[0] if positions else None
        self.reader = LabelColumn(sheet.names[positions[0]] if positions else "")

    def read(self, block: Block) -> NDArray[np.str_]:
        if self.column is None:
            return np.full(len(block.rows), self._default)
        written, places = self._sheet.texts(block, self.column)
        names = []
        for index, cell in enumerate(written):
            try:
                names.append(self.reader.label(cell))
            except DataError as error:
                raise DataError(
                    f"{self._sheet.place(block, self.column, places == index)}: {error}"
                ) from error
        labels = np.array(names)[places]
        if UNKNOWN in names:
            self._refuse_clean_unknowns(block, self.column, labels == UNKNOWN)
        return labels

    def _refuse_clean_unknowns(self, block: Block, column: int, unknown: NDArray[np.bool_]) -> None:
        """A table may give its clean rows the family `unknown`, and say in another column what they are."""
        for other in self._others:
            written, places = self._sheet.texts(block, other)
            disputed = unknown & np.array([normalise(cell) == BENIGN for cell in written])[places]
            if disputed.any():
                problem = disagreement(self._sheet.names[column], self._sheet.names[other])
                raise DataError(f"{self._sheet.place(block, column, disputed)}: {problem}")


def _read_labelled(
    sheet: Sheet, columns: Mapping[str, int], labels: _Labels
) -> tuple[Samples, NDArray[np.bool_]]:
    """All rows, and which of the columns have any value."""
    reader = ValueReader(sheet, columns)
    content = bytearray()  # it grows in place, where joining blocks would need twice the memory
    filled = np.zeros(len(columns), dtype=bool)
    found: list[NDArray[np.str_]] = []
    for block in sheet.blocks:
        values, faults = reader.read(block)
        if not found:
            reader.refuse_text_columns(block, faults)
        reader.refuse(block, faults)
        missing = np.isnan(values)
        filled |= ~missing.all(axis=0)
        empty_rows = np.asarray(missing.all(axis=1))
        if columns and empty_rows.any():
            problem = "labels a row that has no values: remove the row"
            sheet.refuse(block, labels.column or 0, empty_rows, problem)
        found.append(labels.read(block))
        content += np.ascontiguousarray(values).data
        if len(content) > 8 * MAX_VALUES:
            raise DataError(
                f"{sheet.path} has more than {MAX_VALUES:,} values, which is the limit: take fewer rows"
            )
    if not filled.any():
        raise DataError(f"{sheet.path} has no {'values beside its labels' if found else 'rows'}")
    rows = np.frombuffer(content).reshape(-1, len(columns))
    labels.reader.check_whole(sheet.path)
    reader.refuse_flags(rows)
    return Samples(tuple(columns), rows, np.concatenate(found)), filled


def read_rows(path: Path, fields: Sequence[str]) -> Iterator[Values]:
    """Read these fields of a table that need not have labels, in order, a block of rows at a time."""
    sheet = open_sheet(path, fields)
    reader = ValueReader(sheet, _needed_columns(sheet, fields))
    yield from map(reader.checked, sheet.blocks)


def read_each_row(path: Path, fields: Sequence[str]) -> Iterator[tuple[Values, dict[int, str]]]:
    """As `read_rows`, but a bad row spoils only itself. Each block comes with its bad rows' problems."""
    ragged = Ragged()
    sheet = open_sheet(path, fields, ragged)
    reader = ValueReader(sheet, _needed_columns(sheet, fields))
    for index, block in enumerate(sheet.blocks):
        values, faults = reader.read(block)
        if index == 0:
            reader.refuse_flags(values)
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
    yield from text_rows(sheet, [sheet.first_of(names) for names in columns])


def text_rows(sheet: Sheet, positions: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and its cells at these positions."""
    for block in sheet.blocks:
        cells = []
        for position in positions:
            distinct, places = sheet.texts(block, position)
            cells.append(np.array(distinct, dtype=object)[places])
        yield from zip(block.rows.tolist(), np.column_stack(cells).tolist(), strict=True)


def _needed_columns(sheet: Sheet, fields: Sequence[str]) -> dict[str, int]:
    columns = sheet.find(fields)
    if missing := [name for name in fields if name not in columns]:
        raise DataError(
            f"{sheet.path} lacks {len(missing)} of the model's {len(fields)} fields: {some(missing)}"
        )
    return columns


def _feature_columns(sheet: Sheet, left_out: set[str]) -> dict[str, int]:
    known = sheet.find([name for name in PE_FIELDS if name_key(name) not in left_out])
    if len(known) >= MIN_PE_FIELDS:
        return known
    columns = sheet.find([name for name in sheet.names if name_key(name) not in left_out])
    if len(columns) == 1 and name_key(*columns) in map(name_key, HASH_COLUMNS):
        raise DataError(f"{sheet.path} lists hashes and no fields: give it to `fedra import --labels`")
    return columns
