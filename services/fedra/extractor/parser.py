"""From a PE file's bytes to its raw fields. For files that others made, call it through a `Pool`."""

import hashlib
import mmap
from bisect import bisect_right
from itertools import accumulate
from typing import BinaryIO

import pefile

from fedra.data.extraction import NOT_A_PROGRAM, PE_MAGIC, PE_SIGNATURE, Extraction, Failure, FailureKind
from fedra.data.listings import pack
from fedra.data.schema import (
    DIRECTORY_FIELDS,
    DLLS,
    DOS_HEADER,
    FILE_HEADER,
    FUNCTIONS,
    OPTIONAL_HEADER,
    SECTIONS,
)
from fedra.extractor.imports import Import, read_imports
from fedra.extractor.installers import marks_of
from fedra.extractor.sections import blocks, list_sections

MAX_LIST_BYTES = 1 << 20
"""Of a list of names. A hostile file could fill tens of megabytes, and gRPC limits a message."""

_EXECUTABLE = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_EXECUTE"]
_WRITABLE = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_WRITE"]

_OLDER_SIGNATURES = (b"NE", b"LE", b"LX")
_RELOCATIONS_OF_A_STUB = b"\x40\0"
"""A linker puts the DOS relocations here, after the offset of a newer header."""

# Words of pefile's warnings, and the flag that each becomes. The first match counts.
# pefile reports trouble in no other way, and its version is pinned.
_FLAGS = {
    "typical of packed": None,  # about symbol names, which are not fields
    "import": "damaged-imports",
    "larger than file": "truncated",
    "beyond the end of the file": "truncated",
    "addressofentrypoint": "odd-entry-point",
    "mem_write": "writable-code",
    "section": "odd-sections",
    "": "odd-headers",
}


class _PE(pefile.PE):  # type: ignore[misc]
    """pefile's parser, with a cheaper `close`."""

    def close(self) -> None:
        """Let go of the content. pefile's own way is a full garbage collection, after each failure too."""
        self.__data__ = b""


def parse_file(file: BinaryIO) -> Extraction:
    """Parse a file that is not empty. It is mapped, so it may be larger than the memory."""
    # The map closes with its last view. Closing it here would fail, and hide an error that holds a view.
    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    digest = hashlib.sha256()
    for block in blocks(content, 0, len(content)):
        digest.update(block)
    return _parse(content, digest.hexdigest())


def parse_bytes(content: bytes) -> Extraction:
    return _parse(content, hashlib.sha256(content).hexdigest())


def _parse(content: bytes | mmap.mmap, sha256: str) -> Extraction:
    if content[:2] != PE_MAGIC:
        return Extraction("", failure=NOT_A_PROGRAM)
    if reason := _older_kind(content):
        return Extraction("", failure=Failure(FailureKind.NOT_PE, reason))
    try:
        with _PE(data=content, fast_load=True) as pe:
            fields = _headers(pe) | _sections(pe)
            imports = read_imports(pe, fields["IMPORT_VA"]) if fields["IMPORT_VA"] else []
            lists = {SECTIONS: pack(SECTIONS, list_sections(pe))}
            marks = marks_of(pe)
    except pefile.PEFormatError as error:
        return Extraction(sha256, failure=Failure.permanent("damaged PE file", error.value))
    except MemoryError:
        raise
    except Exception as error:  # pefile lets all kinds escape on files made to break it
        detail = f"the parser failed with {type(error).__name__}"
        return Extraction(sha256, failure=Failure.permanent("damaged PE file", detail))
    flags = (*_flags(pe), *marks)
    if imports or "damaged-imports" not in flags:
        fields |= {"NumberOfDLLs": len(imports), "TotalDLLCalls": sum(len(one.symbols) for one in imports)}
        names = _imported_names(imports)
        kept = {field: _within_limit(listed) for field, listed in names.items()}
        lists |= {field: pack(field, map(bytes.decode, listed)) for field, listed in kept.items()}
        if kept != names:
            flags += ("too-many-imports",)
    return Extraction(sha256, fields, flags, lists=lists)


def _imported_names(imports: list[Import]) -> dict[str, list[bytes]]:
    functions = [symbol for one in imports for symbol in one.symbols if isinstance(symbol, bytes)]
    return {DLLS: [one.dll for one in imports], FUNCTIONS: functions}


def _within_limit(names: list[bytes]) -> list[bytes]:
    """The longest names go first, so that a few hundred of them cannot crowd out those of Windows."""
    punctuation = len('"",')
    if sum(map(len, names)) + punctuation * len(names) < MAX_LIST_BYTES:
        return names
    shortest = sorted(dict.fromkeys(names), key=len)
    sizes = list(accumulate(len(name) + punctuation for name in shortest))
    fitting = bisect_right(sizes, MAX_LIST_BYTES - 1)
    return shortest[:fitting] if fitting < len(shortest) else names


def _older_kind(content: bytes | mmap.mmap) -> str | None:
    """What a file that starts with MZ is, unless it is a PE file or a damaged one."""
    header = int.from_bytes(content[0x3C:0x40], "little")
    signature = content[header : header + 4]
    if signature == PE_SIGNATURE or len(content) < 0x40:
        return None
    if signature.startswith(_OLDER_SIGNATURES):
        return "a 16-bit Windows or OS/2 program, not a PE file"
    announces_header = content[0x18:0x1A] == _RELOCATIONS_OF_A_STUB and header
    return None if announces_header else "a DOS program or other data, not a PE file"


def _headers(pe: pefile.PE) -> dict[str, int]:
    """As in public tables, BaseOfData in PE32+ and unlisted directories are zero."""
    fields = {name: getattr(pe.DOS_HEADER, name) for name in DOS_HEADER}
    fields |= {name: getattr(pe.FILE_HEADER, name) for name in FILE_HEADER}
    fields |= {name: getattr(pe.OPTIONAL_HEADER, name, 0) for name in OPTIONAL_HEADER}
    fields |= dict.fromkeys(DIRECTORY_FIELDS, 0)
    listed = [
        part for entry in pe.OPTIONAL_HEADER.DATA_DIRECTORY for part in (entry.VirtualAddress, entry.Size)
    ]
    fields.update(zip(DIRECTORY_FIELDS, listed, strict=False))
    return fields


def _sections(pe: pefile.PE) -> dict[str, int]:
    raw = [section.SizeOfRawData for section in pe.sections]
    virtual = [section.Misc_VirtualSize for section in pe.sections]
    access = [section.Characteristics & (_EXECUTABLE | _WRITABLE) for section in pe.sections]
    entry = pe.get_section_by_rva(pe.OPTIONAL_HEADER.AddressOfEntryPoint)
    both = access.count(_EXECUTABLE | _WRITABLE)
    return {
        "SectionsMinRawSize": min(raw, default=0),
        "SectionsMaxRawSize": max(raw, default=0),
        "SectionsMinVirtualSize": min(virtual, default=0),
        "SectionsMaxVirtualSize": max(virtual, default=0),
        "ExecutableSections": access.count(_EXECUTABLE) + both,
        "WritableSections": access.count(_WRITABLE) + both,
        "WritableExecutableSections": both,
        "EmptySections": raw.count(0),
        "EntryPointSection": 0 if entry is None else pe.sections.index(entry) + 1,
    }


def _flags(pe: pefile.PE) -> tuple[str, ...]:
    warnings = (warning.lower() for warning in pe.get_warnings())
    flags = {next(flag for words, flag in _FLAGS.items() if words in warning) for warning in warnings}
    if not pe.OPTIONAL_HEADER.AddressOfEntryPoint:  # a library need not have one
        flags.discard("odd-entry-point")
    return tuple(sorted(filter(None, flags)))
