"""Telling container formats by their content. It reads a file's two ends, and unpacks nothing."""

import codecs
import os
import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

from fedra.data.extraction import PE_MAGIC, PE_SIGNATURE


class Format(NamedTuple):
    """A kind of container, and what opens it."""

    name: str
    reader: str | None = None
    """A key of the extractor's `READERS`, or None for a format that is recognised and not opened."""
    variant: str = ""
    """Which of its formats the reader is to expect."""
    start: int = 0
    """Where it begins in the file."""
    is_certain: bool = True
    """False if the signature can occur by chance, or within other data. Damage is then no error."""


def _archive(name: str, handler: str, is_certain: bool = True) -> Format:
    return Format(name, "archive", handler, is_certain=is_certain)


def _compressed(name: str, is_certain: bool = True) -> Format:
    return Format(f"{name} file", "compressed", name, is_certain=is_certain)


ZIP = Format("zip archive", "zip", "zip")
TAR = Format("tar archive", "tar")
MAIL = Format("message", "mail")
PDF = Format("PDF document", "pdf")
PROGRAM_WITHIN = Format("other data with a program in it", is_certain=False)
"""The last resort, such as for a disk image whose start is damaged."""
_NSIS = _archive("NSIS installer", "Nsis")
NSIS_SIGNATURE = b"\xef\xbe\xad\xdeNullsoftInst"
SEVEN_ZIP_SIGNATURE = b"7z\xbc\xaf\x27\x1c"
_VHD = _archive("VHD image", "VHD")
_DMG = Format("DMG image")
_FOOTER_BYTES = 512
_FAT = _archive("FAT volume", "FAT")

HEAD_BYTES = 0xA000
"""Enough for each signature. The last are those of an optical disc's first eight volume descriptors."""
TAIL_BYTES = 0xFFFF + 22
"""Enough for a zip's end record, which may be followed by a comment."""

SEARCHED_BYTES = 8 << 20
"""As far as 7-Zip looks for an archive in a file that starts like nothing."""

_EMBEDDABLE = (
    (SEVEN_ZIP_SIGNATURE, _archive("7z archive", "7z")),
    (b"Rar!\x1a\7\0", _archive("RAR archive", "Rar")),
    (b"Rar!\x1a\7\1\0", _archive("RAR archive", "Rar5")),
    (b"MSCF\0\0\0\0", _archive("CAB archive", "Cab")),
)
_SIGNATURES = (
    (0, rb"PK\x03\x04|PK\x07\x08|PK00PK", ZIP),
    *((0, re.escape(signature), kind) for signature, kind in _EMBEDDABLE),
    (0, rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", Format("compound file", "compound", "Compound")),
    (0, rb"\x1f\x8b\x08", _compressed("gzip")),
    (0, rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", _compressed("bzip2")),
    (0, rb"\xfd7zXZ\0", _compressed("xz")),
    (0, rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _compressed("Zstandard")),  # or a skippable frame
    (0, rb"\x1f\x9d[\x09-\x10\x89-\x90]", _archive("compress (.Z) file", "Z")),
    (0, rb"SZDD\x88\xf0\x27\x33", _archive("MS compressed file", "MsLZ")),
    (0, rb"07070[12][0-9A-Fa-f]{104}|070707[0-7]{70}", _archive("cpio archive", "Cpio")),
    (0, rb"!<arch>\n", _archive("ar archive", "Ar")),
    (0, rb"\xed\xab\xee\xdb", _archive("RPM package", "Rpm")),
    (0, rb"xar!\0", _archive("xar archive", "Xar")),
    (0, rb"ITSF\x03\0\0\0", _archive("CHM file", "Chm")),
    (2, rb"-l(?:h[0-7d]|z[45s])-.{13}[\0-\x03]", _archive("LHA archive", "Lzh")),
    (0, rb"MSWIM\0\0\0", _archive("WIM image", "wim")),
    (0, rb"conectix", _VHD),
    (0, rb"vhdxfile", _archive("VHDX image", "VHDX")),
    (0, rb"KDMV", _archive("VMDK image", "VMDK")),
    (0, rb"QFI\xfb", _archive("QCOW image", "QCOW")),
    (0, rb"hsqs", _archive("SquashFS image", "SquashFS", is_certain=False)),
    (64, rb"\x7f\x10\xda\xbe", _archive("VDI image", "VDI")),
    (0, rb"\x45\x3d\xcd\x28.{12}Compressed ROMFS", _archive("CramFS image", "CramFS")),
    (510, rb"\x55\xaaEFI PART", _archive("disk image", "GPT")),
    (3, rb"NTFS    ", _archive("NTFS volume", "NTFS")),
    (54, rb"FAT1[26]   ", _FAT),
    (82, rb"FAT32   ", _FAT),
    (257, rb"ustar(?:\0|  \0)", TAR),
    (0, rb"%PDF-", PDF),
    # Recognised, and not opened.
    (0, rb"LZIP[\0\x01]", Format("lzip file")),
    (0, rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18", Format("LZ4 file")),
    (7, rb"\*\*ACE\*\*", Format("ACE archive")),
    (0, rb"!BDN", Format("Outlook mailbox")),
    (0, rb"\x78\x9f\x3e\x22", Format("TNEF attachment")),
    (0, rb"\xe4\x52\x5c\x7b\x8c\xd8\xa7\x4d", Format("OneNote section")),
    (0, rb"DAA\0\0\0\0\0", Format("DAA image")),
    (3, rb"EXFAT   ", Format("exFAT volume")),
    (0, rb"\x89LZO\0\r\n\x1a\n", Format("lzop file")),
    (0, rb"\x37\xe4\x53\x96\xc9\xdb\xd6\x07", Format("zisofs file")),
    (0, rb"WARC/\d\.\d+\r\nWARC-", Format("WARC archive")),
    (0, rb"WithoutFreeSpace\x02\0|WithouFreSpacExt\x02\0", Format("Parallels image")),
    (0, rb"\x3a\xff\x26\xed\x01\0", Format("Android sparse image")),
    (32, rb"NXSB\0", Format("APFS volume")),
    (0, rb"\0{1024}(?:H\+\0\x04|HX\0\x05)", Format("HFS+ volume")),
)
_WEAK_SIGNATURES = (
    (0, rb"\x60\xea", _archive("ARJ archive", "Arj", is_certain=False)),
    (0, rb"\xc7\x71|\x71\xc7", _archive("cpio archive", "Cpio", is_certain=False)),
    # Its properties, a dictionary of whole 4 KiB, a size that is plausible or unknown, and the coder's zero.
    (0, rb"[\0-\xe0]\0(?!\0\0\0)...(?:.{5}\0\0\0|\xff{8})\0", _compressed("LZMA", is_certain=False)),
    (0, rb"[\xeb\xe9].{509}\x55\xaa", _FAT._replace(is_certain=False)),
    (510, rb"\x55\xaa", _archive("disk image", "MBR", is_certain=False)),
    (1080, rb"\x53\xef", _archive("ext volume", "Ext", is_certain=False)),
    (0, rb".{1,1024}?%PDF-\d\.\d[\r\n]", PDF._replace(is_certain=False)),
)
_FINDABLE = (
    *((0, signature, b"", kind) for signature, kind in _EMBEDDABLE),
    (0, b"PK\3\4", rb"[\0-\x3f][\0-\x14]...\0", ZIP),
    (257, b"ustar", rb"\x0000|  \0", TAR),
    (0, b"\x1f\x8b\x08", rb"[\0-\x1f]....[\0\x02\x04][\0-\x0d\xff]", _compressed("gzip")),
    (1, bytes(3) + NSIS_SIGNATURE, rb"(?!\0{4})...\0", _NSIS),
    (0, b"BZh", rb"[1-9]1AY&SY", _compressed("bzip2")),
    (0, b"\xfd7zXZ\0", b"", _compressed("xz")),
    (0, b"07070", rb"[12][0-9A-Fa-f]{104}|7[0-7]{70}", _archive("cpio archive", "Cpio")),
    (0, b"!<arch>\n", rb".{58}`\n", _archive("ar archive", "Ar")),
)
"""What is looked for behind other data: a mark's offset in the archive, the mark, and what must follow it."""
_UUENCODED = Format("uuencoded file")
UUENCODED = re.compile(rb"^begin(?:-base64)? [0-7]{1,4} .+\n(?:M[ -`]{60}|[A-Za-z0-9+/]{60})", re.MULTILINE)

_KNOWN_HEADER = re.compile(
    rb"^(from|to|subject|date|received|message-id|mime-version|content-type|content-transfer-encoding)"
    rb"[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_OF_FILES = re.compile(
    rb"^content-(?:type[ \t]*:[^;]{0,100}?multipart/"
    rb"|transfer-encoding[ \t]*:[^;]{0,100}?(?:base64|quoted-|uue))",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_LINE = re.compile(rb"From |[!-9;-~]+[ \t]*:")
_MAX_MAIL_HEADER_BYTES = 1 << 20
_PE_HEADER = re.compile(rb"PE\0\0.{20}\x0b[\x01\x02]", re.DOTALL)  # with the optional header's magic
_DOS_HEADER = re.compile(rb"MZ(?=.{58}(.{4}))", re.DOTALL)
_LONGEST_STUB = 4096
_OTHER_EXECUTABLES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
"""ELF and Mach-O. Build tools carry Windows launchers within them."""
_MAX_FALSE_STARTS = 8
_ZIP_END = b"PK\5\6"
_OVERLAY_BYTES = 1 << 16  # a script for the unpacker may stand before its archive


@cache
def _signatures(weak: bool) -> list[tuple[int, re.Pattern[bytes], Format]]:
    table = _WEAK_SIGNATURES if weak else _SIGNATURES
    return [(offset, re.compile(pattern, re.DOTALL), found) for offset, pattern, found in table]


def formats_of(file: BinaryIO, head: bytes) -> list[Format]:
    """Each way in which an unpacker may read a file. `head` is its first `HEAD_BYTES`.

    There may be several: unpackers differ in whether they go by a file's start or by its end.
    """
    found = formats_by_head(head)
    is_program = _is_program(file, head)
    if is_program:
        found += _appended_to_program(file, head)
    image = image_by_footer(tail_of(file, _FOOTER_BYTES))
    if image is _DMG:  # it may start like a compressed file
        found.append(image)
    elif image and not any(one.is_certain for one in found):
        found = [image]
    if ZIP not in found and zip_end_record(file):
        found.append(ZIP)
    if not any(one.is_certain and one is not PDF for one in found) and not is_program:  # 7-Zip knows no PDF
        file.seek(0)
        found += _further_in(file.read(SEARCHED_BYTES))
    return found


def _further_in(start: bytes) -> Iterator[Format]:
    """A message with very long headers, or archives behind other data, as 7-Zip finds them."""
    if len(start) > HEAD_BYTES and _HEADER_LINE.match(start) and _is_mail(start[:_MAX_MAIL_HEADER_BYTES]):
        yield MAIL
    yield from _archives_within(start)
    if not start.startswith(_OTHER_EXECUTABLES) and _has_program_within(start):
        yield PROGRAM_WITHIN


def _is_program(file: BinaryIO, head: bytes) -> bool:
    if not head.startswith(PE_MAGIC):
        return False
    file.seek(int.from_bytes(head[0x3C:0x40], "little"))
    return file.read(4) == PE_SIGNATURE


def _has_program_within(content: bytes) -> bool:
    """Whether a PE header stands anywhere with the DOS header that points to it."""
    for header in _PE_HEADER.finditer(content):
        earliest = max(header.start() - _LONGEST_STUB, 0)
        for stub in _DOS_HEADER.finditer(content, earliest, header.start()):
            if stub.start() + int.from_bytes(stub[1], "little") == header.start():
                return True
    return False


def _archives_within(content: bytes) -> Iterator[Format]:
    """The first few places at which each of the usual archives may begin."""
    for offset, mark, rest, kind in _FINDABLE:
        position = content.find(mark, offset)
        tries = 1 if kind in (ZIP, TAR) else _MAX_FALSE_STARTS  # those two readers go on to the file's end
        while tries and position >= 0:
            if re.match(rest, content[position + len(mark) :][:128], re.DOTALL):
                yield kind._replace(start=position - offset, is_certain=False)
                tries -= 1
            position = content.find(mark, position + 1)


def formats_by_head(head: bytes) -> list[Format]:
    """The formats that a file's start shows."""
    found = [one for offset, signature, one in _signatures(weak=False) if signature.match(head, offset)][:1]
    found += _disc_formats(head)
    if found or head.startswith(PE_MAGIC):
        return found
    if _has_tar_checksum(head):
        return [TAR]
    found = [one for offset, signature, one in _signatures(weak=True) if signature.match(head, offset)]
    if _is_mail(head):
        found.append(MAIL)
    elif b"begin" in head and UUENCODED.search(head):
        found.append(_UUENCODED)
    return found


def may_hold_program(file: BinaryIO) -> bool:
    """Whether a file is a PE file or may be a container."""
    head = file.read(HEAD_BYTES)
    return head.startswith(PE_MAGIC) or bool(formats_of(file, head))


def tail_of(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size)


def image_by_footer(tail: bytes) -> Format | None:
    """A disk image that only its end shows."""
    footer = tail[-_FOOTER_BYTES:]
    if footer.startswith(b"koly\0\0\0\4\0\0\2\0"):
        return _DMG
    return _VHD if footer.startswith(b"conectix") else None


def zip_end_record(file: BinaryIO) -> bytes | None:
    """Archivers read a zip from its end, whatever stands before it: junk, or a program that unpacks it."""
    tail = tail_of(file, TAIL_BYTES)
    end = tail.rfind(_ZIP_END)
    if end < 0:
        return None
    record = tail[end : end + 22]
    if tail.startswith(b"PK\6\7", max(0, end - 20)):  # Zip64
        return record
    directory_bytes = int.from_bytes(record[12:16], "little")
    file.seek(max(0, file.tell() - len(tail) + end - directory_bytes))
    return record if file.read(4) == b"PK\1\2" else None


def _disc_formats(head: bytes) -> Iterator[Format]:
    """A disc may have both file systems, with other files in each. Descriptors start at sector 16."""
    descriptors = {head[start : start + 5] for start in range(0x8001, len(head), 2048)}
    if descriptors & {b"NSR02", b"NSR03"}:
        yield _archive("UDF image", "Udf")
    if head.startswith(b"CD001", 0x8001):
        yield _archive("ISO image", "Iso")


def _has_tar_checksum(head: bytes) -> bool:
    """The oldest tar has no signature. Its header's bytes add up, with the sum's own place as spaces."""
    stated = re.match(rb" *([0-7]+)[\0 ]", head[148:156])
    return len(head) >= 512 and bool(stated and int(stated[1], 8) == sum(head[:148] + head[156:512]) + 8 * 32)


def _appended_to_program(file: BinaryIO, head: bytes) -> list[Format]:
    """The archive that follows a program's sections. Within them, an archiver has its own signatures."""
    try:
        (header,) = struct.unpack_from("<I", head, 0x3C)
        sections, optional_bytes = struct.unpack_from("<H12xH", head, header + 6)
        table = head[header + 24 + optional_bytes :][: 40 * sections]
        end = file.seek(max(size + start for size, start in struct.iter_unpack("<16x2I16x", table)))
    except (struct.error, ValueError):  # the parser will say what is wrong with it
        return []
    overlay = file.read(_OVERLAY_BYTES)
    if overlay.startswith(b"PK\3\4"):
        return [ZIP]
    if NSIS_SIGNATURE in overlay:
        return [_NSIS]
    # A mark's first letters are found much sooner than one that ends in zeros, of which programs are full.
    present = ((mark, kind) for mark, kind in _EMBEDDABLE if mark[:4] in overlay and mark in overlay)
    return [kind._replace(start=end + overlay.find(mark)) for mark, kind in present]


def as_mail_text(content: bytes) -> bytes:
    """A message as bytes, also one that Windows PowerShell has saved as UTF-16."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def mail_start(text: bytes) -> int | None:
    """Where a message's headers begin: at the top, or below other lines if they announce files."""
    text = text.replace(b"\r\n", b" \n").replace(b"\r", b"\n")  # this moves no position
    top = len(text) - len(text.lstrip())
    if _HEADER_LINE.match(text, top):
        headers = re.split(rb"\n ?\n", text[top:], maxsplit=1)[0]
        if len({name.lower() for name in _KNOWN_HEADER.findall(headers)}) >= 2:
            return top
    announcement = _HEADER_OF_FILES.search(text) if b"content-t" in text.lower() else None
    if announcement is None or b"\0" in text[: announcement.start()]:
        return None
    start = position = announcement.start()
    for line in reversed(text[:start].splitlines(keepends=True)):
        position -= len(line)
        if _HEADER_LINE.match(line):
            start = position
        elif not (line[:1] in b" \t" and line.strip()):
            break
    return start


def _is_mail(head: bytes) -> bool:
    return mail_start(as_mail_text(head)) is not None
