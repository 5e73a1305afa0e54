"""A process that prints one sheet of a workbook as CSV. Its job comes on standard input, as JSON."""

import csv
import json
import os
import resource
import sys
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fedra.data.schema import name_key
from fedra.data.workbooks import OUT_OF_MEMORY
from fedra.errors import DataError

_HEAD_ROWS = 200
_LAST_ROW = 1 << 20
"""Excel's own limit."""


def main(path: str, expected: Sequence[str], max_bytes: int, max_memory: int) -> None:
    if sys.platform == "linux":  # no other system enforces it
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory, max_memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _convert(Path(path), expected, max_bytes)
    except DataError as error:
        sys.exit(str(error))
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        sys.exit(f"is damaged, cut short or not a workbook: {str(error)[:200]}")


def _convert(path: Path, expected: Sequence[str], max_bytes: int) -> None:
    too_large = DataError(f"unpacks to more than {max_bytes >> 20:,} MiB, which is the limit: save it as CSV")
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > max_bytes:
            raise too_large
    rows = _filled_rows(path, _table_sheet(_load(path, results=False), expected))
    head = list(islice(rows, _HEAD_ROWS))
    width = max(map(len, head), default=0)
    written = 0
    with open(1, "w", encoding="utf-8", errors="replace", newline="") as output:
        writer = csv.writer(output)
        for cells in chain(head, rows):
            # What stands to the right of all first rows is in no named column.
            written += writer.writerow((cells + [""] * width)[:width] if cells else ())
            if written > max_bytes:
                raise too_large


def _load(path: Path, results: bool) -> Any:
    """With `results`, a formula's cell has its last result in place of the formula."""
    import openpyxl

    book = openpyxl.load_workbook(path.open("rb"), read_only=True, data_only=results, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
    return book


def _table_sheet(book: Any, expected: Sequence[str]) -> Any:
    """The visible sheet that has the expected names in a row. Others may hold notes, but no second table."""
    keys = set(map(name_key, expected))
    matches = {}
    for sheet in book.worksheets:
        rows = [row for row in islice(sheet.values, _HEAD_ROWS) if any(cell is not None for cell in row)]
        if rows and sheet.sheet_state == "visible":
            names = ({name_key(cell) for cell in row if isinstance(cell, str)} for row in rows)
            matches[sheet] = max(len(keys & row) for row in names)
    if not matches:
        raise DataError("is empty")
    best = max(matches.values())
    tables = [sheet for sheet, count in matches.items() if count == best or count > 1]
    if len(tables) > 1:
        titles = ", ".join(sheet.title for sheet in tables[:12])
        raise DataError(f"has several sheets that may be the table ({titles}): save each as a file")
    return tables[0]


def _filled_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    """Each row as text, up to its last value."""
    results = None
    for number, row in enumerate(sheet.iter_rows(), start=1):
        if number > _LAST_ROW:
            raise DataError(f"has more than {_LAST_ROW:,} rows, which no workbook can have")
        values = [cell.value for cell in row]
        if results is None and any(cell.data_type == "f" for cell in row):
            results = _load(path, results=True)[sheet.title].iter_rows(min_row=number)
        if results is not None:
            values = [_result(cell, saved) for cell, saved in zip(row, next(results), strict=True)]
        while values and values[-1] is None:
            values.pop()
        yield [_text(value) for value in values]


def _result(cell: Any, saved: Any) -> object:
    """A formula that no spreadsheet has worked out yet stays, so that it is not taken for an empty cell."""
    return cell.value if saved.value is None and saved.data_type != "str" else saved.value


def _text(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text  # 1.2340 has no thousands


if __name__ == "__main__":
    main(**json.load(sys.stdin))
