"""Models, weights and files in chunks, each with a cap and a digest."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, Generic, Protocol, TypeVar

from fedra.errors import LimitError, RefusedError
from fedra.v1.common_pb2 import Chunk

CHUNK_BYTES = 1 << 20
_LEAST_CHUNK_BYTES = 1 << 14
"""Only a blob's last chunk may be smaller: a stream of crumbs is not waited for."""


class _HasChunk(Protocol):
    @property
    def chunk(self) -> Chunk: ...


Message = TypeVar("Message", bound=_HasChunk)


class Blob:
    """Content that is hashed once, however often it is sent."""

    def __init__(self, content: bytes, with_digest: bool = True) -> None:
        self.content = content
        self.sha256 = hashlib.sha256(content).digest() if with_digest else b""

    def chunks(self) -> Iterator[dict[str, Any]]:
        yield {"data": self.content[:CHUNK_BYTES], "size": len(self.content), "sha256": self.sha256}
        for start in range(CHUNK_BYTES, len(self.content), CHUNK_BYTES):
            yield {"data": self.content[start : start + CHUNK_BYTES]}


class FileBlob:
    """A file's content, which is sent without being held in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def chunks(self) -> Iterator[dict[str, Any]]:
        sha256 = hashlib.file_digest(self._file, "sha256").digest()  # type: ignore[call-overload]
        size = self._file.tell()
        self._file.seek(0)
        yield {"data": self._file.read(CHUNK_BYTES), "size": size, "sha256": sha256}
        for data in iter(partial(self._file.read, CHUNK_BYTES), b""):
            yield {"data": data}


def stream(
    message: Callable[..., Message], blobs: Iterable[bytes | Blob | FileBlob], **head: Any
) -> Iterator[Message]:
    """The messages of a call. The first has the fields of `head`."""
    wrapped = (Blob(blob) if isinstance(blob, bytes) else blob for blob in blobs)
    chunks = (chunk for blob in wrapped for chunk in blob.chunks())
    yield message(chunk=next(chunks, None), **head)
    for chunk in chunks:
        yield message(chunk=chunk)


class Reader(Generic[Message]):
    """Takes apart what `stream` made."""

    def __init__(self, messages: Iterator[Message], with_digests: bool = True) -> None:
        """Files on their way to the parser go without: TLS guards them, and the parser hashes them."""
        self._with_digests = with_digests
        self._messages = messages
        self.head = self._next()
        self._pending: Message | None = self.head

    def pieces(self, limit: int) -> Iterator[bytes]:
        """The next blob, a chunk at a time. One that is too large is refused before it is received."""
        return self._pieces(self._start(limit))

    def blob(self, limit: int) -> bytes:
        """The next blob, whole."""
        content = io.BytesIO()
        content.writelines(self.pieces(limit))
        return content.getvalue()

    def last_blob(self, limit: int) -> bytes:
        """The next blob, with which the stream must end."""
        content = self.blob(limit)
        self.finish()
        return content

    def buffer(self, limit: int) -> memoryview:
        """The next blob in NumPy's memory, which for large weights is several times quicker to come by."""
        import numpy as np  # the extractor takes only files, and does without it

        first = self._start(limit)
        filled = 0
        content = np.empty(first.size, np.uint8).data
        for piece in self._pieces(first):
            content[filled : filled + len(piece)] = piece
            filled += len(piece)
        return content

    def finish(self) -> None:
        """Wait for the end of the stream, so that the sender sees its call succeed."""
        if next(self._messages, None) is not None:
            raise RefusedError("the stream has more than it announced")

    def _start(self, limit: int) -> Chunk:
        first = (self._pending or self._next()).chunk
        self._pending = None
        if first.size > limit:
            raise LimitError(f"{first.size:,} bytes are over the limit of {limit:,}")
        return first

    def _pieces(self, first: Chunk) -> Iterator[bytes]:
        digest = hashlib.sha256()
        piece = first.data
        missing = first.size
        while len(piece) <= missing:
            if self._with_digests:
                digest.update(piece)
            yield piece
            missing -= len(piece)
            if not missing or len(piece) < _LEAST_CHUNK_BYTES:
                break
            piece = self._next().chunk.data
        if missing or (self._with_digests and digest.digest() != first.sha256):
            raise RefusedError("the content does not match its announced size and digest")

    def _next(self) -> Message:
        if (message := next(self._messages, None)) is None:
            raise RefusedError("the stream ended early")
        return message
