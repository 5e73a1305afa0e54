import hashlib
import os
import random
import struct
import time

import pefile
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.agreement import full_lists, full_parse
from fedra.data.extraction import FailureKind, Unpacking
from fedra.data.listings import unpack
from fedra.data.schema import FUNCTIONS, LIST_FIELDS, PE_FIELDS
from fedra.extractor.parser import parse_bytes
from fedra.testbed.synthetic_pe import AMD64, ARM64, I386, Blueprint, build
from tests.scanning.specimens import PROGRAM, damaged, extract_here, extractions, zipped

WIDE = build(Blueprint(machine=AMD64, imports=(4, 1, 6)))
DIRECTORY_COUNT, DIRECTORIES = 0x80 + 116, 0x80 + 120
IMPORT_SECTION = 0x600


def patched(content, offset, *words):
    result = bytearray(content)
    struct.pack_into(f"<{len(words)}I", result, offset, *words)
    return bytes(result)


def lists_of(content):
    return {LIST_FIELDS[name]: unpack(packed) for name, packed in parse_bytes(content).lists.items()}


@pytest.mark.parametrize("machine", [I386, AMD64, ARM64])
def test_every_field_agrees_with_a_full_parse(machine):
    content = build(Blueprint(machine=machine, imports=(7, 2), extra_sections=2))
    found = parse_bytes(content)
    assert tuple(found.fields) == PE_FIELDS
    assert found.fields == full_parse(content)
    assert lists_of(content) == full_lists(content)
    assert (found.fields["NumberOfDLLs"], found.fields["TotalDLLCalls"], found.fields["EmptySections"]) == (
        2,
        9,
        2,
    )
    assert (found.sha256, found.flags, found.failure) == (hashlib.sha256(content).hexdigest(), (), None)


def test_what_the_format_leaves_out_is_zero_as_in_public_tables():
    assert parse_bytes(WIDE).fields["BaseOfData"] == 0
    two_directories = parse_bytes(patched(PROGRAM, DIRECTORY_COUNT, 2)).fields
    assert (two_directories["IAT_VA"], two_directories["TotalDLLCalls"]) == (0, 8)


def test_a_dotnet_file_has_its_directory():
    fields = parse_bytes(patched(PROGRAM, DIRECTORIES + 14 * 8, 0x1008, 72)).fields
    assert (fields["COM_DESCRIPTOR_VA"], fields["COM_DESCRIPTOR_Size"]) == (0x1008, 72)


def test_no_imports_are_zero_and_unreadable_imports_are_absent():
    assert parse_bytes(patched(PROGRAM, DIRECTORIES + 8, 0, 0)).fields["TotalDLLCalls"] == 0
    found = parse_bytes(patched(PROGRAM, DIRECTORIES + 8, 0x7000000))
    assert found.flags == ("damaged-imports",)
    assert set(PE_FIELDS) - set(found.fields) == {"NumberOfDLLs", "TotalDLLCalls"}


def test_one_bad_import_entry_leaves_the_others_and_a_flag():
    found = parse_bytes(patched(PROGRAM, IMPORT_SECTION, 0x7000000, 0, 0, 0x7000000, 0x7000000))
    assert (found.fields["TotalDLLCalls"], found.flags) == (5, ("damaged-imports",))


@pytest.mark.parametrize("count", [4800, 9600])
def test_thousands_of_imports_are_all_counted(count):
    found = parse_bytes(build(Blueprint(imports=(count // 2, count // 2))))
    assert (found.fields["TotalDLLCalls"], found.flags) == (count, ())


def test_an_import_counts_whatever_signs_its_name_has():
    name = pefile.PE(data=PROGRAM).DIRECTORY_ENTRY_IMPORT[0].imports[0].name
    for sign in (b"%", b"#"):
        assert parse_bytes(PROGRAM.replace(name, sign + name[1:])).fields["TotalDLLCalls"] == 8


@pytest.mark.parametrize("word", [3, 4], ids=["name", "address table"])
def test_imports_end_where_the_loader_stops(word):
    fields = parse_bytes(
        patched(build(Blueprint(imports=(3, 5, 7))), IMPORT_SECTION + 20 + 4 * word, 0)
    ).fields
    assert (fields["NumberOfDLLs"], fields["TotalDLLCalls"]) == (1, 3)


def test_trouble_becomes_flags():
    assert "truncated" in parse_bytes(PROGRAM[:-100]).flags
    assert parse_bytes(build(Blueprint(writable_code=True))).flags == ("writable-code",)
    assert parse_bytes(build(Blueprint(entry_offset=0x900000))).flags == ("odd-entry-point",)


def test_damage_differs_from_other_content():
    assert parse_bytes(b"").failure.kind == parse_bytes(b"hello").failure.kind == FailureKind.NOT_PE
    assert parse_bytes(PROGRAM[:0x90]).failure.reason.startswith("damaged PE file")


def test_odd_paths_are_errors(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "empty").touch()
    found = extract_here([tmp_path / name for name in ("fifo", "empty", "gone")], Unpacking())
    (fifo,), (empty,), (gone,) = found
    assert fifo.failure.reason == "cannot be read: not a regular file"
    assert empty.failure.kind == FailureKind.NOT_PE
    assert gone.failure.reason == "cannot be read: No such file or directory"


@given(damaged(PROGRAM) | damaged(WIDE))
def test_a_damaged_file_gives_an_error_or_what_pefile_gives(content):
    found = parse_bytes(content)
    assert bool(found.failure) != bool(found.fields)
    if found.fields:
        try:
            expected = full_parse(content)
        except (pefile.PEFormatError, AttributeError):  # in a directory that no field needs
            return
        assert found.fields.items() <= expected.items()
        assert lists_of(content).items() <= full_lists(content).items()


@given(
    st.lists(
        st.tuples(st.integers(0, 45), st.integers(0x1FF8, 0x2110) | st.integers(2**31, 2**31 + 2)), max_size=3
    )
)
def test_rewired_import_tables_are_counted_as_pefile_counts_them(changes):
    content = PROGRAM
    for word, value in changes:
        content = patched(content, IMPORT_SECTION + 4 * word, value)
    assert parse_bytes(content).fields.get("TotalDLLCalls", 0) == full_parse(content)["TotalDLLCalls"]
    assert lists_of(content).items() <= full_lists(content).items()


def test_no_imports_are_empty_lists_and_unreadable_imports_are_no_lists():
    without = lists_of(patched(PROGRAM, DIRECTORIES + 8, 0, 0))
    assert (without["dlls"], without["functions"]) == ([], [])
    assert list(lists_of(patched(PROGRAM, DIRECTORIES + 8, 0x7000000))) == ["sections"]


@pytest.mark.parametrize(("dll", "named"), [(b"WS2_32.dll\0", ["socket"]), (b"inert00.dll", [])])
def test_an_ordinal_is_listed_only_where_pefile_has_a_name_for_it(dll, named):
    content = build(Blueprint(imports=(2,))).replace(b"inert00.dll", dll)
    content = patched(content, IMPORT_SECTION + 40, 2**31 + 23)
    assert lists_of(content)["functions"] == ["No001", *named]
    assert parse_bytes(content).fields["TotalDLLCalls"] == 2


def test_a_thousand_overlapping_sections_take_one_pass():
    count, table = 1000, DIRECTORIES + 128
    headers = bytearray(patched(PROGRAM, DIRECTORIES + 8, 0, 0)[:table])
    struct.pack_into("<H", headers, 0x86, count)
    for number in range(count):
        place = ((number + 1) << 12, (32 << 20) - 999 * number, 0x10000 + 512 * number)
        headers += struct.pack("<8s4I12xI", b"\xffsame", 0x1000, *place, 0x40000040)
    content = bytes(headers).ljust(1 << 20, b"\0") + random.Random(0).randbytes(1 << 20) + bytes(31 << 20)
    started = time.process_time()
    sections = lists_of(content)["sections"]
    assert time.process_time() - started < 5
    assert (len(sections), sections[0]["Name"]) == (count, "\\xffsame")
    expected = pefile.PE(data=content, fast_load=True).sections[700].get_entropy()
    assert sections[700]["entropy"] == round(expected, 4)


def test_a_list_of_names_is_cut_at_its_limit_and_the_count_is_not(monkeypatch):
    monkeypatch.setattr("fedra.extractor.parser.MAX_LIST_BYTES", 10_000)
    found = parse_bytes(build(Blueprint(imports=(3000,))))
    assert 9900 < len(found.lists[FUNCTIONS]) <= 10_000
    assert (found.fields["TotalDLLCalls"], found.flags) == (3000, ("too-many-imports",))


def test_the_lists_of_all_members_share_one_limit():
    *programs, last = extractions(zipped({"a": PROGRAM, "b": WIDE}), list_bytes=700)
    assert [one.members for one in programs] == [("a",)]
    assert last.failure.reason.endswith("of imports and sections")
