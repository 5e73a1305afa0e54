"""Writing inert PE files: valid headers and import tables, with nothing that could run.

The code section holds only breakpoints, and the imports name DLLs that do not exist.
"""

import struct
from dataclasses import dataclass

_PAGE = 0x1000
_BLOCK = 0x200
_DOS_MESSAGE = b"Inert synthetic test file made by Fedra. "
_CODE, _CONSTANTS, _DATA, _WRITABLE = 0x60000020, 0x40000040, 0xC0000040, 0x80000000
_IMPORT_DIRECTORY, _IAT_DIRECTORY = 1, 12
_RESOURCE_DIRECTORY = 2

I386, AMD64, ARM64 = 0x14C, 0x8664, 0xAA64


@dataclass(frozen=True)
class Blueprint:
    """The headers, imports and sections of one inert file."""

    machine: int = I386
    header_offset: int = 0x80
    timestamp: int = 0
    characteristics: int = 0x102
    linker: tuple[int, int] = (14, 0)
    system: tuple[int, int] = (6, 0)
    image_version: int = 0
    subsystem: int = 2
    dll_characteristics: int = 0x8140
    stack_reserve: int = 0x100000
    stack_commit: int = 0x1000
    code_size: int = 0x1000
    """In memory, as are the other sizes. On disk a section takes a block or a few."""
    entry_offset: int = 0
    data_size: int = 0x1000
    resource_size: int = 0
    extra_sections: int = 0
    extra_name: bytes = b".pad"
    """The extra sections have this name and a number."""
    code_name: bytes = b".text"
    writable_code: bool = False
    data_entropy: int = 0
    """Bits per byte, from 0 to 8."""
    resource_entropy: int = 0
    imports: tuple[int, ...] = (3,)
    """The number of functions from each DLL."""
    libraries: tuple[int, ...] = tuple(range(100))
    """The number in each DLL's name. Each has a hundred function names of its own."""
    first_function: int = 0
    serial: bytes = b""
    """Up to 16 bytes that make the file unique."""


@dataclass(frozen=True)
class _Section:
    name: bytes
    address: int
    size: int
    content: bytes
    characteristics: int


def build(plan: Blueprint) -> bytes:
    sections: list[_Section] = []

    def next_address() -> int:
        return _round_up(sections[-1].address + sections[-1].size, _PAGE) if sections else _PAGE

    def add(name: bytes, size: int, content: bytes, characteristics: int) -> None:
        padded = content.ljust(_round_up(len(content), _BLOCK), b"\0")
        sections.append(_Section(name, next_address(), size, padded, characteristics))

    add(plan.code_name, plan.code_size, b"\xcc" * _BLOCK, _CODE | (_WRITABLE if plan.writable_code else 0))
    imports, directories = _import_section(plan, next_address())
    add(b".idata", len(imports), imports, _CONSTANTS)
    add(b".data", plan.data_size, _filler(plan.data_entropy), _DATA)
    if plan.resource_size:
        directories[_RESOURCE_DIRECTORY] = (next_address(), plan.resource_size)
        add(b".rsrc", plan.resource_size, _filler(plan.resource_entropy), _CONSTANTS)
    for number in range(plan.extra_sections):
        add(b"%s%d" % (plan.extra_name, number), _PAGE, b"", _DATA)
    return _headers(plan, sections, directories, next_address()) + b"".join(part.content for part in sections)


def _filler(entropy: int) -> bytes:
    """A block that counts up, and starts again after as many values as give this entropy."""
    return bytes(range(1 << entropy)) * (_BLOCK >> entropy)


def _import_section(plan: Blueprint, address: int) -> tuple[bytes, dict[int, tuple[int, int]]]:
    """Descriptors, lookup tables, address tables and names, with the directories that point to them."""
    entry = struct.Struct("<I" if plan.machine == I386 else "<Q")
    descriptors_size = 20 * (len(plan.imports) + 1)
    tables_size = entry.size * sum(count + 1 for count in plan.imports)
    lookups_at = address + _round_up(descriptors_size, 8)
    names_at = lookups_at + 2 * tables_size
    descriptors = tables = names = b""
    for dll, count in zip(plan.libraries, plan.imports, strict=False):
        table = lookups_at + len(tables)
        descriptors += struct.pack("<5I", table, 0, 0, names_at + len(names), table + tables_size)
        names += b"inert%02d.dll\0" % dll
        first = 100 * dll + plan.first_function
        for function in range(first, first + count):
            tables += entry.pack(names_at + len(names))
            names += b"\0\0No%03d\0" % function
        tables += entry.pack(0)
    directories = {
        _IMPORT_DIRECTORY: (address, descriptors_size),
        _IAT_DIRECTORY: (lookups_at + tables_size, tables_size),
    }
    return descriptors.ljust(lookups_at - address, b"\0") + 2 * tables + names, directories


def _headers(
    plan: Blueprint, sections: list[_Section], directories: dict[int, tuple[int, int]], image_size: int
) -> bytes:
    narrow = plan.machine == I386
    size = 2 * _BLOCK
    dos = struct.pack(
        "<2s13H32xI", b"MZ", 144, 3, 0, 4, 0, 0xFFFF, 0, 184, 0, 0, 0, 64, 0, plan.header_offset
    )
    optional = struct.pack(
        "<H2B5I",
        0x10B if narrow else 0x20B,
        *plan.linker,
        _round_up(plan.code_size, _BLOCK),
        sum(_round_up(section.size, _BLOCK) for section in sections[1:]),
        0,
        _PAGE + plan.entry_offset,
        _PAGE,
    )
    optional += (
        struct.pack("<2I", sections[1].address, 0x400000) if narrow else struct.pack("<Q", 0x140000000)
    )
    optional += struct.pack("<2I6H", _PAGE, _BLOCK, *plan.system, plan.image_version, 0, *plan.system)
    optional += struct.pack("<4I2H", 0, image_size, size, 0, plan.subsystem, plan.dll_characteristics)
    optional += struct.pack(
        "<6I" if narrow else "<4Q2I", plan.stack_reserve, plan.stack_commit, 0x100000, _PAGE, 0, 16
    )
    optional += b"".join(struct.pack("<2I", *directories.get(index, (0, 0))) for index in range(16))
    file_header = struct.pack(
        "<4s2HI8x2H", b"PE", plan.machine, len(sections), plan.timestamp, len(optional), plan.characteristics
    )
    table, offset = b"", size
    for part in sections:
        on_disk = (len(part.content), offset if part.content else 0)
        table += struct.pack("<8s4I12xI", part.name, part.size, part.address, *on_disk, part.characteristics)
        offset += len(part.content)
    stub = (dos + b"\xcc" + _DOS_MESSAGE + plan.serial).ljust(plan.header_offset, b"\0")
    return (stub + file_header + optional + table).ljust(size, b"\0")


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
