"""The names of the raw PE fields. Header fields keep pefile's names."""

SCHEMA_VERSION = 1
"""Raised whenever a field changes its meaning. Sites and models with different versions do not mix."""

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


_PE_KEYS = frozenset(name.casefold().replace("_", "") for name in PE_FIELDS)


def name_key(name: str) -> str:
    """The spelling under which the names of fields and columns are compared: `size_of_code` is SizeOfCode."""
    words = name.casefold().replace("_", " ").split()
    return "".join(words) if "".join(words) in _PE_KEYS else " ".join(words)
