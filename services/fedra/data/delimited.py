"""CSV and its kin: finding the header, and splitting text into cells. Arrow splits header and body alike."""

import csv
import io
import re
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from fedra.data.schema import name_key
from fedra.data.text_files import open_text
from fedra.data.workbooks import ZIP_MAGIC, is_workbook, open_workbook
from fedra.errors import DataError

MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 2 << 20

Ragged = deque[tuple[int, str]]
"""The numbers of rows that have the wrong number of cells, each with a description."""

REMARK = re.compile(r"\s*(#|```|~~~)")
"""How a comment or a Markdown fence starts."""

_SEPARATORS = ",;\t|"
_HEADER_ROWS = 30


class _Row(NamedTuple):
    """One of the first rows under some separator, and where it is in the text."""

    separator: str
    cells: list[str]
    number: int
    """As a spreadsheet shows it."""
    start: int
    end: int


def check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


class Delimited:
    """A table in text, or a workbook's sheet. Its `batches` can be read once."""

    def __init__(self, path: Path, expected: Sequence[str], ragged: Ragged | None) -> None:
        self._pieces = _pieces(path, expected)
        head = next(self._pieces, "")
        _refuse_non_text(path, head)
        keys = set(map(name_key, expected))
        header = _find_header(head, keys)
        self.separator = header.separator
        self.first_row = header.number + 1
        self._body = head[header.end :]
        splitter = _Splitter(path, self.separator, len(header.cells), header.number, None)
        cells = next(splitter.batches([head[header.start : header.end]]), ())
        self.names = self._names([column[0].as_py().strip() for column in cells] or [""], keys)
        self._splitter = _Splitter(path, self.separator, len(self.names), self.first_row, ragged)
        self.skipped = self._splitter.skipped

    def batches(self) -> Iterator[Any]:
        """All cells below the header, as text."""
        return self._splitter.batches(chain([self._body], self._pieces))

    def _names(self, cells: list[str], keys: set[str]) -> tuple[str, ...]:
        uncommented = cells[0].lstrip("# ")  # MalwareBazaar and NumPy write the header as a comment
        if uncommented.startswith('"') or name_key(uncommented) in keys:
            cells[0] = uncommented.strip('"')
        rows = (row.cells for row in _rows(self._body, self.separator))
        first = next((row for row in rows if any(map(str.strip, row))), [])
        if not any(map(str.strip, first[len(cells) :])):  # separators that trail every row
            cells += [""] * (len(first) - len(cells))
        return tuple(name or f"column {position + 1}" for position, name in enumerate(cells))


class _Splitter:
    """Has Arrow split text into rows of one width, a piece at a time.

    Arrow could read a stream, but would do so in a thread of its own, which aborts Python at its exit.
    """

    def __init__(self, path: Path, separator: str, width: int, first_row: int, ragged: Ragged | None) -> None:
        check_width(path, width)
        self.skipped: list[int] = []
        """The numbers of the rows that are in no batch."""
        self._path = path
        self._separator = separator
        self._names = [str(position) for position in range(width)]
        self._next_row = first_row
        self._ragged = ragged
        self._fault = ""
        self._blanks_before_quote = re.compile(rf'(?:(?<=[{separator}\r\n])|\A) +(?=")')
        self._end = f'{secrets.token_hex(8)}"{separator * width}'
        """It follows each piece, closes any open quote, and makes a row that is too wide."""
        self._unfinished = ""
        """The start of a row whose quoted cell goes on in the next piece."""

    def batches(self, pieces: Iterable[str]) -> Iterator[Any]:
        for piece in filter(None, pieces):
            if '"' in piece and ' "' in piece:  # the first search is the quicker
                piece = self._blanks_before_quote.sub("", piece)  # to Arrow, such a quote would be text
            line_end = "" if piece.endswith(("\n", "\r")) else "\n"
            yield from self._split("".join([self._unfinished, piece, line_end, self._end]).encode())
            if len(self._unfinished) > MAX_LINE_BYTES:
                break
        if self._unfinished:
            raise DataError(
                f"{self._path}: row {self._next_row} has a quote that is never closed, "
                f"or is longer than {MAX_LINE_BYTES >> 20} MiB"
            )

    def _split(self, content: bytes) -> list[Any]:
        names = self._names
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._on_ragged,
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            raise DataError(f"{self._path}: {self._fault or error}") from error
        return list(table.to_batches())

    def _on_ragged(self, row: Any) -> str:
        """Blank rows and comments are left out. Any other row of the wrong width is a fault."""
        number = self._next_row + row.number - 1
        if row.text.endswith(self._end):
            self._unfinished = row.text.removesuffix(self._end)
            self._next_row = number
            return "skip"
        is_comment = row.text.startswith("# ") or (row.actual_columns == 1 and REMARK.match(row.text))
        if row.text.strip(f'{self._separator}" \t\x1a') and not is_comment:
            problem = f"has {row.actual_columns} cells, and the header has {row.expected_columns}"
            if self._ragged is None:
                self._fault = f"row {number} {problem}"
                return "error"
            self._ragged.append((number, f"it {problem}"))
        self.skipped.append(number)
        return "skip"


def _pieces(path: Path, expected: Sequence[str]) -> Iterator[str]:
    """A file's text, in pieces that end with a line."""
    with open_workbook(path, expected) if is_workbook(path) else open_text(path) as text:
        while piece := text.read(MAX_LINE_BYTES):
            if len(piece) < MAX_LINE_BYTES:
                break
            rest_of_line = text.readline(MAX_LINE_BYTES)
            if len(rest_of_line) == MAX_LINE_BYTES and "\0" not in piece:
                raise DataError(f"{path}: a row is longer than {MAX_LINE_BYTES >> 20} MiB")
            yield piece + rest_of_line
    if piece:  # only now is it known that the text did not end by a failure
        yield piece


def _refuse_non_text(path: Path, head: str) -> None:
    if head.startswith(ZIP_MAGIC.decode()):
        raise DataError(f"{path} is a zip, and no whole xlsx workbook: unpack it, or save the table as CSV")
    if "\0" in head[:1000]:
        raise DataError(f"{path} has NUL bytes, and is not text, xlsx or Parquet: save it as CSV in UTF-8")
    if not head.strip():
        raise DataError(f"{path} is empty")


def _rows(text: str, separator: str) -> Iterator[_Row]:
    """The rows that are not blank, each with its place."""
    lines = io.StringIO(text, newline="")
    start = 0
    try:
        for row, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1):
            if cells:
                yield _Row(separator, cells, row, start, lines.tell())
            start = lines.tell()
    except csv.Error:  # under the wrong separator, a whole line is one oversized cell
        return


def _find_header(head: str, keys: set[str]) -> _Row:
    """Among the first rows under each separator, the one with most expected names."""
    candidates = [row for separator in _SEPARATORS for row in islice(_rows(head, separator), _HEADER_ROWS)]

    def fitness(candidate: _Row) -> tuple[int, int, int]:
        named = {name_key(cell.lstrip("# ").strip('"')) for cell in candidate.cells} - {""}
        return len(keys & named), sum(not name[0].isdigit() for name in named), -candidate.number

    return max(candidates, key=fitness, default=_Row(",", [""], 0, 0, 0))
