"""Check that `fedra extract` reads every file of a folder and agrees with a full pefile parse on each field.

python -m benchmarks.agreement FOLDER
"""

import argparse
import hashlib
import json
import struct
import subprocess
import sys
from pathlib import Path

import pefile

from fedra.data.schema import DIRECTORIES, DOS_HEADER, FILE_HEADER, OPTIONAL_HEADER, RECORD_FIELDS


def full_parse(content):
    """The fields, from pefile's own objects and with none of the extractor's code."""
    pe = pefile.PE(data=content)
    headers = vars(pe.DOS_HEADER) | vars(pe.FILE_HEADER) | {"BaseOfData": 0} | vars(pe.OPTIONAL_HEADER)
    fields = {name: headers[name] for name in DOS_HEADER + FILE_HEADER + OPTIONAL_HEADER}
    listed = {entry.name: (entry.VirtualAddress, entry.Size) for entry in pe.OPTIONAL_HEADER.DATA_DIRECTORY}
    for name in DIRECTORIES:
        fields[f"{name}_VA"], fields[f"{name}_Size"] = listed.get(f"IMAGE_DIRECTORY_ENTRY_{name}", (0, 0))
    sections, dlls = pe.sections, loaded_dlls(pe)
    raw, virtual = [s.SizeOfRawData for s in sections] or [0], [s.Misc_VirtualSize for s in sections] or [0]
    holders = [n for n, s in enumerate(sections, 1) if s.contains_rva(fields["AddressOfEntryPoint"])]
    return fields | {
        "SectionsMinRawSize": min(raw),
        "SectionsMaxRawSize": max(raw),
        "SectionsMinVirtualSize": min(virtual),
        "SectionsMaxVirtualSize": max(virtual),
        "ExecutableSections": sum(s.IMAGE_SCN_MEM_EXECUTE for s in sections),
        "WritableSections": sum(s.IMAGE_SCN_MEM_WRITE for s in sections),
        "WritableExecutableSections": sum(
            s.IMAGE_SCN_MEM_EXECUTE and s.IMAGE_SCN_MEM_WRITE for s in sections
        ),
        "EmptySections": sum(s.SizeOfRawData == 0 for s in sections),
        "EntryPointSection": holders[0] if holders else 0,
        "NumberOfDLLs": len(dlls),
        "TotalDLLCalls": sum(len(dll.imports) for dll in dlls),
    }


def full_lists(content):
    """The lists by their keys in a record, likewise."""
    pe = pefile.PE(data=content, fast_load=True)
    pe.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
    dlls = loaded_dlls(pe)
    return {
        "dlls": sorted({dll.dll.decode() for dll in dlls}),
        "functions": sorted({one.name.decode() for dll in dlls for one in dll.imports if one.name}),
        "sections": [
            {
                "Name": section.Name.rstrip(b"\0").decode(errors="backslashreplace"),
                "SizeOfRawData": section.SizeOfRawData,
                "Misc_VirtualSize": section.Misc_VirtualSize,
                "Characteristics": section.Characteristics,
                "entropy": round(section.get_entropy(), 4),
            }
            for section in pe.sections
        ],
    }


def loaded_dlls(pe):
    """pefile reads on past a descriptor without a name or an address table, where the loader stops."""
    dlls = getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
    if not dlls:
        return []
    first = pe.get_offset_from_rva(pe.OPTIONAL_HEADER.DATA_DIRECTORY[1].VirtualAddress)

    def is_reached(dll):
        descriptors = pe.__data__[first : dll.struct.get_file_offset() + 20]
        return all(all(pair) for pair in struct.iter_unpack("<12x2I", descriptors))

    return list(filter(is_reached, dlls))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that holds only PE files")
    folder = parser.parse_args().folder
    output = subprocess.run([sys.executable, "-m", "fedra", "extract", folder], stdout=subprocess.PIPE).stdout
    records = {record["path"]: record for record in map(json.loads, output.splitlines())}
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    agreed = 0
    for path in files:
        content, record = path.read_bytes(), records.get(str(path), {})
        expected = full_parse(content) | full_lists(content) | {"sha256": hashlib.sha256(content).hexdigest()}
        if differing := [name for name in expected if record.get(name) != expected[name]]:
            print(f"{path}: {', '.join(differing) if record else 'no record'}")
        else:
            agreed += 1
    print(f"{agreed:,} of {len(files):,} files agree on SHA-256 and all {len(RECORD_FIELDS)} fields")
    sys.exit(not files or agreed < len(files))


if __name__ == "__main__":
    main()
