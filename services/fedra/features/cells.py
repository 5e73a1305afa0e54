"""A block's cells as numbers or as text, without a Python step per row."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedra.features.labels import MISSING
from fedra.features.sheets import Block, Column, Sheet, as_text

_DECIMAL = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_HEXADECIMAL = r"^0x[0-9a-f]{1,16}$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}((,\d{3}){2,}(\.\d+)?|,\d{3}\.\d+)$"
"""A number whose commas can only be thousands separators."""
_GROUPED_WHOLE = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.0+)?$"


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
        values, bad = (
            part[_array(spellings.indices)] for part in _parse(spellings.dictionary, decimal_comma, whole)
        )
    return np.where(np.isfinite(values), values, np.nan), bad


def texts(sheet: Sheet, block: Block, column: int) -> tuple[list[str], NDArray[np.int64]]:
    """A column's distinct texts, and each row's place among them."""
    encoded = as_text(block.columns[column]).dictionary_encode()
    places = _array(encoded.indices).astype(np.int64)
    distinct = [text.decode(errors="replace") for text in encoded.dictionary.cast(pa.binary()).to_pylist()]
    if (bad := np.array(["\ufffd" in text for text in distinct])).any():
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
