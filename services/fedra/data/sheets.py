"""Table files as people save them: named columns, blocks of rows, and cells as numbers or text."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from fedra.data.labels import MISSING
from fedra.data.schema import name_key
from fedra.errors import DataError
from fedra.files import is_gzipped, starts_with

MAX_COLUMNS = 20_000
MAX_ROWS = 50_000_000
MAX_LINE_BYTES = 2 << 20

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_PARQUET_BLOCK_CELLS = 1 << 20
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?[\d.]+,\d+([eE][-+]?\d+)?")
"""A number whose comma cannot be a thousands separator."""

_DECIMAL = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_HEXADECIMAL = r"^0x[0-9a-f]{1,16}$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}((,\d{3}){2,}(\.\d+)?|,\d{3}\.\d+)$"
"""A number whose commas can only be thousands separators."""
_GROUPED_WHOLE = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.0+)?$"

Column = Any
"""An Arrow array."""
Ragged = deque[tuple[int, str]]
"""The numbers of rows that have the wrong number of cells, each with a description."""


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
    """Without the empty rows. It can be read once."""
    decimal_comma: bool = False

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

    def refuse(self, block: Block, column: int, bad: NDArray[np.bool_], problem: str) -> NoReturn:
        """Name the first bad cell."""
        index = int(bad.argmax())
        cell = as_text(block.columns[column][index : index + 1]).cast(pa.binary())[0].as_py() or b""
        place = f"{self.path}, row {block.rows[index]}, column {self.names[column]}"
        raise DataError(f"{place}: {cell[:40].decode(errors='replace')!r} {problem}")


def open_sheet(path: Path, expected: Sequence[str], ragged: Ragged | None = None) -> Sheet:
    """Open CSV and its kin, gzipped or not, or Parquet. The header is the row with most expected names.

    A row with the wrong number of cells stops the reading, or is put in `ragged` if that is given.
    """
    is_parquet = starts_with(path, b"PAR1")
    with _reading(path):
        sheet = _parquet(path) if is_parquet else _delimited(path, expected, ragged)
    if len(sheet.names) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(sheet.names):,} columns, and the limit is {MAX_COLUMNS:,}")
    return sheet


def as_text(column: Column) -> Column:
    """Any column as text, with an empty string for a null and no blanks around a cell."""
    text = column if pa.types.is_string(column.type) else column.cast(pa.string())
    return pc.ascii_trim_whitespace(text).fill_null("")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, csv.Error) as error:
        cause = f"a row is longer than {MAX_LINE_BYTES >> 20} MiB" if _has_long_line(path) else error
        raise DataError(f"{path} is damaged, cut short or not a table: {cause}") from error


def _has_long_line(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError), _open_text(path) as stream:
        lines = io.BufferedReader(stream)
        while line := lines.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES:
                return True
    return False


def _open_text(path: Path) -> Any:
    return pa.input_stream(path, compression="gzip" if is_gzipped(path) else None)


def _parquet(path: Path) -> Sheet:
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    schema = file.schema_arrow
    # pandas stores its row index under such a name, and a nested column holds no single value.
    names = [f.name for f in schema if not f.name.startswith("__index_level_") and not f.type.num_fields]
    rows = max(_PARQUET_BLOCK_CELLS // max(len(names), 1), 1)
    batches = file.iter_batches(rows, columns=names, use_threads=False)
    return Sheet(path, tuple(name.strip() for name in names), _blocks(path, batches, 1, []))


def _delimited(path: Path, expected: Sequence[str], ragged: Ragged | None) -> Sheet:
    with _open_text(path) as stream:
        head = stream.read(MAX_LINE_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in head[:1000]:
        raise DataError(f"{path} is neither UTF-8 text nor Parquet: save it as CSV in UTF-8")
    if not head.strip():
        raise DataError(f"{path} is empty")
    separator, header, lines = _find_header(head, expected)
    body = [cells for cells, line in _rows(head, separator) if line > lines and any(map(str.strip, cells))]
    if body and not any(map(str.strip, body[0][len(header) :])):  # separators that trail every row
        header += [""] * (len(body[0]) - len(header))
    names = tuple(name.strip() or f"column {position + 1}" for position, name in enumerate(header))
    with_comma = (cell.strip() for cells in body for cell in cells if "," in cell)
    decimal_comma = any(map(_DECIMAL_COMMA.fullmatch, with_comma))
    skipped: list[int] = []
    batches = _text_batches(path, separator, lines, len(names), skipped, ragged) if body else iter(())
    return Sheet(path, names, _blocks(path, batches, lines + 1, skipped), decimal_comma)


def _rows(head: str, separator: str) -> Iterator[tuple[list[str], int]]:
    """The first rows that are not blank, each with the line on which it ends."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        yield from islice(((cells, reader.line_num) for cells in reader if cells), _HEAD_ROWS)
    except csv.Error:  # under the wrong separator, a whole line is one oversized cell
        return


def _find_header(head: str, expected: Sequence[str]) -> tuple[str, list[str], int]:
    """The separator, the header's cells and the number of lines up to its end."""
    keys = set(map(name_key, expected))
    candidates = [
        (separator, cells, line)
        for separator in _SEPARATORS
        for cells, line in islice(_rows(head, separator), 30)
    ]

    def fitness(candidate: tuple[str, list[str], int]) -> tuple[int, int, int]:
        _, cells, line = candidate
        named = set(map(name_key, cells)) - {""}
        return len(keys & named), sum(not name[0].isdigit() for name in named), -line

    return max(candidates, key=fitness, default=(",", [], 0))


def _text_batches(
    path: Path,
    separator: str,
    lines: int,
    width: int,
    skipped: list[int],
    ragged: Ragged | None,
) -> Iterator[Any]:
    """All cells as text. Blank rows of the wrong width are left out, and their numbers put in `skipped`."""
    fatal = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{separator}" \t\x1a'):
            problem = f"has {row.actual_columns} cells, and the header has {width}"
            if ragged is None:
                fatal.append(f"row {row.number} {problem}")
                return "error"
            ragged.append((row.number, f"it {problem}"))
        skipped.append(row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        yield from pyarrow.csv.open_csv(
            _open_text(path),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=MAX_LINE_BYTES, skip_rows=lines, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if fatal:
            raise DataError(f"{path}: {fatal[0]}") from error
        raise


def _blocks(path: Path, batches: Iterator[Any], first: int, skipped: list[int]) -> Iterator[Block]:
    with _reading(path):
        for batch in batches:
            rows = np.arange(first, first + batch.num_rows)
            first += batch.num_rows
            if first + len(skipped) > MAX_ROWS:
                raise DataError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit: split it")
            # Each row's number rises by the number of rows before it that were skipped.
            rows += np.searchsorted(np.array(skipped) - np.arange(len(skipped)), rows, side="right")
            empty = np.ones(len(rows), dtype=bool)
            for column in batch.columns:
                if empty.any():
                    empty &= pc.binary_length(as_text(column)).to_numpy() == 0
            if not empty.all():
                yield Block((batch.filter(~empty) if empty.any() else batch).columns, rows[~empty])


def numbers(
    column: Column, decimal_comma: bool, whole: bool
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The values, with NaN for what is missing or infinite, and which cells are not numbers."""
    values, bad = None, np.zeros(len(column), dtype=bool)
    if not decimal_comma:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            column[:16].cast(pa.float64(), safe=False)  # a cast that fails is slow, so try a few cells first
            values = _array(column.cast(pa.float64(), safe=False))
    if values is None:
        spellings = as_text(column).dictionary_encode()
        parsed, unparsable = _parse(spellings.dictionary, decimal_comma, whole)
        places = _array(spellings.indices)
        values, bad = parsed[places], unparsable[places]
    return np.where(np.isfinite(values), values, np.nan), bad


def texts(sheet: Sheet, block: Block, column: int) -> tuple[list[str], NDArray[np.int64]]:
    """A column's distinct texts, and each row's place among them."""
    encoded = as_text(block.columns[column]).dictionary_encode()
    places = _array(encoded.indices).astype(np.int64)
    distinct = [text.decode(errors="replace") for text in encoded.dictionary.cast(pa.binary()).to_pylist()]
    bad = np.array(["\ufffd" in text for text in distinct])
    if bad.any():
        sheet.refuse(block, column, bad[places], "is not UTF-8: save the table as CSV in UTF-8")
    return distinct, places


def _parse(text: Column, decimal_comma: bool, whole: bool) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    text = pc.replace_substring_regex(pc.ascii_lower(text), '^[" \u00a0]+|[" \u00a0]+$', "")
    text = pc.replace_substring_regex(text, "[ \u00a0\u202f'](\\d{3})\\b", r"\1")  # 1 048 576
    text = pc.replace_substring(text, "\u2212", "-")
    if decimal_comma:
        thousands = pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$")
        text = pc.if_else(thousands, pc.replace_substring(text, ".", ""), text)
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")  # no other point is valid
    else:
        thousands = pc.match_substring_regex(text, _GROUPED_WHOLE if whole else _GROUPED)
        text = pc.if_else(thousands, pc.replace_substring(text, ",", ""), text)
    values = np.full(len(text), np.nan)
    for pattern, kind in (
        (_DECIMAL, pa.float64()),
        (_HEXADECIMAL, pa.uint64()),
        ("^(true|false)$", pa.bool_()),
    ):
        matches = pc.match_substring_regex(text, pattern)
        values[_array(matches)] = _array(text.filter(matches).cast(kind))
    return values, np.isnan(values) & ~_array(pc.is_in(text, pa.array(MISSING)))


def _array(column: Column) -> NDArray[Any]:
    return np.asarray(column.to_numpy(zero_copy_only=False))
