"""Reading archives, disk images and compound files, with 7-Zip's library."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from fedra.data.formats import ZIP, Format
from fedra.extractor.members import ONLY_MEMBER, ContainerError, DamageError, MemberBuffer, Members, buffered
from fedra.extractor.sevenzip import Archive, Property, Result

Add = Callable[[int, bytes | ContainerError], None]
"""Takes an item's index, with its content or why it has none."""

_ZIP_MEMBER = b"PK\3\4"
_ZIP_HEADER = struct.Struct("<26x2H")  # it ends with the lengths of the name and of the extra field
_READ_ON_AFTER_DAMAGE = ("Ar", "Cpio")
"""7-Zip takes a bad header for the end of these, and bsdtar may still unpack what follows."""
_BLOCK_BYTES = 1 << 20
_ATTACHMENT_DATA, _ATTACHMENT_NAME = "__substg1.0_37010102", "__substg1.0_3707001F"
"""The streams of an Outlook message's PidTagAttachDataBinary and PidTagAttachLongFilename."""
_PACKAGE = re.compile(rb".{6}([^\0]*)\0[^\0]*\0.{8}[^\0]*\0(.{4})", re.DOTALL)
"""The start of a file that is embedded in a document: its label, two paths, and its size."""


def read(file: BinaryIO, kind: Format, members: Members) -> None:
    with _opened(file, kind, members) as archive:
        _read_files(archive, members)
        if kind.variant in _READ_ON_AFTER_DAMAGE and kind.is_certain:
            file.seek(archive.get(Property.PHYSICAL_SIZE))
            members.add_quietly("", buffered(file, members.budget))


def read_zip(file: BinaryIO, kind: Format, members: Members) -> None:
    """All zips in a file, one after another. Unpackers that stream also find what no directory lists."""
    size = file.seek(0, os.SEEK_END)
    start: int | None = kind.start
    while start is not None:
        with _opened(file, kind._replace(start=start), members) as archive:
            _read_files(archive, members)
            start += archive.get(Property.OFFSET) or 0
            end = start + archive.get(Property.PHYSICAL_SIZE)
            for gap in _gaps_in_zip(file, archive, start, end):
                _read_unlisted(file, kind, members, *gap)
        start = _find(file, _ZIP_MEMBER, max(end, start + 1), size)


def _gaps_in_zip(file: BinaryIO, archive: Archive, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The stretches that belong to none of the members in the directory."""
    offsets = sorted((start + archive.get(Property.OFFSET, index), index) for index in range(len(archive)))
    size = file.seek(0, os.SEEK_END)
    position = max(start, 0)
    for offset, index in offsets:
        yield position, offset
        file.seek(min(max(offset, 0), size))
        header = file.read(_ZIP_HEADER.size).ljust(_ZIP_HEADER.size, b"\0")
        position = offset + len(header) + sum(_ZIP_HEADER.unpack(header))
        if not archive.get(Property.IS_FOLDER, index):
            position += archive.get(Property.PACKED_SIZE, index)
        elif archive.get(Property.SIZE, index):
            raise DamageError(ZIP.name, "one of its folders has content")
    yield position, end


def _read_unlisted(file: BinaryIO, kind: Format, members: Members, start: int, end: int) -> None:
    """Members between the listed ones. A tool that replaces a member in place leaves the old one there."""
    while (found := _find(file, _ZIP_MEMBER, start, end)) is not None:
        members.budget.spend(members=1)
        with closing(Archive(file, kind.variant, found, end)) as archive:
            start = found + 1
            if archive.open():  # the signature alone may be chance, or part of a program that unpacks zips
                members.budget.spend(members=len(archive))
                _read_files(archive, members)
                start = max(start, found + archive.get(Property.PHYSICAL_SIZE))


def _find(file: BinaryIO, wanted: bytes, start: int, end: int) -> int | None:
    end = min(end, file.seek(0, os.SEEK_END))
    for position in range(max(start, 0), end, _BLOCK_BYTES):
        file.seek(position)
        found = file.read(min(_BLOCK_BYTES, end - position) + len(wanted) - 1).find(wanted)
        if found >= 0:
            return position + found
    return None


def read_compound(file: BinaryIO, kind: Format, members: Members) -> None:
    """An MSI package, an Outlook message or an older Office document. Most of its streams are no files."""
    with _opened(file, kind, members) as archive:
        paths = {index: archive.get(Property.PATH, index) for index in _files(archive)}
        names: dict[str, str] = {}

        def add_name(index: int, content: bytes | ContainerError) -> None:
            if isinstance(content, bytes):
                data = paths[index].removesuffix(_ATTACHMENT_NAME) + _ATTACHMENT_DATA
                names[data] = content.decode("utf-16-le", errors="replace").rstrip("\0")

        def add(index: int, content: bytes | ContainerError) -> None:
            name = names.get(paths[index]) or paths[index]
            if name.endswith("Ole10Native") and isinstance(content, bytes):
                name, content = _packaged_file(name, content)
            is_encrypted = name == "EncryptedPackage"  # all of a current Office document under a password
            members.add_quietly(name, ContainerError("encrypted") if is_encrypted else content)

        _extract(archive, members, [i for i in paths if paths[i].endswith(_ATTACHMENT_NAME)], add_name)
        _extract(archive, members, list(paths), add)


def _packaged_file(name: str, stream: bytes) -> tuple[str, bytes]:
    """The file in an OLE object's native data. What is no package has only its length before it."""
    if package := _PACKAGE.match(stream):
        size = int.from_bytes(package[2], "little")
        if 0 < size <= len(stream) - package.end() and stream.startswith(b"\2\0", 4):
            return package[1].decode(errors="replace") or name, stream[package.end() :][:size]
    return name, stream[4:]


@contextmanager
def _opened(file: BinaryIO, kind: Format, members: Members) -> Iterator[Archive]:
    """Damage that leaves some members readable is raised after those have been read."""
    with closing(Archive(file, kind.variant, kind.start)) as archive:
        _open(archive, kind, members)
        members.budget.spend(members=len(archive))
        yield archive
        if archive.get(Property.ERROR_FLAGS) or archive.get(Property.ERROR):
            raise DamageError(kind.name, archive.get(Property.ERROR) or "")


def _open(archive: Archive, kind: Format, members: Members) -> None:
    for password in members.passwords or [""]:
        archive.password = password
        if archive.open():
            return
        if not archive.asked_for_password:
            raise DamageError(kind.name)
    raise members.encrypted


def _files(archive: Archive) -> list[int]:
    return [index for index in range(len(archive)) if not archive.get(Property.IS_FOLDER, index)]


def _read_files(archive: Archive, members: Members) -> None:
    def add(index: int, content: bytes | ContainerError) -> None:
        members.add(archive.get(Property.PATH, index) or ONLY_MEMBER, content)

    _extract(archive, members, _files(archive), add)


def _extract(archive: Archive, members: Members, indices: list[int], add: Add) -> None:
    """Each of these items gets its content or an error. Encrypted ones are tried with each password."""
    output = _Output(archive, members, add)
    for index in indices:
        if (archive.get(Property.SIZE, index) or 0) > members.budget.bytes_left:
            add(index, ContainerError(members.budget.too_much))
        else:
            output.waiting.add(index)
    for password in members.passwords or [""]:
        if output.waiting:
            archive.password = password
            archive.extract(sorted(output.waiting), output)
    for index in sorted(output.waiting):
        is_encrypted = archive.get(Property.IS_ENCRYPTED, index)
        add(index, members.encrypted if is_encrypted else DamageError("member"))


class _Output:
    """Gathers each item that the library unpacks, and hands it on."""

    def __init__(self, archive: Archive, members: Members, add: Add) -> None:
        self.waiting: set[int] = set()
        self._archive = archive
        self._members = members
        self._add = add
        self._buffer = MemberBuffer(members.budget)

    def begin(self, index: int) -> None:
        self._buffer = MemberBuffer(self._members.budget)

    def write(self, piece: bytes) -> None:
        self._buffer.write(piece)

    def end(self, index: int, result: Result) -> None:
        content = self._buffer.take()
        if result is Result.UNSUPPORTED_METHOD:
            content = DamageError("member", "its method of compression or encryption is unknown")
        elif result is not Result.OK:
            if self._archive.get(Property.IS_ENCRYPTED, index):  # a wrong password may show as damage
                return
            content = DamageError("member", result.name.lower().replace("_", " "))
        if index in self.waiting:
            self.waiting.remove(index)
            self._add(index, content)
