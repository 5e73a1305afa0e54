"""A PE file's lists: its DLLs, its imported functions and its sections.

Rows hold numbers only, so lists are dictionary-encoded: a row has a list's key, and `Listings` the list.
The key follows from the content. Rows therefore compare, move and go missing as they do for any other field.
"""

import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from fedra.data.schema import LIST_FIELDS, SECTIONS, name_key
from fedra.errors import DataError

Listings = Mapping[int, bytes]
"""Packed lists by their keys."""

NO_LISTINGS: Listings = MappingProxyType({})

SECTION_KEYS = ("Name", "SizeOfRawData", "Misc_VirtualSize", "Characteristics", "entropy")
"""What is known of a section. Any of them may be absent."""

_SECTION_SPELLINGS = {key.casefold().replace("_", ""): key for key in SECTION_KEYS}
_MAX_ENTROPY = 8

_KEY_BYTES = 6
"""A 64-bit float holds such a number exactly."""


def pack(field: str, items: Iterable[Any]) -> bytes:
    """A list as compact JSON. Names are a set, and only sections keep their order."""
    if field == SECTIONS:
        listed = [{key: one[key] for key in SECTION_KEYS if one.get(key) is not None} for one in items]
    else:
        listed = sorted(set(items))
    return json.dumps(listed, separators=(",", ":")).encode()


def pack_written(field: str, written: object) -> bytes:
    """As `pack`, for a list from a user's record, which may be of any type."""
    item_type, items_are = (dict, "objects") if field == SECTIONS else (str, "names")
    if not isinstance(written, list) or not set(map(type, written)) <= {item_type}:
        raise DataError(f"its {LIST_FIELDS[field]} must be a list of {items_are}, or null")
    return pack(field, map(_checked_section, written) if field == SECTIONS else written)


def is_missing(written: object) -> bool:
    """Python's own JSON writer gives NaN where others give null."""
    return written is None or (isinstance(written, float) and math.isnan(written))


def _checked_section(written: dict[str, Any]) -> dict[str, Any]:
    section = {}
    for spelling, value in written.items():
        key = _section_key(spelling)
        if key and not is_missing(value):
            section[key] = _section_value(key, value)
    return section


@lru_cache(maxsize=64)
def _section_key(spelling: str) -> str | None:
    return _SECTION_SPELLINGS.get(name_key(spelling).replace(" ", ""))


def _section_value(key: str, value: Any) -> str | float:
    if key == "Name":
        if not isinstance(value, str):
            raise DataError("a section's Name must be text")
        return value
    is_number = type(value) in (int, float)
    if key == "entropy":
        if not is_number or not 0 <= value <= _MAX_ENTROPY:
            raise DataError(f"a section's entropy must be a number from 0 to {_MAX_ENTROPY}")
        return float(value)
    if not is_number or not 0 <= value < 2**32 or value != int(value):
        raise DataError(f"a section's {key} must be a whole number of 32 bits, and not negative")
    return int(value)


def unpack(packed: bytes) -> list[Any]:
    items: list[Any] = json.loads(packed)
    return items


def key_of(packed: bytes) -> int:
    return int.from_bytes(hashlib.sha256(packed).digest()[:_KEY_BYTES])


def enter(listings: dict[int, bytes], packed: bytes) -> int:
    """Add a packed list, and return its key. One that was made to share a key gets the next that is free."""
    key = key_of(packed)
    while listings.setdefault(key, packed) != packed:
        key += 1
    return key


def compress_listings(listings: Listings) -> bytes:
    """Lists as they are stored: one to a line, after its key."""
    return zlib.compress(b"\n".join(b"%d %b" % entry for entry in sorted(listings.items())))


def expand_listings(content: bytes) -> dict[int, bytes]:
    entries = (line.partition(b" ") for line in zlib.decompress(content).splitlines())
    return {int(key): packed for key, _, packed in entries}
