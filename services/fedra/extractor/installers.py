"""Naming installers and packers, and recognising the stubs that do nothing but unpack their content.

Anyone can forge a mark, so a mark only becomes a flag. A stub is known by the digest of its code.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import pefile

from fedra.data.formats import NSIS_SIGNATURE, SEVEN_ZIP_SIGNATURE, TAIL_BYTES, Format
from fedra.extractor.sections import span_of

KNOWN_STUBS = Path(__file__).with_name("known_stubs.txt")
"""Lines of a digest, the flag of the installers that such a stub unpacks, and where it is from."""
MAX_STUB_BYTES = 4 << 20
"""With its icons and dialogs."""
_MAX_STUB_SECTIONS = 16

NSIS, SEVEN_ZIP = "installer:nsis", "installer:7z-sfx"
_BY_VARIANT = {
    "Nsis": NSIS,
    "7z": SEVEN_ZIP,
    "Rar": "installer:rar-sfx",
    "Rar5": "installer:rar-sfx",
    "Cab": "installer:cab-sfx",
    "zip": "installer:zip-sfx",
}
_BY_SECTION_NAME = {
    b"UPX0": "packer:upx",
    b"UPX1": "packer:upx",
    b".aspack": "packer:aspack",
    b".MPRESS1": "packer:mpress",
    b".petite": "packer:petite",
    b".themida": "packer:themida",
    b".vmp0": "packer:vmprotect",
}
_PYINSTALLER_COOKIE = b"MEI\x0c\x0b\x0a\x0b\x0e"
"""It ends the appended archive, and only a signature follows."""
_INNO_OFFSET_TABLE = b"rDlPtS\xcd\xe6\xd7\x7b\x0b\x2a"
"""A resource since Inno Setup 5.1.5. Earlier versions put their name into the DOS header."""
_RESOURCES, _SIGNATURE = 2, 4
"""Data directories."""


def marks_of(pe: pefile.PE) -> list[str]:
    """The flags of packers, and of installers whose content Fedra cannot open."""
    content = pe.__data__
    flags = {_BY_SECTION_NAME.get(section.Name.rstrip(b"\0")) for section in pe.sections}
    appended = _end_of_sections(pe)
    if content.find(_PYINSTALLER_COOKIE, max(appended, len(content) - TAIL_BYTES)) >= 0:
        flags.add("installer:pyinstaller")
    if content[0x30:0x34] == b"Inno" or _has_inno_table(pe):
        flags.add("installer:inno")
    return sorted(filter(None, flags))


def flags_of(appended: Iterable[Format]) -> tuple[str, ...]:
    """The flags of a program that has these formats appended."""
    return tuple(sorted({_BY_VARIANT[kind.variant] for kind in appended if kind.variant in _BY_VARIANT}))


def unpacked_by(start: bytes) -> str | None:
    """If a program is a known stub, the flag of what it unpacks. `start` is its first `MAX_STUB_BYTES`."""
    try:
        return _known_stubs().get(code_digest(start))
    except pefile.PEFormatError:
        return None


def code_digest(start: bytes) -> str:
    """The SHA-256 of all that decides what a stub does. Building an installer changes none of it.

    Executable sections and the entry point would be too little: a pointer in the data, a relocation or a
    TLS callback can lead elsewhere. So only the content of the resources is left out.
    """
    digest = hashlib.sha256()
    for part in _code(pefile.PE(data=start, fast_load=True)):
        digest.update(repr(part).encode())
    return digest.hexdigest()


def _code(pe: pefile.PE) -> Iterator[object]:
    content, header = pe.__data__, pe.OPTIONAL_HEADER
    resources = _resource_section(pe)
    yield pe.FILE_HEADER.Machine, header.ImageBase, header.AddressOfEntryPoint
    yield header.SectionAlignment, header.FileAlignment
    for number, directory in enumerate(header.DATA_DIRECTORY):
        if number not in (_RESOURCES, _SIGNATURE):
            yield _place(pe, directory.VirtualAddress), directory.Size
    for section in pe.sections[:_MAX_STUB_SECTIONS]:
        yield section.Characteristics
        if section is not resources:
            yield hashlib.sha256(section.get_data()).digest()
        if resources is None or section.VirtualAddress < resources.VirtualAddress:  # the others move
            yield section.VirtualAddress
    # A stub unpacks the first archive in its file. One among the resources would make a decoy of the last.
    end = _end_of_sections(pe)
    yield len(pe.sections), end >= MAX_STUB_BYTES
    yield [content.count(mark, 0, end + len(mark) - 1) for mark in (NSIS_SIGNATURE, SEVEN_ZIP_SIGNATURE)]


def _place(pe: pefile.PE, address: int) -> tuple[int, int]:
    """An address as a section's number and an offset, which stay the same when the section moves."""
    section = pe.get_section_by_rva(address)
    return (pe.sections.index(section), address - section.VirtualAddress) if section else (-1, address)


@cache
def _known_stubs() -> dict[str, str]:
    rows = map(str.split, KNOWN_STUBS.read_text().splitlines())
    return {digest: flag for digest, flag, *_ in rows}


def _has_inno_table(pe: pefile.PE) -> bool:
    resources = _resource_section(pe)
    if resources is None:
        return False
    start, end = span_of(resources, len(pe.__data__))
    return bool(pe.__data__.find(_INNO_OFFSET_TABLE, start, min(end, start + MAX_STUB_BYTES)) >= 0)


def _resource_section(pe: pefile.PE) -> pefile.SectionStructure | None:
    directories = pe.OPTIONAL_HEADER.DATA_DIRECTORY
    address = directories[_RESOURCES].VirtualAddress if len(directories) > _RESOURCES else 0
    return pe.get_section_by_rva(address) if address else None


def _end_of_sections(pe: pefile.PE) -> int:
    return max((section.PointerToRawData + section.SizeOfRawData for section in pe.sections), default=0)
