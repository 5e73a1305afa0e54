"""How fields are laid out in a stored record: 64-bit floats, followed by the lists if there are any.

Lists are stored with their samples, so that forgetting a sample leaves nothing of it behind.
"""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedra.data.listings import compress_listings, expand_listings
from fedra.data.records import unpack_values
from fedra.data.samples import Samples

_FLOAT_BYTES = 8


def join_lists(values: bytes, lists: Mapping[str, bytes]) -> bytes:
    """One file's payload. Each list is a line that starts with its field."""
    lines = [name.encode() + b" " + packed for name, packed in sorted(lists.items())]
    return values + zlib.compress(b"\n".join(lines)) if lines else values


def split_lists(payload: bytes, numbers: int) -> tuple[bytes, dict[str, bytes]]:
    """The reverse of `join_lists`, for a file with this many numbers."""
    end = _FLOAT_BYTES * numbers
    lines = zlib.decompress(payload[end:]).split(b"\n") if len(payload) > end else []
    named = (line.partition(b" ") for line in lines)
    return payload[:end], {name.decode(): packed for name, _, packed in named}


def join_listings(rows: Samples) -> bytes:
    """The payload of many rows."""
    listings = rows.used_listings()
    return rows.values.tobytes() + (compress_listings(listings) if listings else b"")


def split_listings(payload: bytes, fields: Sequence[str], labels: NDArray[np.str_]) -> Samples:
    """The reverse of `join_listings`, for the rows with these labels."""
    end = _FLOAT_BYTES * len(fields) * len(labels)
    listings = expand_listings(payload[end:]) if len(payload) > end else {}
    return Samples(tuple(fields), unpack_values(payload[:end], fields), labels, listings)
