"""What a pool and its workers say to each other. Replies are JSON: nothing from a worker is unpickled."""

import json
import os
import struct
from pathlib import Path
from typing import BinaryIO

from fedra.data.extraction import Extraction, Failure, FailureKind

OUT_OF_MEMORY = 3
"""The exit code of a worker that reached its memory limit."""

_HEADER = struct.Struct("<?Q")  # whether a path follows, or else content, and its length


def request(item: Path | bytes) -> tuple[bytes, bytes]:
    """A header and a body, apart so that large content is not copied."""
    body = os.fsencode(item.absolute()) if isinstance(item, Path) else item
    return _HEADER.pack(isinstance(item, Path), len(body)), body


def read_request(stream: BinaryIO) -> Path | bytes | None:
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    is_path, length = _HEADER.unpack(header)
    body = stream.read(length)
    return Path(os.fsdecode(body)) if is_path else body


def reply(extraction: Extraction) -> bytes:
    failure = extraction.failure
    failed = failure and (failure.kind.name, failure.reason, failure.detail)
    return json.dumps((extraction.sha256, extraction.fields, extraction.flags, failed)).encode() + b"\n"


def read_reply(stream: BinaryIO) -> Extraction:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError
    sha256, fields, flags, failed = json.loads(line)
    if failed:
        kind, reason, detail = failed
        return Extraction(sha256, failure=Failure(FailureKind[kind], reason, detail))
    return Extraction(sha256, fields, tuple(flags))
