"""Each format as real tools write it, and damaged ones beside 7-Zip and bsdtar."""

import functools
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.extractor.packers import ENCRYPTING, PACKERS, compound, disk, shell
from tests.scanning.specimens import damaged, extractions, zipped
from tests.support.sites import program, put, sha256

FILES = {"first.exe": program(1), "notes.txt": b"Some text.\n" * 50, "second.dat": program(2)}
PROGRAMS = {sha256(program(1)), sha256(program(2))}


@functools.cache
def packed(packer, only=tuple(FILES)):
    with TemporaryDirectory() as folder:
        for name in only:
            put(Path(folder, "files", name), FILES[name])
        return packer(Path(folder, "files"))


def programs_in(found):
    return [one.sha256 for one in found if one.members and not one.failure]


def errors_in(found):
    return [str(one.failure) for one in found if one.failure and not one.is_skipped]


@pytest.mark.parametrize("name", PACKERS)
def test_each_program_is_found_once_under_its_name(name, tmp_path):
    content = packed(PACKERS[name])
    for found in map(extractions, (content, zipped({"inner": content}), put(tmp_path / "file", content))):
        assert errors_in(found) == []
        assert sorted(one for one in programs_in(found) if one in PROGRAMS) == sorted(PROGRAMS)
        (first,) = (one for one in found if one.sha256 == sha256(program(1)))
        assert first.members[-1].lower().endswith("first.exe")


@pytest.mark.parametrize("name", [name for name in PACKERS if "NSIS" not in name and "self" not in name])
def test_a_container_without_programs_is_one_skipped_line(name):
    (only,) = extractions(packed(PACKERS[name], ("notes.txt",)))
    assert (only.is_skipped, only.members) == (True, ())
    assert only.failure.reason.endswith("without programs")


@pytest.mark.parametrize("name", ENCRYPTING)
def test_an_encrypted_container_needs_its_password(name):
    content = packed(ENCRYPTING[name])
    assert set(errors_in(extractions(content))) == {"encrypted"}
    assert set(errors_in(extractions(content, ["wrong"]))) == {"encrypted, and no password opens it"}
    found = extractions(zipped({"inner": content}), ["wrong", "infected"])
    assert (errors_in(found), set(programs_in(found))) == ([], PROGRAMS)


@pytest.mark.parametrize("name", ["7z", "CAB", "RAR", "tar, gnu", "tar, bzip2", "tar, xz", "ISO", "PDF"])
def test_a_zip_after_another_container_is_read_too(name):
    found = extractions(packed(PACKERS[name]) + zipped({"third.exe": program(3)}))
    assert sha256(program(3)) in programs_in(found)


@pytest.mark.parametrize("name", ["7z", "CAB", "RAR"])
def test_an_archive_after_a_pdf_is_read(name):
    found = extractions(packed(PACKERS["PDF"], ("notes.txt",)) + packed(PACKERS[name]))
    assert (errors_in(found), set(programs_in(found))) == ([], PROGRAMS)


@pytest.mark.parametrize(
    "packer",
    [
        shell("bsdtar --format iso9660 --options zisofs -cf ../out *"),
        shell("bsdtar --format warc -cf ../out *"),
        disk("dos", "qemu-img convert -O parallels ../disk ../out"),
        compound(lambda number, name, content: [("EncryptedPackage", content[::-1])]),
    ],
)
def test_what_hides_its_programs_is_an_error(packer):
    assert errors_in(extractions(packed(packer)))


def unpacked_by(command, content):
    """The programs that a tool gets whole out of a container, whatever it complains of."""
    with TemporaryDirectory() as folder:
        source = put(Path(folder, "source"), content)
        subprocess.run(command.format(source), shell=True, cwd=folder, capture_output=True, timeout=60)
        files = (path for path in Path(folder).rglob("*") if path.is_file() and path != source)
        return {sha256(path.read_bytes()) for path in files} & PROGRAMS


UNPACKERS = ("7zz x -y -p- -o7 {}", "bsdtar -xf {} --no-same-owner", "cat {} | bsdtar -xf - --no-same-owner")
CROSS_CHECKED = (
    "zip",
    "zip, streamed",
    "7z",
    "RAR",
    "CAB",
    "tar, gnu",
    "tar, v7",
    "tar, gzip",
    "cpio, newc",
    "ar",
)


@pytest.mark.skipif(not (shutil.which("7zz") and shutil.which("bsdtar")), reason="needs 7-Zip and bsdtar")
@settings(max_examples=4 * settings.default.max_examples)
@given(st.data())
def test_what_an_unpacker_gets_out_has_a_verdict_or_there_is_an_error(data):
    whole = packed(PACKERS[data.draw(st.sampled_from(CROSS_CHECKED))])
    after = data.draw(st.sampled_from([b"", b"junk", bytes(600), whole]))
    before = data.draw(st.sampled_from([b"", b"", b"junk"]))
    content = before + data.draw(damaged(whole)) + after
    found = extractions(content)
    if not errors_in(found):
        for command in UNPACKERS:
            assert unpacked_by(command, content) <= set(programs_in(found)), command
