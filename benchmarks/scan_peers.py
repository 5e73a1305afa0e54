"""The scripts that `scanning.py` compares Fedra with. Each prints one line of JSON per file.

python -m benchmarks.scan_peers lief FOLDER FOREST
python -m benchmarks.scan_peers pefile FOLDER
"""

import hashlib
import json
import pickle
import sys
import zlib
from pathlib import Path

_OPTIONAL_HEADER = (
    "major_linker_version", "minor_linker_version", "sizeof_code", "sizeof_initialized_data",
    "sizeof_uninitialized_data", "addressof_entrypoint", "baseof_code", "imagebase", "section_alignment",
    "file_alignment", "major_operating_system_version", "major_image_version", "major_subsystem_version",
    "sizeof_image", "sizeof_headers", "checksum", "dll_characteristics", "sizeof_stack_reserve",
    "sizeof_stack_commit", "sizeof_heap_reserve",
)  # fmt: skip
_HASHED_COLUMNS = 128


def lief_rows(paths):
    """Header fields, imports by name and sections with their entropy. The rest of LIEF's parser is off."""
    import lief

    lief.logging.disable()
    config = lief.PE.ParserConfig()
    for option in dir(config):
        if option.startswith("parse_"):
            setattr(config, option, option == "parse_imports")
    for path in paths:
        pe = lief.PE.parse(str(path), config)
        header, optional = pe.header, pe.optional_header
        imports = [(dll.name, [entry.name for entry in dll.entries]) for dll in pe.imports]
        yield [
            header.numberof_sections,
            header.characteristics,
            *(getattr(optional, name) for name in _OPTIONAL_HEADER),
            *[part for directory in pe.data_directories for part in (directory.rva, directory.size)][:4],
            len(imports),
            sum(len(functions) for _, functions in imports),
            *_hashed((dll.lower(), 1) for dll, _ in imports),
            *_hashed((name, 1) for _, functions in imports for name in functions if name),
            *_hashed(trait for section in pe.sections for trait in _traits(section)),
        ]


def _traits(section):
    return (
        (f"{section.name} raw", section.sizeof_raw_data),
        (f"{section.name} virtual", section.virtual_size),
        (f"{section.name} {section.characteristics}", 1),
        (f"{section.name} entropy", section.entropy),
    )


def _hashed(named_values):
    """A forest takes a fixed number of columns."""
    columns = [0] * _HASHED_COLUMNS
    for name, value in named_values:
        columns[zlib.crc32(ascii(name).encode()) % _HASHED_COLUMNS] += value
    return columns


def scan_with_lief(paths, forest):
    scores = pickle.loads(Path(forest).read_bytes()).predict_proba(list(lief_rows(paths)))[:, 1]
    for path, score in zip(paths, scores.tolist(), strict=True):
        print(json.dumps({"path": str(path), "sha256": _sha256(path), "score": score}))


def extract_with_pefile(paths):
    import pefile

    for path in paths:
        pe = pefile.PE(path)
        headers = vars(pe.DOS_HEADER) | vars(pe.FILE_HEADER) | vars(pe.OPTIONAL_HEADER)
        fields = {name: value for name, value in headers.items() if type(value) is int}
        dlls = getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
        fields["TotalDLLCalls"] = sum(len(dll.imports) for dll in dlls)
        fields["dlls"] = [dll.dll.decode() for dll in dlls]
        fields["functions"] = [one.name.decode() for dll in dlls for one in dll.imports if one.name]
        fields["sections"] = [
            (repr(one.Name), one.SizeOfRawData, one.Misc_VirtualSize, one.Characteristics, one.get_entropy())
            for one in pe.sections
        ]
        print(json.dumps({"path": str(path), "sha256": _sha256(path)} | fields))


def files_under(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def _sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


if __name__ == "__main__":
    peer, folder, *rest = sys.argv[1:]
    {"lief": scan_with_lief, "pefile": extract_with_pefile}[peer](files_under(folder), *rest)
