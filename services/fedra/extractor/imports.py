"""Reading a PE file's imports.

pefile builds several objects per imported symbol, which makes an extraction 2.4 times as slow. An import
table that passes each of pefile's checks is therefore read in place, and any other is left to pefile.
"""

import re
import struct
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import ordlookup
import pefile

_DESCRIPTOR = struct.Struct("<5I")
_HINT_AND_NAME = re.compile(rb"..([ -~]{1,%d})\0" % (pefile.MAX_IMPORT_NAME_LENGTH - 1), re.DOTALL)
_MAX_NAME_SPREAD = 128 << 20

# pefile stops at about 4,000 imports and drops names with a sign such as %, where Windows loads them all.
pefile.MAX_IMPORT_SYMBOLS = 1 << 17
pefile.is_valid_function_name = partial(pefile.is_valid_function_name, relax_allowed_characters=True)


class _Irregular(Exception):
    """The table has something that pefile treats specially."""


class Import(NamedTuple):
    """What a file takes from one DLL."""

    dll: bytes
    symbols: list[bytes | int]
    """Names as pefile gives them, and the ordinals for which it has none."""


def read_imports(pe: pefile.PE, address: int) -> list[Import]:
    """The import directory at this address."""
    try:
        return _read_in_place(pe, address)
    except (_Irregular, struct.error):
        end = _end_of_descriptors(pe, address)
        dlls = pe.parse_import_directory(address, 0)
        return [
            Import(dll.dll, [symbol.name or symbol.ordinal for symbol in dll.imports])
            for dll in dlls
            if pe.get_rva_from_offset(dll.struct.get_file_offset()) < end
        ]


def _end_of_descriptors(pe: pefile.PE, address: int) -> int:
    with suppress(pefile.PEFormatError, struct.error):
        while not _is_terminator(_DESCRIPTOR.unpack(pe.get_data(address, _DESCRIPTOR.size))):
            address += _DESCRIPTOR.size
    return address


def _is_terminator(descriptor: tuple[int, ...]) -> bool:
    """The loader stops at one without a name or without an address table, and pefile only at all zeros."""
    *_, name, addresses = descriptor
    return not name or not addresses


def _read_in_place(pe: pefile.PE, address: int) -> list[Import]:
    entry = struct.Struct("<Q" if pe.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else "<I")
    imports: list[Import] = []
    entries_left = pefile.MAX_IMPORT_SYMBOLS
    while True:
        offset, end = _locate(pe, address)
        descriptor = _DESCRIPTOR.unpack(pe.__data__[offset : min(offset + _DESCRIPTOR.size, end)])
        if _is_terminator(descriptor):
            return imports
        address += _DESCRIPTOR.size
        lookups, _, _, name, addresses = descriptor
        room = max(address - lookups, address - addresses, 0) or len(pe.__data__) - offset
        thunks = _thunks(pe, lookups or addresses, entry, min(room, entries_left * entry.size))
        start, end = _locate(pe, addresses)
        terminator = start + len(thunks) * entry.size
        entries_left -= 2 * (len(thunks) + 1)  # pefile walks both tables, each with its terminator
        is_terminated = pe.__data__[terminator : min(terminator + entry.size, end)] == bytes(entry.size)
        if entries_left < 0 or not is_terminated:
            raise _Irregular
        dll = pe.get_string_at_rva(name, pefile.MAX_DLL_LENGTH)
        if not dll or not pefile.is_valid_dos_filename(dll):
            raise _Irregular
        imports.append(Import(dll, _symbols(pe, dll, thunks, lookups or addresses, entry.size)))


def _locate(pe: pefile.PE, address: int) -> tuple[int, int]:
    """An address's offset in the file, and the offset at which its section's data ends."""
    section = pe.get_section_by_rva(address) if address else None
    if section is None:
        raise _Irregular
    offset = section.get_offset_from_rva(address)
    end = min(section.PointerToRawData + section.SizeOfRawData, offset + section.section_max_addr - address)
    return offset, end


def _thunks(pe: pefile.PE, address: int, entry: struct.Struct, room: int) -> list[int]:
    """The entries of a table, which must have some and end within `room` bytes."""
    offset, end = _locate(pe, address)
    table = pe.__data__[offset : min(end, offset + room)]
    thunks: list[int] = []
    for (thunk,) in entry.iter_unpack(memoryview(table)[: len(table) - len(table) % entry.size]):
        if not thunk:
            if thunks:
                return thunks
            break
        thunks.append(thunk)
    raise _Irregular


def _symbols(pe: pefile.PE, dll: bytes, thunks: list[int], address: int, width: int) -> list[bytes | int]:
    """Each entry must be an ordinal, or point to a valid name of its own outside the table."""
    by_ordinal = 1 << (8 * width - 1)
    names = [thunk for thunk in thunks if not by_ordinal < thunk <= by_ordinal + 0xFFFF]
    ordinals = [thunk - by_ordinal for thunk in thunks if by_ordinal < thunk <= by_ordinal + 0xFFFF]
    symbols: list[bytes | int] = [ordlookup.ordLookup(dll, ordinal) or ordinal for ordinal in ordinals]
    if not names:
        return symbols
    first, last = min(names), max(names)
    if last >= by_ordinal or last - first > _MAX_NAME_SPREAD or len(set(names)) < len(names):
        raise _Irregular
    offset, end = _locate(pe, first)
    content = pe.__data__
    shift = offset - first
    table_end = address + len(thunks) * width
    for name in names:
        found = _HINT_AND_NAME.match(content, name + shift, end)
        if not found or address <= name <= table_end:
            raise _Irregular
        symbols.append(found[1])
    return symbols
