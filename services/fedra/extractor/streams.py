"""Reading compressed files and tar archives as streams, so that a `.tar.gz` is never held whole."""

import bz2
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from fedra.data.formats import HEAD_BYTES, TAR, Format, formats_by_head
from fedra.extractor.members import (
    ONLY_MEMBER,
    Budget,
    ContainerError,
    DamageError,
    MemberBuffer,
    Members,
    buffered,
)
from fedra.zstandard import zstd

_BLOCK_BYTES = 1 << 18
_PACKED_BYTES = 1 << 14
_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    "gzip": gzip.open,
    "bzip2": lambda file: io.BufferedReader(_Streams(file, b"BZh", bz2.BZ2Decompressor)),
    "xz": lambda file: io.BufferedReader(_Streams(file, b"\xfd7zXZ\0", lzma.LZMADecompressor)),
    "LZMA": partial(lzma.open, format=lzma.FORMAT_ALONE),
    "Zstandard": zstd.open,
}
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError)


def read_compressed(file: BinaryIO, kind: Format, members: Members) -> None:
    """What comes before any damage is handed on too: a whole file may be followed by other data."""
    members.budget.spend(members=1)
    head = b""
    with suppress(DamageError), _unpacked(file, kind) as stream:
        while len(head) < HEAD_BYTES and (piece := stream.read1(HEAD_BYTES)):
            head += piece
    if formats_by_head(head) == [TAR]:
        with _unpacked(file, kind) as stream:
            read_tar(stream, TAR, members)
        return
    buffer = MemberBuffer(members.budget)
    try:
        with _unpacked(file, kind) as stream:
            while piece := stream.read1(_BLOCK_BYTES):
                buffer.write(piece)
    except DamageError:
        members.add_quietly(ONLY_MEMBER, buffer.take())
        raise
    members.add(ONLY_MEMBER, buffer.take())


@contextmanager
def _unpacked(file: BinaryIO, kind: Format) -> Iterator[Any]:
    file.seek(kind.start)
    with _reporting_damage(kind), _OPENERS[kind.variant](file) as stream:
        yield stream


class _Streams(io.RawIOBase):
    """Compressed streams in a row. Python's own readers end in silence at padding, or at a damaged stream."""

    def __init__(self, file: BinaryIO, magic: bytes, new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._magic = magic
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._next_piece(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Only forwards."""
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:
            raise OSError("it points backwards")
        while self._position < target and self._next_piece(min(target - self._position, _BLOCK_BYTES)):
            pass
        return self._position

    def _next_piece(self, most: int) -> bytes:
        piece = b""
        while not piece and (not self._decompressor.eof or self._begin_next_stream()):
            packed = b""
            if self._decompressor.needs_input and not (packed := self._file.read(_PACKED_BYTES)):
                raise EOFError("it is cut short")
            piece = self._decompressor.decompress(packed, most)
            if self._decompressor.eof:
                self._file.seek(-len(self._decompressor.unused_data), io.SEEK_CUR)
        self._position += len(piece)
        return piece

    def _begin_next_stream(self) -> bool:
        while block := self._file.read(_PACKED_BYTES):
            if rest := block.lstrip(b"\0"):
                start = self._file.seek(-len(rest), io.SEEK_CUR)
                follows = self._file.read(len(self._magic)) == self._magic
                self._file.seek(start)
                if follows:
                    self._decompressor = self._new_decompressor()
                return follows
        return False


def read_tar(file: BinaryIO, kind: Format, members: Members) -> None:
    """It reads on past an end mark or a bad header, as some unpackers do."""
    file.seek(kind.start)
    for name, content in _tar_members(file, members.budget):
        members.add(name, content)


def _tar_members(file: BinaryIO, budget: Budget) -> Iterator[tuple[str, bytes | ContainerError]]:
    stream: Any = _Metered(file, budget)
    claimed = None  # where a link or a device would have content, unless the next header stands there
    with (
        _reporting_damage(TAR),
        tarfile.open(fileobj=stream, mode="r:", ignore_zeros=True) as archive,
    ):
        for entry in archive:
            budget.spend(members=1)
            if entry.offset == claimed:
                claimed = None
            if entry.size and (entry.islnk() or entry.isdev()):
                claimed = claimed or entry.offset_data
            elif entry.size and not entry.issym() and (source := archive.extractfile(entry)):
                stream.is_metered = False  # the buffer counts it
                yield entry.name, buffered(source, budget)
                stream.is_metered = True
        if not archive.getmembers():
            raise tarfile.ReadError("it has no readable header")
        if claimed:
            raise tarfile.ReadError("a link or a device in it has content")


class _Metered:
    """A stream whose headers and padding count against the budget: there may be no end to them."""

    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        self.is_metered = True
        self.seek = file.seek
        self.tell = file.tell
        self._file = file
        self._budget = budget

    def read(self, size: int) -> bytes:
        if self.is_metered:
            self._budget.spend(size=size)
        return self._file.read(size)


@contextmanager
def _reporting_damage(kind: Format) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DamageError(kind.name, error) from error
