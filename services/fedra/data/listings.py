"""A PE file's lists: its DLLs, its imported functions and its sections.

Rows hold numbers only, so lists are dictionary-encoded: a row has a list's key, and `Listings` the list.
The key follows from the content. Rows therefore compare, move and go missing as they do for any other field.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from fedra.data.schema import SECTIONS

Listings = Mapping[int, bytes]
"""Packed lists by their keys."""

NO_LISTINGS: Listings = MappingProxyType({})

SECTION_KEYS = ("Name", "SizeOfRawData", "Misc_VirtualSize", "Characteristics", "entropy")
"""What is known of a section. Any of them may be absent."""

_KEY_BYTES = 6
"""A 64-bit float holds such a number exactly."""


def pack(field: str, items: Iterable[Any]) -> bytes:
    """A list as compact JSON. Names are a set, and only sections keep their order."""
    if field == SECTIONS:
        listed = [{key: one[key] for key in SECTION_KEYS if one.get(key) is not None} for one in items]
    else:
        listed = sorted(set(items))
    return json.dumps(listed, separators=(",", ":")).encode()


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
