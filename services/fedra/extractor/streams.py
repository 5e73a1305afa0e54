"""Reading compressed files and tar archives as streams, so that a `.tar.gz` is never held whole."""

import bz2
import gzip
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
_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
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


def read_tar(file: BinaryIO, kind: Format, members: Members) -> None:
    """It reads on past an end mark or a bad header, as some unpackers do."""
    file.seek(kind.start)
    for name, content in _tar_members(file, members.budget):
        members.add(name, content)


def _tar_members(file: BinaryIO, budget: Budget) -> Iterator[tuple[str, bytes | ContainerError]]:
    stream: Any = _Metered(file, budget)
    with (
        _reporting_damage(TAR),
        tarfile.open(fileobj=stream, mode="r:", ignore_zeros=True) as archive,
    ):
        for entry in archive:
            budget.spend(members=1)
            if (
                entry.size
                and not entry.islnk()
                and not entry.issym()
                and (source := archive.extractfile(entry))
            ):
                stream.is_metered = False  # the buffer counts it
                yield entry.name, buffered(source, budget)
                stream.is_metered = True
        if not archive.getmembers():
            raise tarfile.ReadError("it has no readable header")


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
