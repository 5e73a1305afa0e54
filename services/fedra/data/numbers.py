"""A table's cells as numbers, under whichever marks the table has for decimals and thousands."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedra.data.labels import MISSING
from fedra.data.sheets import Column, as_array, as_text

Mask = NDArray[np.bool_]

_FIRST_CELLS = 2000
_DECIMAL = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_HEXADECIMAL = r"^0x[0-9a-f]{1,16}$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number whose mark may be for decimals or for thousands."""
_OTHER_MARK = {".": ",", ",": "."}


def _grouped(mark: str) -> str:
    """A number with thousands, where `mark` is for decimals."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}]\d{{3}})+([{mark}]\d+)?$"


def _fraction(mark: str) -> str:
    return rf"^[-+]?\d*[{mark}]\d+(e[-+]?\d+)?$"


class NumberReader:
    """Reads the numbers of one table. The first cells that can be read only one way settle its marks."""

    def __init__(self, whole: bool, points_in_doubt: bool) -> None:
        """`whole` is for PE fields. With `points_in_doubt`, 1.234 is refused until the marks are settled."""
        self._whole = whole
        self._points_in_doubt = points_in_doubt
        self._decimal_mark: str | None = None
        self._has_marks = False

    def look_at(self, columns: Sequence[Column]) -> None:
        """Learn from a block's columns of numbers, before they are read."""
        if self._decimal_mark is None:
            marked = [column for column in columns if _may_have_marks(column)]
            self._has_marks = bool(marked)
            if marked:
                first_rows = [column[: 1 + _FIRST_CELLS // len(marked)] for column in marked]
                self._decimal_mark = _decimal_mark(first_rows) or _decimal_mark(marked)

    def read(self, column: Column) -> tuple[NDArray[Any], Mask]:
        """The values, with NaN for what is missing, and which cells are not numbers."""
        if self._decimal_mark != "," or not pa.types.is_string(column.type):
            is_plain = self._whole and not self._has_marks and pa.types.is_string(column.type)
            kind = pa.uint64() if is_plain else pa.float64()  # whole numbers are parsed more quickly
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                column[:16].cast(kind, safe=False)  # a cast that fails is slow, so try a few cells first
                return as_array(column.cast(kind, safe=False)), np.zeros(len(column), dtype=bool)
        spellings = as_text(column).dictionary_encode()
        values, bad = _parse(spellings.dictionary, self._decimal_mark or ".")
        places = as_array(spellings.indices)
        return values[places], bad[places]

    def in_doubt(self, column: Column) -> Mask | None:
        """The cells such as 1,234 that nothing in the table has settled. In a PE field that is thousands."""
        if self._decimal_mark or not self._has_marks or not _may_have_marks(column):
            return None
        text = _bare(as_text(column))
        has_comma = _matches(text, ",")
        return _matches(text, _EITHER) & np.where(has_comma, not self._whole, self._points_in_doubt)


def _may_have_marks(column: Column) -> bool:
    """A search of the bytes behind a column of text, which is far quicker than one of each cell."""
    if not pa.types.is_string(column.type):
        return False
    content = bytes(column.buffers()[2] or b"")
    return b"." in content or b"," in content


def _decimal_mark(columns: Sequence[Column]) -> str | None:
    """The mark that most cells show to be the decimal one, if any cell does."""
    text = _bare(as_text(pa.concat_arrays(columns)).unique())
    telling = ~_matches(text, _EITHER)
    votes = {
        mark: int((_matches(text, f"{_fraction(mark)}|{_grouped(mark)}") & telling).sum()) for mark in ".,"
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _bare(text: Column) -> Column:
    text = pc.replace_substring_regex(pc.ascii_lower(text), '^[" \u00a0]+|[" \u00a0]+$', "")
    text = pc.replace_substring_regex(text, "[ \u00a0\u202f'\u2019](\\d{3})\\b", r"\1")  # 1 048 576
    return pc.replace_substring(text, "\u2212", "-")


def _parse(text: Column, decimal_mark: str) -> tuple[NDArray[np.float64], Mask]:
    text = _bare(text)
    has_thousands = pc.match_substring_regex(text, _grouped(decimal_mark))
    text = pc.if_else(has_thousands, pc.replace_substring(text, _OTHER_MARK[decimal_mark], ""), text)
    if decimal_mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")  # no other point is valid
    values = np.full(len(text), np.nan)
    kinds: dict[str, Any] = {_DECIMAL: pa.float64(), _HEXADECIMAL: pa.uint64(), "^(true|false)$": pa.bool_()}
    for pattern, kind in kinds.items():
        matches = _matches(text, pattern)
        values[matches] = as_array(text.filter(matches).cast(kind))
    return values, np.isnan(values) & ~as_array(pc.is_in(text, pa.array(MISSING)))


def _matches(text: Column, pattern: str) -> Mask:
    return as_array(pc.match_substring_regex(text, pattern))
