"""The raw fields of a PE file, and how their names are compared. Header fields keep pefile's names.

A field never changes its meaning: a new meaning gets a new name. Records and models list the fields that they
have, so adding one breaks neither.
"""

from collections.abc import Iterable
from functools import lru_cache

SCHEMA_VERSION = 1
"""The version of the fields' definitions. Adding a field does not raise it."""

DOS_HEADER = (
    "e_magic", "e_cblp", "e_cp", "e_crlc", "e_cparhdr", "e_minalloc", "e_maxalloc", "e_ss", "e_sp", "e_csum",
    "e_ip", "e_cs", "e_lfarlc", "e_ovno", "e_oemid", "e_oeminfo", "e_lfanew",
)  # fmt: skip
FILE_HEADER = (
    "Machine", "NumberOfSections", "TimeDateStamp", "PointerToSymbolTable", "NumberOfSymbols",
    "SizeOfOptionalHeader", "Characteristics",
)  # fmt: skip
OPTIONAL_HEADER = (
    "Magic", "MajorLinkerVersion", "MinorLinkerVersion", "SizeOfCode", "SizeOfInitializedData",
    "SizeOfUninitializedData", "AddressOfEntryPoint", "BaseOfCode", "BaseOfData", "ImageBase",
    "SectionAlignment", "FileAlignment", "MajorOperatingSystemVersion", "MinorOperatingSystemVersion",
    "MajorImageVersion", "MinorImageVersion", "MajorSubsystemVersion", "MinorSubsystemVersion", "SizeOfImage",
    "SizeOfHeaders", "CheckSum", "Subsystem", "DllCharacteristics", "SizeOfStackReserve", "SizeOfStackCommit",
    "SizeOfHeapReserve", "SizeOfHeapCommit", "LoaderFlags", "NumberOfRvaAndSizes",
)  # fmt: skip
DIRECTORIES = (
    "EXPORT", "IMPORT", "RESOURCE", "EXCEPTION", "SECURITY", "BASERELOC", "DEBUG", "COPYRIGHT", "GLOBALPTR",
    "TLS", "LOAD_CONFIG", "BOUND_IMPORT", "IAT", "DELAY_IMPORT", "COM_DESCRIPTOR",
)  # fmt: skip
"""The data directories, in the order of the optional header."""

DIRECTORY_FIELDS = tuple(f"{name}_{part}" for name in DIRECTORIES for part in ("VA", "Size"))
SECTION_SUMMARY = (
    "SectionsMinRawSize", "SectionsMaxRawSize", "SectionsMinVirtualSize", "SectionsMaxVirtualSize",
    "ExecutableSections", "WritableSections", "WritableExecutableSections", "EmptySections",
    "EntryPointSection",
)  # fmt: skip
IMPORT_SUMMARY = ("NumberOfDLLs", "TotalDLLCalls")

PE_FIELDS = DOS_HEADER + FILE_HEADER + OPTIONAL_HEADER + DIRECTORY_FIELDS + SECTION_SUMMARY + IMPORT_SUMMARY

DLLS, FUNCTIONS, SECTIONS = "dlls[]", "functions[]", "sections[]"
LIST_FIELDS = {DLLS: "dlls", FUNCTIONS: "functions", SECTIONS: "sections"}
"""The fields that are lists, with their keys in a record. Brackets tell them from a table's counts."""

RECORD_FIELDS = (*PE_FIELDS, *LIST_FIELDS)

MAY_BE_UNDETERMINED = IMPORT_SUMMARY
"""The fields that the parser leaves out for a damaged file. Any other that is left out, it does not know."""

KIND_FIELD, DLL_FLAG = "Characteristics", 0x2000
"""What tells a DLL from an EXE."""

MIN_PE_FIELDS = 4
"""With fewer known fields than this, a name such as Machine is taken for a coincidence."""

_PE_NAMES = {name.casefold().replace("_", ""): name for name in RECORD_FIELDS}


def name_key(name: str) -> str:
    """The spelling under which the names of fields and columns are compared: `size_of_code` is SizeOfCode."""
    words = name.casefold().replace("_", " ").split()
    joined = "".join(words)
    return joined if joined in _PE_NAMES else " ".join(words)


@lru_cache(maxsize=1024)
def canonical_name(name: str) -> str:
    """A PE field's own spelling, however it was written. Any other name stays as it is."""
    return _PE_NAMES.get(name_key(name), name)


def in_record_order(fields: Iterable[str]) -> tuple[str, ...]:
    """These fields once each, in a record's spelling and order. Those that no record has today come last."""
    given = dict.fromkeys(map(canonical_name, fields))
    known = [name for name in RECORD_FIELDS if name in given]
    return (*known, *(name for name in given if not is_pe([name])))


def list_field(name: str) -> str | None:
    """The field that a record's key names, if that is a list: `DLLs` is `dlls[]`."""
    field = f"{name_key(name).removesuffix('[]')}[]"
    return field if field in LIST_FIELDS else None


def is_pe(fields: Iterable[str]) -> bool:
    """Whether a PE file has all of these fields, so that a model of them can judge files."""
    return all(name_key(name) in _PE_NAMES for name in fields)
