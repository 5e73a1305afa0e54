"""A table's values, block by block, and what shows that they are no samples' raw values."""

import shlex
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedra.data.numbers import Mask, NumberReader
from fedra.data.samples import Values
from fedra.data.schema import DIRECTORY_FIELDS, MIN_PE_FIELDS, PE_FIELDS, canonical_name, is_pe
from fedra.data.sheets import Block, Sheet, as_array, some
from fedra.errors import DataError

_TOTAL_WORD = r"(?i)^\s*((grand |sub-?)?totals?|average):?\s*$"
_ROWS_IN_A_TOTAL = 3
"""One row is the sum of fewer by chance."""

_NEVER_ONE = frozenset(
    {"e_magic", "e_lfanew", "Machine", "TimeDateStamp", "Characteristics", "Magic", "AddressOfEntryPoint",
     "ImageBase", "SectionAlignment", "FileAlignment", "CheckSum", "DllCharacteristics", "LoaderFlags",
     *DIRECTORY_FIELDS, *(name for name in PE_FIELDS if "Size" in name or name.startswith("BaseOf"))}
)  # fmt: skip
"""Sizes, addresses and codes, which only an odd file has as 1. Counts and versions are not among them."""
_ODD_FILES = 10


class Problem(StrEnum):
    """What can be wrong with a cell, in the words that follow it."""

    NO_NUMBER = (
        "is not a plain number with the table's marks for decimals and thousands: "
        "write 4096, 0.5 or 0x1000, or leave the cell empty"
    )
    IN_DOUBT = "may have a mark for decimals or for thousands: save the table without thousands, or as xlsx"
    NOT_WHOLE = "is not a whole number: PE fields must be raw, not scaled, and best without thousands points"
    TOTALS = "is in a row of totals, which is no sample: remove the row"


class Fault(NamedTuple):
    """What is wrong with some cells of a block's column."""

    column: int
    rows: Mask
    problem: Problem


class ValueReader:
    """Reads some columns of a sheet as numbers. It must get the sheet's blocks in order."""

    def __init__(self, sheet: Sheet, columns: Mapping[str, int]) -> None:
        self._sheet = sheet
        self._columns = columns
        self._is_pe = len(columns) >= MIN_PE_FIELDS and is_pe(columns)
        self._numbers = NumberReader(self._is_pe, sheet.may_have_decimal_commas)
        self._sums = np.zeros(len(columns))
        self._rows = 0

    def checked(self, block: Block) -> Values:
        """A block's values. Any fault is refused."""
        values, faults = self.read(block)
        self.refuse(block, faults)
        return values

    def refuse(self, block: Block, faults: list[Fault]) -> None:
        for fault in faults:
            self._sheet.refuse(block, *fault)

    def refuse_text_columns(self, block: Block, faults: list[Fault]) -> None:
        """Name all columns of text at once, so that one correction is enough."""
        sheet = self._sheet
        text = [
            sheet.names[column]
            for column, rows, kind in faults
            if kind is Problem.NO_NUMBER and len(rows) > 1 and rows.mean() > 0.9
        ]
        if text:
            raise DataError(
                f"{sheet.path} has text in place of numbers, from row {block.rows[0]} on, in "
                f"{some(text)}: leave ids, names and second labels out with "
                "--ignore-column NAME"
            )

    def read(self, block: Block) -> tuple[Values, list[Fault]]:
        """A block's values, with NaN for what is missing or infinite, and its faults."""
        by_column = np.empty((len(self._columns), len(block.rows)))
        faults = []
        self._numbers.look_at([block.columns[column] for column in self._columns.values()])
        for cells, column in zip(by_column, self._columns.values(), strict=True):
            cells[:], bad = self._numbers.read(block.columns[column])
            faults.append(Fault(column, bad, Problem.NO_NUMBER))
            if (doubtful := self._numbers.in_doubt(block.columns[column])) is not None:
                faults.append(Fault(column, doubtful, Problem.IN_DOUBT))
            if self._is_pe:
                faults.append(Fault(column, cells > np.floor(cells), Problem.NOT_WHOLE))
        by_column[np.isinf(by_column)] = np.nan
        faults.insert(0, Fault(0, self._totals(block, by_column.T), Problem.TOTALS))
        self._rows += len(block.rows)
        return by_column.T, [fault for fault in faults if fault.rows.any()]

    def refuse_flags(self, values: Values) -> None:
        """Stop at PE fields that hold only 0 and 1: a table may have a check's result under their name."""
        if not self._is_pe:
            return
        enough = max(2, min(_ODD_FILES, len(values) / 2), len(values) / 100)
        flags = [
            self._sheet.names[column]
            for (name, column), cells in zip(self._columns.items(), values.T, strict=True)
            if canonical_name(name) in _NEVER_ONE and _are_flags(cells, enough)
        ]
        if flags:
            fix = " ".join(f"--ignore-column {shlex.quote(name)}" for name in flags)
            raise DataError(
                f"{self._sheet.path} has flags of 0 and 1 in {', '.join(flags)}, and not the raw values "
                f"that a scanned file gives: put those in or, to train without them, add {fix}"
            )

    def _totals(self, block: Block, values: Values) -> Mask:
        """The rows that are called a total in their first cell, and a last one that sums all before it."""
        totals = np.zeros(len(values), dtype=bool)
        if pa.types.is_string(block.columns[0].type):
            totals |= as_array(pc.match_substring_regex(block.columns[0], _TOTAL_WORD).fill_null(False))
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += _column_sums(values[:-1])
            if self._rows + len(values) > _ROWS_IN_A_TOTAL:
                totals[-1] |= _is_sum(values[-1], self._sums)
            self._sums += np.nan_to_num(values[-1])
        return totals


def _are_flags(cells: Values, enough_ones: float) -> bool:
    if (cells[:100] > 1).any():  # most columns end here
        return False
    return not (cells > 1).any() and (cells == 1).sum() >= enough_ones


def _column_sums(values: Values) -> Values:
    sums: Values = values.sum(axis=0)
    has_gaps = np.isnan(sums)
    sums[has_gaps] = np.nansum(values[:, has_gaps], axis=0)
    return sums


def _is_sum(row: Values, sums: Values) -> bool:
    """Whether each value is its column's sum. Sums of 0 and 1 are met by chance, and so is a single one."""
    filled = ~np.isnan(row)
    return bool(np.allclose(row[filled], sums[filled], rtol=1e-4) and (np.abs(row[filled]) > 1).sum() > 1)
