"""What a pool and its workers say to each other. Replies are lines of JSON: nothing is unpickled."""

import json
import os
import struct
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fedra.data.extraction import Extraction, Failure, FailureKind, Unpacking
from fedra.data.schema import PE_FIELDS

OUT_OF_MEMORY = 3
"""The exit code of a worker that reached its memory limit."""
END = b".\n"
"""The last line about a file."""
WORK = b"+"
"""Starts a line with a number of bytes that were unpacked, for which the worker gets more time."""

_BETWEEN_PARTS = b"\t"
"""Packed lists follow a reply as they are. JSON escapes any tab within them."""
_HEADER = struct.Struct("<?QI")  # whether a path follows, or else content; its length; that of the options


class Request(NamedTuple):
    """The start of a request. The path or the content follows it."""

    is_path: bool
    length: int
    unpacking: Unpacking

    def read_item(self, stream: BinaryIO) -> Path | bytes:
        body = stream.read(self.length)
        return Path(os.fsdecode(body)) if self.is_path else body


def request(item: Path | bytes, unpacking: Unpacking) -> tuple[bytes, bytes]:
    """A start and a body, apart so that large content is not copied."""
    body = os.fsencode(item.absolute()) if isinstance(item, Path) else item
    options = _dump_options(unpacking)
    return _HEADER.pack(isinstance(item, Path), len(body), len(options)) + options, body


def read_request(stream: BinaryIO) -> Request | None:
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    is_path, length, options_length = _HEADER.unpack(header)
    passwords, *flags = json.loads(stream.read(options_length))
    return Request(is_path, length, Unpacking(tuple(passwords), *flags))


@lru_cache(maxsize=1)
def _dump_options(unpacking: Unpacking) -> bytes:
    return json.dumps(astuple(unpacking)).encode()


def dump(found: Extraction) -> bytes:
    failure = found.failure
    failed = failure and (failure.kind.name, failure.reason, failure.detail)
    # The usual fields go without their names, which would take most of the time.
    fields = list(found.fields.values()) if tuple(found.fields) == PE_FIELDS else found.fields
    head = json.dumps((found.sha256, fields, found.flags, failed, found.members, list(found.lists)))
    return _BETWEEN_PARTS.join((head.encode(), *found.lists.values())) + b"\n"


def load(line: bytes) -> Extraction:
    head, *packed = line.removesuffix(b"\n").split(_BETWEEN_PARTS)
    sha256, fields, flags, failed, members, listed = json.loads(head)
    if isinstance(fields, list):
        fields = dict(zip(PE_FIELDS, fields, strict=True))
    failure = None
    if failed:
        kind, reason, detail = failed
        failure = Failure(FailureKind[kind], reason, detail)
    lists = dict(zip(listed, packed, strict=True))
    return Extraction(sha256, fields, tuple(flags), failure, tuple(members), lists)
