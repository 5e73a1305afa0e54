"""Installers and packers are named, and only a known stub with readable content is excused."""

import dataclasses
import struct

import pefile
import pytest

from baseline import stubs
from fedra.data.extraction import KNOWN_STUB
from fedra.data.formats import SEVEN_ZIP_SIGNATURE
from fedra.extractor import installers
from fedra.extractor.files import parse_files
from fedra.scanning.scanner import Scanner
from fedra.testbed.synthetic_pe import Blueprint, build
from tests.extractor.packers import PACKERS
from tests.scanning.specimens import PROGRAM, aes_zipped, extract_here, extractions, trained_model, zipped
from tests.support.sites import program, put

CODE, DATA, RESOURCES = 0x400, 0x800, 0xA00
ENTRY_POINT, TLS_DIRECTORY = 0x80 + 40, 0x80 + 120 + 9 * 8


def packed(name, tmp_path, content=None):
    return PACKERS[name](put(tmp_path / name / "files" / "a.exe", content or program(1)).parent)


def changed(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def own_flags(content, **limits):
    (own,) = (one for one in extractions(content, **limits) if one.fields and not one.members)
    return own.flags


@pytest.fixture
def known(monkeypatch):
    """`PROGRAM` stands for 7-Zip's stub."""
    listed = {installers.code_digest(PROGRAM): installers.SEVEN_ZIP}
    monkeypatch.setattr(installers, "_known_stubs", lambda: listed)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (PROGRAM, ()),
        (build(Blueprint(code_name=b"UPX1")), ("packer:upx",)),
        (build(Blueprint(code_name=b".aspack")), ("packer:aspack",)),
        (PROGRAM + b"MEI\x0c\x0b\x0a\x0b\x0e" + bytes(80), ("installer:pyinstaller",)),
        (changed(PROGRAM, DATA, b"MEI\x0c\x0b\x0a\x0b\x0e"), ()),
        (changed(PROGRAM, RESOURCES + 99, b"rDlPtS\xcd\xe6\xd7\x7b\x0b\x2a"), ("installer:inno",)),
        (changed(PROGRAM, 0x30, b"Inno"), ("installer:inno",)),
        (PROGRAM + zipped({"a": b"text"}), ("installer:zip-sfx",)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_marks_become_flags(content, flags):
    assert own_flags(content) == flags


@pytest.mark.parametrize("name", ["NSIS", "NSIS, solid"])
def test_an_installer_from_debians_makensis_is_judged_by_its_content(name, tmp_path):
    scanner = Scanner(dataclasses.replace(trained_model(), threshold=0.0))  # it flags all that it judges
    member, stub = scanner.files(parse_files([("setup", packed(name, tmp_path))], extract=extract_here))
    assert (member.path.endswith("a.exe"), member.verdict) == (True, "ransomware")
    assert (stub.path, stub.verdict, stub.family) == ("setup", "benign", None)
    assert {"installer:nsis", KNOWN_STUB} <= set(stub.flags)


def test_an_installers_content_does_not_excuse_another_program(tmp_path):
    installer = packed("NSIS", tmp_path)
    content = PROGRAM + installer[pefile.PE(data=installer).get_overlay_data_start_offset() :]
    scanner = Scanner(dataclasses.replace(trained_model(), threshold=0.0))
    own, member = scanner.files(parse_files([("setup", content)], extract=extract_here))
    assert (own.verdict, member.verdict) == ("ransomware", "ransomware")
    assert "installer:nsis" in own.flags


@pytest.mark.usefixtures("known")
def test_other_resources_leave_a_stub_known(tmp_path):
    stub = changed(PROGRAM, RESOURCES + 99, b"an icon")
    assert own_flags(stub + packed("7z", tmp_path)) == ("installer:7z-sfx", KNOWN_STUB)


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize(
    ("offset", "replacement"),
    [
        (CODE + 9, b"\x90"),
        (DATA + 9, b"\x01"),
        (ENTRY_POINT, b"\x01"),
        (PROGRAM.index(b"No001"), b"Go"),
        (TLS_DIRECTORY, struct.pack("<2I", 0x4000, 24)),
        (PROGRAM.index(b".rsrc") + 39, b"\x60"),
        (RESOURCES + 99, SEVEN_ZIP_SIGNATURE),
    ],
    ids=["code", "data", "entry point", "import", "TLS", "executable resources", "an earlier archive"],
)
def test_a_changed_stub_is_not_known(offset, replacement, tmp_path):
    assert own_flags(changed(PROGRAM, offset, replacement) + packed("7z", tmp_path)) == ("installer:7z-sfx",)


@pytest.mark.usefixtures("known")
def test_a_known_stub_is_not_excused_unless_all_of_its_own_content_was_read(tmp_path):
    archive = packed("7z", tmp_path)
    assert KNOWN_STUB not in own_flags(PROGRAM)
    assert KNOWN_STUB not in own_flags(PROGRAM + archive[:-20])
    assert KNOWN_STUB not in own_flags(PROGRAM + archive, members=0)
    assert KNOWN_STUB not in own_flags(PROGRAM + zipped({"decoy": program(1)}) + archive)
    assert KNOWN_STUB not in own_flags(PROGRAM + packed("7z", tmp_path / "b", aes_zipped("a", PROGRAM, "x")))


def test_the_list_takes_only_bare_stubs(tmp_path):
    put(tmp_path / "7zip/package/0a-7z.sfx", PROGRAM)
    put(tmp_path / "7zip/package/0b-7z.exe", program(1))
    put(tmp_path / "nsis/package/0c-zlib1.dll", program(2))
    assert stubs.lines(tmp_path) == [f"{installers.code_digest(PROGRAM)} installer:7z-sfx package/7z.sfx"]
