import base64
import binascii
import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile

import pytest
from hypothesis import given

from fedra.data.extraction import Candidate
from fedra.extractor.containers import unpack
from fedra.extractor.formats import ContainerLimits
from tests.scanning.specimens import PROGRAM, aes_zipped, damaged, mailed, zipcrypto_zipped, zipped

ZIP = zipped({"a.exe": PROGRAM})
MAIL = mailed({"a.exe": PROGRAM})
HEADERS = b"From: a@example.org\nTo: b@example.org\n"


def found(content, passwords=(), **limits):
    """Each item's place, with its content or its verdict and reason."""
    return [
        (str(item.place), item.content if isinstance(item, Candidate) else f"{item.verdict}: {item.reason}")
        for item in unpack("f", content, passwords, ContainerLimits(**limits))
    ]


def outcome(content, passwords=(), **limits):
    ((_, only),) = found(content, passwords, **limits)
    return only


def tarred():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.exe"))
    return content.getvalue()


def test_members_are_found_by_content_at_any_depth():
    inner = zipped({"folder/": b"", "folder/photo.jpg": PROGRAM, "notes.exe": b"text"})
    assert found(mailed({"Rechnung für Mai.zip": inner})) == [
        ("f!Rechnung für Mai.zip!folder/photo.jpg", PROGRAM),
        ("f!Rechnung für Mai.zip!notes.exe", "skipped: neither a PE file nor a container"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"junk" + ZIP,
        ZIP + b"junk",
        zipped({"named like a folder/": PROGRAM}),
        MAIL.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf\n" + MAIL,
        b"4711      \n" + MAIL + b'<?xml version="1.0"?>',
        b"Microsoft Mail Internet Headers Version 2.0\r\n" + MAIL,
        b"From a Mon\n" + MAIL.replace(b"See the", b"Hello,\n\nFrom now on, see the"),
        MAIL.replace(b"Invoice\n", b"Invoice\nfor May\n"),
        b"X-Padding: nothing at all\n" * 3000 + MAIL,
        MAIL.replace(b"base64", b"BASE64 "),
        b"From a Mon\n" + mailed({}) + b"\nFrom b Tue\n" + MAIL,
        HEADERS + b"Content-Type: message/rfc822\n\n" + MAIL,
        HEADERS
        + b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
        + base64.encodebytes(MAIL),
        HEADERS + b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(PROGRAM),
    ],
    ids=lambda _: "",
)
def test_a_program_is_found_however_its_container_was_saved(content):
    assert outcome(content) == PROGRAM


def test_a_self_extracting_zip_is_a_program_and_a_container():
    assert found(PROGRAM + ZIP) == [("f", PROGRAM + ZIP), ("f!a.exe", PROGRAM)]
    assert found(PROGRAM + ZIP[:-30])[1][1].startswith("error: damaged zip")


@pytest.mark.parametrize("name", ["7z", "RAR"])
@pytest.mark.parametrize("script", [b"", b';!@Install@!UTF-8!\nRunProgram="a.exe"\n;!@InstallEnd@!'])
def test_another_self_extracting_archive_is_not_passed_on_its_unpacker_alone(name, script):
    content = PROGRAM + script + UNOPENED[name]
    assert [result for _, result in found(content)] == [
        content,
        f"error: self-extracting {name} archive, which Fedra does not open",
    ]


def test_a_program_that_only_knows_an_archives_signature_is_a_program():
    archiver = PROGRAM[:-16] + UNOPENED["7z"] + UNOPENED["RAR"]
    assert outcome(archiver) == archiver


UUENCODED = b"begin 644 a.exe\n" + binascii.b2a_uu(PROGRAM[:45]) + b"`\nend\n"
UNREAD_MAIL = {
    "S/MIME": HEADERS + b"Content-Type: application/pkcs7-mime; smime-type=enveloped-data\n\n0\x80",
    "PGP/MIME": MAIL.replace(b"multipart/mixed", b"multipart/encrypted"),
    "inline PGP": HEADERS + b"\n-----BEGIN PGP MESSAGE-----\n\nhQEM\n",
    "split": HEADERS + b"Content-Type: message/partial; number=2\n\n" + base64.encodebytes(PROGRAM),
    "uuencoded": HEADERS + b"\nHello\n\n" + UUENCODED,
    "bounce": HEADERS + b"\nNot delivered.\n\n--- A copy of the message follows.\n\n" + MAIL,
    "broken header": MAIL.replace(b"Invoice\n", b"Invoice\nfor May\nand June\n"),
    "broken last header": MAIL.replace(b'filename="a.exe"', b"\nfilename=a.exe;;;  abc"),
    "after the end": mailed({"a.txt": b"text"}) + MAIL,
}


@pytest.mark.parametrize("name", UNREAD_MAIL)
def test_mail_whose_files_cannot_be_read_is_an_error(name):
    assert any(result.startswith("error") for _, result in found(UNREAD_MAIL[name]))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"Subject: a note\n",
        b"holds PK\5\6 by chance" * 3,
        zipped({}),
        mailed({}),
        HEADERS + b"and a note",
        HEADERS + b"\nNot delivered. Its headers were:\n\nContent-Transfer-Encoding: base64\n",
    ],
)
def test_what_holds_no_program_is_skipped(content):
    assert outcome(content).startswith("skipped")


UNOPENED = {
    "7z": b"7z\xbc\xaf\x27\x1c\0\4",
    "RAR": b"Rar!\x1a\7\1\0",
    "ISO": bytes(0x8000) + b"\1CD001\1",
    "MSI": bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504),
    "gzip": gzip.compress(PROGRAM),
    "bzip2": bz2.compress(PROGRAM),
    "xz": lzma.compress(PROGRAM),
    "LZMA": lzma.compress(PROGRAM, lzma.FORMAT_ALONE),
    "tar": tarred(),
    "ARJ": b"\x60\xea\x2b\0\x22",
    "disk image": b"\xeb\x3c\x90mkfs.fat".ljust(54, b"\0") + b"FAT16   ",
    "uuencoded": UUENCODED,
}


@pytest.mark.parametrize("name", UNOPENED)
def test_a_container_that_is_not_opened_is_an_error(name):
    assert outcome(UNOPENED[name]).startswith(f"error: {name}")
    assert outcome(zipped({"inner": UNOPENED[name]})).startswith(f"error: {name}")


@pytest.mark.parametrize("encrypt", [aes_zipped, zipcrypto_zipped])
def test_an_encrypted_member_needs_its_password(encrypt):
    content = encrypt("a.exe", PROGRAM, "infected")
    assert outcome(content) == "error: encrypted"
    assert outcome(content, ["wrong"]) == "error: encrypted, and no password opens it"
    assert outcome(zipped({"inner": content}), ["wrong", "infected"]) == PROGRAM


def test_each_limit_is_exact_and_named():
    size = len(PROGRAM)
    assert (
        outcome(zipped({"z": ZIP}), depth=2)
        == outcome(ZIP, members=1, member_bytes=size, total_bytes=size)
        == PROGRAM
    )
    assert "1 containers" in outcome(zipped({"z": ZIP}), depth=1)
    assert "1 members" in outcome(zipped({"z": ZIP}), members=1)
    assert "1 members" in outcome(MAIL, members=1)
    assert "per member" in outcome(ZIP, member_bytes=size - 1)
    assert "unpacks to more" in outcome(ZIP, total_bytes=size - 1)
    assert "per message" in outcome(MAIL, mail_bytes=len(MAIL) - 1)


def test_nested_bombs_share_one_budget():
    layer = zipped({str(number): bytes(1 << 16) for number in range(10)})
    bomb = zipped({str(number): layer for number in range(100)})
    *opened, last = found(bomb, total_bytes=1 << 20)
    assert len(opened) < 16
    assert last == ("f", "error: unpacks to more than the limit of 1 MiB")


def test_a_member_that_lies_about_its_size_is_an_error():
    content = bytearray(zipped({"bomb": bytes(1 << 20)}))
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 100)
    assert outcome(bytes(content)).startswith("error: damaged zip member")


def test_what_could_not_be_bounded_is_refused():
    assert "other than Deflate" in outcome(zipped({"a": PROGRAM}, zipfile.ZIP_BZIP2))
    directory = b"PK\1\2" + bytes(9 << 20)
    assert "directory is over" in outcome(directory + b"PK\5\6" + struct.pack("<8x2I2x", len(directory), 0))
    nested = b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(2000))
    assert "nested" in outcome(HEADERS + nested)
    assert "MIME header" in outcome(HEADERS + b'Content-Type: a/b; c="' + b";" * 100_000 + b"\n\n")
    assert "lines" in outcome(HEADERS + b"\nx" * 1_000_001)


@pytest.mark.parametrize(
    "content",
    [ZIP[:-30], ZIP + zipped({}), MAIL.replace(b"boundary=", b"border="), MAIL.replace(b"base64", b"base65")],
    ids=["cut zip", "joined zips", "no boundary", "unknown encoding"],
)
def test_a_damaged_container_is_an_error(content):
    assert outcome(content).startswith("error: damaged")


@given(damaged(zipped({"a.exe": PROGRAM, "b.zip": ZIP})) | damaged(zipcrypto_zipped("a", PROGRAM[:200], "x")))
def test_a_damaged_zip_gives_whole_members_or_says_why_not(content):
    results = [result for _, result in found(content, ["x"])]
    assert results
    assert all(result in (PROGRAM, PROGRAM[:200], content) for result in results if isinstance(result, bytes))
