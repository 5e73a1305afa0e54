"""Table files as people save them: named columns, and blocks of rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from fedra.data.delimited import REMARK, Delimited, Ragged, check_width
from fedra.data.schema import name_key
from fedra.data.text_files import UNDECODABLE
from fedra.errors import DataError
from fedra.files import starts_with

MAX_ROWS = 50_000_000

_PARQUET_BLOCK_CELLS = 1 << 20

Column = Any
"""An Arrow array."""


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a table, by column."""

    columns: Sequence[Column]
    rows: NDArray[np.int64]
    """Each row's number, as a spreadsheet shows it."""


@dataclass(frozen=True)
class Sheet:
    """An open table: its column names, and its rows in blocks."""

    path: Path
    names: tuple[str, ...]
    blocks: Iterator[Block]
    """Without the empty rows and the comments. It can be read once."""
    may_have_decimal_commas: bool = False
    """Where a comma is the decimal mark, spreadsheets put something else between cells."""

    def find(self, names: Sequence[str]) -> dict[str, int]:
        """The positions of those of the names that are columns, whatever their case."""
        wanted = {name_key(name): name for name in names}
        found = {}
        for position, written in enumerate(self.names):
            name = wanted.get(name_key(written))
            if name in found:
                raise DataError(f"{self.path} has two columns named {written}: rename or remove one")
            if name is not None:
                found[name] = position
        return {name: found[name] for name in names if name in found}

    def first_of(self, names: Sequence[str]) -> int:
        """The position of a column that may have any of these names, in order of preference."""
        found = self.find(names)
        if not found:
            raise DataError(f"{self.path} has no column named {' or '.join(names)}, only {some(self.names)}")
        return next(iter(found.values()))

    def place(self, block: Block, column: int, bad: NDArray[np.bool_]) -> str:
        """Where the first bad cell is."""
        return f"{self.path}, row {block.rows[bad.argmax()]}, column {self.names[column]}"

    def refuse(self, block: Block, column: int, bad: NDArray[np.bool_], problem: str) -> NoReturn:
        """Name the first bad cell."""
        index = int(bad.argmax())
        cell = as_text(block.columns[column][index : index + 1]).cast(pa.binary())[0].as_py() or b""
        raise DataError(f"{self.place(block, column, bad)}: {cell[:40].decode(errors='replace')!r} {problem}")

    def texts(self, block: Block, column: int) -> tuple[list[str], NDArray[np.int64]]:
        """A column's distinct texts, and each row's place among them."""
        encoded = as_text(block.columns[column]).dictionary_encode()
        places = as_array(encoded.indices).astype(np.int64)
        cells = encoded.dictionary.cast(pa.binary()).to_pylist()
        distinct = [text.decode(errors="replace") for text in cells]
        bad = np.array([UNDECODABLE in text for text in distinct])
        if bad.any():
            self.refuse(block, column, bad[places], "is not UTF-8: save the table as CSV in UTF-8")
        return distinct, places


def open_sheet(path: Path, expected: Sequence[str], ragged: Ragged | None = None) -> Sheet:
    """Open CSV and its kin, a workbook or Parquet. The header is the row with most expected names.

    A row with the wrong number of cells stops the reading, or is put in `ragged` if that is given.
    """
    is_parquet = starts_with(path, b"PAR1")
    with _reading(path):
        return _parquet(path) if is_parquet else _delimited(path, expected, ragged)


def as_text(column: Column) -> Column:
    """Any column as text, with an empty string for a null and no blanks around a cell."""
    text = column if pa.types.is_string(column.type) else column.cast(pa.string())
    return pc.ascii_trim_whitespace(text).fill_null("")


def as_array(column: Column) -> NDArray[Any]:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(name[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged, cut short or not a table: {error}") from error


def _parquet(path: Path) -> Sheet:
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    schema = file.schema_arrow
    # pandas stores its row index under such a name, and a nested column holds no single value.
    names = [f.name for f in schema if not f.name.startswith("__index_level_") and not f.type.num_fields]
    check_width(path, len(names))
    rows = max(_PARQUET_BLOCK_CELLS // max(len(names), 1), 1)
    batches = file.iter_batches(rows, columns=names, use_threads=False)
    return Sheet(path, tuple(name.strip() for name in names), _blocks(path, batches, 1, []))


def _delimited(path: Path, expected: Sequence[str], ragged: Ragged | None) -> Sheet:
    text = Delimited(path, expected, ragged)
    blocks = _blocks(path, text.batches(), text.first_row, text.skipped)
    return Sheet(path, text.names, blocks, may_have_decimal_commas=text.separator != ",")


def _blocks(path: Path, batches: Iterator[Any], first: int, skipped: list[int]) -> Iterator[Block]:
    with _reading(path):
        for batch in batches:
            rows = np.arange(first, first + batch.num_rows)
            first += batch.num_rows
            # Each row's number rises by the number of rows before it that were skipped.
            rows += np.searchsorted(np.array(skipped) - np.arange(len(skipped)), rows, side="right")
            empty = _empty_rows(batch)
            if first + len(skipped) > MAX_ROWS:
                raise DataError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit: split it")
            if not empty.all():
                yield Block((batch.filter(~empty) if empty.any() else batch).columns, rows[~empty])


def _empty_rows(batch: Any) -> NDArray[np.bool_]:
    """The rows that have nothing, or only a comment that a spreadsheet has padded to the table's width."""
    empty = np.zeros(batch.num_rows, dtype=bool)
    candidates = np.arange(batch.num_rows)
    for position in reversed(range(batch.num_columns)):
        if len(candidates):
            column = batch.column(position)
            cells = as_text(column.take(candidates) if len(candidates) < len(column) else column)
            is_blank = as_array(pc.binary_length(cells)) == 0
            if position == 0 and batch.num_columns > 1:
                is_blank |= as_array(pc.match_substring_regex(cells, f"^{REMARK.pattern}"))
            candidates = candidates[is_blank]
    empty[candidates] = True
    return empty
