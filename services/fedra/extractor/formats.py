"""Container formats: telling them by their content, and the limits within which they are opened."""

import os
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

from fedra.data.extraction import PE_MAGIC, Failure
from fedra.errors import DataError

ZIP = "zip"
MAIL = "mail"

HEAD_BYTES = 0x8006
"""Enough for each of the signatures below."""

_SELF_EXTRACTING = (
    (0, b"7z\xbc\xaf\x27\x1c", "7z archive"),
    (0, b"Rar!\x1a\7", "RAR archive"),
    (0, b"MSCF\0\0\0\0", "CAB archive"),
)
_SIGNATURES = (
    (0, (b"PK\3\4", b"PK\7\x08"), ZIP),
    *_SELF_EXTRACTING,
    (0, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "MSI, Office or Outlook compound file"),
    (0, b"\x1f\x8b\x08", "gzip archive"),
    (4, b"1AY&SY", "bzip2 archive"),
    (0, b"\xfd7zXZ\0", "xz archive"),
    (0, b"\x28\xb5\x2f\xfd", "Zstandard archive"),
    (0, b"LZIP\1", "lzip archive"),
    (0, b"\x04\x22\x4d\x18", "LZ4 archive"),
    (0, b"\x5d\0\0\x80\0", "LZMA archive"),
    (0, b"\x1f\x9d\x90", "compress (.Z) archive"),
    (0, b"\x60\xea", "ARJ archive"),
    (0, (b"07070100", b"07070200"), "cpio archive"),
    (0, (b"begin 600 ", b"begin 644 ", b"begin 664 ", b"begin 666 ", b"begin 755 "), "uuencoded file"),
    (0, b"ITSF\3\0\0\0", "CHM file"),
    (0, b"!BDN", "Outlook mailbox"),
    (257, (b"ustar\0", b"ustar  \0"), "tar archive"),
    (7, b"**ACE**", "ACE archive"),
    (2, (b"-lh0-", b"-lh5-", b"-lh6-", b"-lh7-"), "LHA archive"),
    (0, b"\x78\x9f\x3e\x22", "TNEF attachment"),
    (0, b"\xe4\x52\x5c\x7b\x8c\xd8\xa7\x4d", "OneNote section"),
    (0, b"MSWIM\0\0\0", "WIM image"),
    (0, (b"conectix", b"vhdxfile"), "VHD image"),
    (0, b"KDMV", "VMDK image"),
    (0, b"DAA\0\0\0\0\0", "DAA image"),
    (3, (b"NTFS    ", b"EXFAT   "), "disk image"),
    (54, (b"FAT12   ", b"FAT16   "), "disk image"),
    (82, b"FAT32   ", "disk image"),
    (0x8001, (b"CD001", b"BEA01"), "ISO image"),
)
_BEFORE_MAIL = rb"(?:\xef\xbb\xbf)?\s*+(?:(?!From |[!-9;-~]++:)[ -~]{1,200}+\r?\n)?"
"""One line may stand before the headers, as in Apple Mail's files and in what Outlook shows as source."""
MAIL_START = re.compile(_BEFORE_MAIL + rb"(?=From |[!-9;-~]++:)")
_MAIL_HEADERS = re.compile(MAIL_START.pattern + rb"(.*?)(?:\n\r?\n|\Z)", re.DOTALL)
_MAX_MAIL_HEADER_BYTES = 1 << 20
_KNOWN_HEADER = re.compile(
    rb"^(from|to|subject|date|received|message-id|mime-version|content-type|content-transfer-encoding):",
    re.IGNORECASE | re.MULTILINE,
)
_MULTIPART = re.compile(rb"^content-type:\s*multipart/", re.IGNORECASE | re.MULTILINE)
_ZIP_END = b"PK\5\6"
_ZIP_END_BYTES = 22
_ZIP_TAIL_BYTES = 0xFFFF + _ZIP_END_BYTES  # the end record may be followed by a comment
_OVERLAY_BYTES = 1 << 16  # a script for the unpacker may stand before its archive


def container_format(file: BinaryIO, head: bytes) -> str | None:
    """`ZIP`, `MAIL`, the name of a container that is not opened, or None. `head` was just read from it."""
    for offset, signatures, name in _SIGNATURES:
        if head.startswith(signatures, offset):
            return name
    if _starts_like_mail(file, head):
        return MAIL
    overlay = _overlay(file, head) if head.startswith(PE_MAGIC) else b""
    if overlay.startswith(b"PK\3\4") or _ends_like_zip(file):
        return ZIP
    return next((f"self-extracting {name}" for _, mark, name in _SELF_EXTRACTING if mark in overlay), None)


def may_hold_program(file: BinaryIO) -> bool:
    """Whether a file is a PE file or a container."""
    head = file.read(HEAD_BYTES)
    return head.startswith(PE_MAGIC) or container_format(file, head) is not None


def _overlay(file: BinaryIO, head: bytes) -> bytes:
    """The start of what follows a program's sections. Within them, an archiver has its own signatures."""
    try:
        (header,) = struct.unpack_from("<I", head, 0x3C)
        sections, optional_bytes = struct.unpack_from("<H12xH", head, header + 6)
        table = head[header + 24 + optional_bytes :][: 40 * sections]
        file.seek(max(size + start for size, start in struct.iter_unpack("<16x2I16x", table)))
    except (struct.error, ValueError):  # the parser will say what is wrong with it
        return b""
    return file.read(_OVERLAY_BYTES)


def _starts_like_mail(file: BinaryIO, head: bytes) -> bool:
    headers = _MAIL_HEADERS.match(head)
    if headers and headers.end(1) == HEAD_BYTES:
        headers = _MAIL_HEADERS.match(head + file.read(_MAX_MAIL_HEADER_BYTES))
    if headers is None:
        return False
    known = {name.lower() for name in _KNOWN_HEADER.findall(headers[1])}
    return len(known) >= 2 or _MULTIPART.search(headers[1]) is not None


def _ends_like_zip(file: BinaryIO) -> bool:
    """Archivers read a zip from its end, whatever stands before it: junk, or a program that unpacks it."""
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _ZIP_TAIL_BYTES))
    tail = file.read(_ZIP_TAIL_BYTES)
    end = tail.rfind(_ZIP_END)
    if end < 0:
        return False
    if tail.startswith(b"PK\6\7", max(0, end - 20)):  # Zip64
        return True
    file.seek(max(0, start + end - int.from_bytes(tail[end + 12 : end + 16], "little")))
    return file.read(4) == b"PK\1\2"


class ContainerError(DataError):
    """A container, or one of its members, is not opened."""

    def __init__(self, reason: str, detail: object = "") -> None:
        self.failure = Failure.permanent(reason, detail)
        super().__init__(str(self.failure))


Member = tuple[str, bytes | ContainerError]
"""What a container's reader gives for each member: its name, with its content or why it has none."""


class BudgetExhaustedError(ContainerError):
    """A file has used up its budget, and the rest of it is not opened."""


@dataclass(frozen=True)
class ContainerLimits:
    """How much work one file may cause."""

    depth: int = 5
    """Containers within containers."""
    members: int = 10_000
    total_bytes: int = 1 << 30
    """Like `members`, counted over all containers within one file."""
    member_bytes: int = 256 << 20
    mail_bytes: int = 64 << 20


SCAN_LIMITS = ContainerLimits()
COLLECTION_LIMITS = ContainerLimits(members=100_000, total_bytes=16 << 30)


class Budget:
    """What one file has left to spend."""

    def __init__(self, limits: ContainerLimits) -> None:
        self.limits = limits
        self._members = limits.members
        self._bytes = limits.total_bytes

    def spend(self, members: int = 0, size: int = 0) -> None:
        self._members -= members
        self._bytes -= size
        if self._members < 0:
            raise BudgetExhaustedError(f"over the limit of {self.limits.members:,} members")
        if self._bytes < 0:
            raise BudgetExhaustedError(
                f"unpacks to more than the limit of {mebibytes(self.limits.total_bytes)}"
            )


def mebibytes(size: int) -> str:
    return f"{size / (1 << 20):g} MiB"
