import base64
import binascii
import bz2
import gzip
import io
import lzma
import struct
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given

from tests.scanning.specimens import (
    PROGRAM,
    aes_zipped,
    damaged,
    extractions,
    mailed,
    zipcrypto_zipped,
    zipped,
)
from tests.support.sites import sha256

ZIP = zipped({"a.exe": PROGRAM})
MAIL = mailed({"a.exe": PROGRAM})
HASH = sha256(PROGRAM)
HEADERS = b"From: a@example.org\nTo: b@example.org\n"


def found(content, passwords=(), **limits):
    """Each item's place, with a program's hash or else its verdict and reason."""
    items = extractions(content, passwords, **limits)
    return [("!".join(["f", *one.members]), result_of(one)) for one in items]


def result_of(one):
    return f"{'skipped' if one.is_skipped else 'error'}: {one.failure}" if one.failure else one.sha256


def outcome(content, passwords=(), **limits):
    ((_, only),) = found(content, passwords, **limits)
    return only


def encoded(encoding, body):
    return (
        HEADERS + b"Content-Type: application/x-any\nContent-Transfer-Encoding: " + encoding + b"\n\n" + body
    )


UUENCODED = b"".join(
    [
        b"begin 644 a.exe\n",
        *(binascii.b2a_uu(PROGRAM[at:][:45]) for at in range(0, len(PROGRAM), 45)),
        b"`\nend\n",
    ]
)


def test_members_are_found_by_content_at_any_depth():
    inner = zipped({"folder/": b"", "folder/photo.jpg": PROGRAM, "notes.exe": b"text"})
    assert found(mailed({"Rechnung für Mai.zip": inner})) == [
        ("f!Rechnung für Mai.zip!folder/photo.jpg", HASH),
        ("f!Rechnung für Mai.zip!notes.exe", "skipped: neither a PE file nor a container"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"junk" + ZIP,
        ZIP + b"junk",
        zipped({}) + ZIP,
        b"MZ is how this text starts. " * 9 + gzip.compress(PROGRAM) + b"and this is how it ends",
        ZIP + zipped({"b.txt": b"text"}),
        zipped({"b.txt": b"text"}) + ZIP,
        zipped({"a\\b.exe": PROGRAM}).replace(b"a\\b", b"a/b", 1),
        zipped({"März.exe": PROGRAM}).replace("är".encode(), b"\xe4r_"),
        *(compress(PROGRAM) for compress in (gzip.compress, bz2.compress, lzma.compress)),
        gzip.compress(PROGRAM[:100]) + gzip.compress(PROGRAM[100:]),
        lzma.compress(b"") + bytes(40_000) + lzma.compress(PROGRAM[:100]) + lzma.compress(PROGRAM[100:]),
        bz2.compress(PROGRAM[:100]) + bz2.compress(PROGRAM[100:]) + b"junk",
        MAIL.replace(b"\n", b"\r"),
        MAIL.decode().encode("utf-16"),
        b"Held by the gateway\nQueue 7\n\n" + MAIL,
        MAIL.replace(b"base64", b"(as (ever)) base64;"),
        MAIL.replace(b"multipart/mixed", b"(all) multipart/mixed"),
        MAIL.replace(b"boundary=", b"border="),
        MAIL.replace(b"Invoice\n", b"Invoice\nfor May\nand June\n"),
        HEADERS + b"\nNot delivered.\n\n--- A copy of the message follows.\n\n" + MAIL,
        mailed({"a.txt": b"text"}) + MAIL,
        encoded(
            b"base64", b"".join(base64.encodebytes(PROGRAM[at:][:100]) for at in range(0, len(PROGRAM), 100))
        ),
        encoded(b"base64", base64.encodebytes(PROGRAM) + b"\n____\nA mailing list, at a=b\n"),
        encoded(b"base64", base64.encodebytes(PROGRAM).replace(b"\n", b" !\n")),
        encoded(b"quoted-printable", binascii.b2a_qp(PROGRAM, istext=False)).replace(b"\n", b"\r"),
        encoded(b"x-uue", UUENCODED),
        encoded(b"binary", PROGRAM),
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
    assert [result for _, result in found(content) if not result.startswith("skipped")] == [HASH]


def test_a_self_extracting_zip_is_a_program_and_a_container():
    assert found(PROGRAM + ZIP) == [("f", sha256(PROGRAM + ZIP)), ("f!a.exe", HASH)]
    assert found(PROGRAM + ZIP[:-30])[-1][1].startswith("error: damaged zip")


def test_a_zip_at_a_files_end_is_read_though_a_member_ends_alike_and_no_error_comes_twice():
    decoy, real = (zipped({"a.exe": one}, zipfile.ZIP_STORED) for one in (bytes(len(PROGRAM)), PROGRAM))
    assert ("f!a.exe", HASH) in found(lzma.compress(decoy) + real)
    assert outcome(encoded(b"binary", aes_zipped("a.exe", PROGRAM, "infected"))) == "error: encrypted"


def test_names_in_plain_utf_8_are_read_as_that():
    name = "März.exe".encode()
    assert found(zipped({"XXXXX.exe": PROGRAM}).replace(b"XXXXX.exe", name)) == [("f!März.exe", HASH)]
    assert found(MAIL.replace(b"a.exe", name)) == [("f!März.exe", HASH)]


def test_a_program_that_only_knows_an_archives_signature_is_a_program():
    archiver = PROGRAM[:-16] + b"7z\xbc\xaf\x27\x1c\0\4Rar!\x1a\7\1\0"
    assert outcome(archiver) == sha256(archiver)


UNREAD_MAIL = {
    "S/MIME": HEADERS + b"Content-Type: application/pkcs7-mime; smime-type=enveloped-data\n\n0\x80",
    "PGP/MIME": MAIL.replace(b"multipart/mixed", b"multipart/encrypted"),
    "inline PGP": HEADERS + b"\n-----BEGIN PGP MESSAGE-----\n\nhQEM\n",
    "split": HEADERS + b"Content-Type: message/partial; number=2\n\n" + base64.encodebytes(PROGRAM),
    "yEnc": HEADERS + b"\n=ybegin line=128 size=2 name=a.exe\nw\x84\n=yend size=2\n",
    "unknown encoding": MAIL.replace(b"base64", b"base65"),
    "two encodings": encoded(b"7bit\nContent-Transfer-Encoding: base64", base64.encodebytes(PROGRAM)),
    "quoted": HEADERS + b"\n" + b"".join(b"> " + line for line in MAIL.splitlines(keepends=True)),
    "uuencoded": HEADERS + b"\nHello\n\n" + UUENCODED,
    "broken last header": MAIL.replace(b'filename="a.exe"', b"\nfilename=a.exe;;;  abc"),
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
        mailed({"report.xml.gz": gzip.compress(b"<feedback/>"), "a.docx": zipped({"a": b"1", "b": b"2"})}),
        encoded(b"7-bit", b"Hello"),
        HEADERS + b"Content-Type: text/rfc822-headers\n\n" + MAIL.partition(b"\n\n")[0],
        b"MZ" + struct.pack("<13H", 0, 2, 0, 2, 0, 0xFFFF, 0, 0xB8, 0, 0, 0, 0x1C, 0) + bytes(999),
        PROGRAM.replace(b"PE\0\0", b"NE\5\1"),
        b"\x60\xea is how this text happens to start" * 9,
        b"\x7fELF" + bytes(99) + PROGRAM,
        bytes(510) + b"\x55\xaa",
        HEADERS + b"and a note",
        HEADERS + b"\nNot delivered. Its headers were:\n\nContent-Transfer-Encoding: base64\n",
    ],
)
def test_what_holds_no_program_is_skipped(content):
    assert outcome(content).startswith("skipped")


UNOPENED = {
    "LZ4": b"\x04\x22\x4d\x18" + bytes(20),
    "LZ4 file": b"\x02\x21\x4c\x18" + bytes(20),
    "lzop": b"\x89LZO\0\r\n\x1a\n" + bytes(20),
    "DMG": bytes(99) + b"koly\0\0\0\4\0\0\2\0".ljust(512, b"\0"),
    "TNEF": b"\x78\x9f\x3e\x22" + bytes(20),
    "uuencoded": UUENCODED.replace(b"644", b"640"),
    "other data with a program": b"GIF89a" + bytes(99) + PROGRAM,
    "damaged 7z": b"7z\xbc\xaf\x27\x1c\0\4",
    "damaged ISO": bytes(0x8000) + b"\1CD001\1",
    "damaged compound": bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504),
    "damaged gzip": gzip.compress(b"Some text." * 99)[:-20],
    "damaged PDF": b"%PDF-1.7\n",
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
    assert outcome(zipped({"inner": content}), ["wrong", "infected"]) == HASH


def test_each_limit_is_exact_and_named():
    size = len(PROGRAM)
    assert (
        outcome(zipped({"z": ZIP}), depth=2)
        == outcome(ZIP, members=1, member_bytes=size, total_bytes=size)
        == HASH
    )
    assert "1 containers" in outcome(zipped({"z": ZIP}), depth=1)
    assert "1 members" in outcome(zipped({"z": ZIP}), members=1)
    assert "1 members" in outcome(MAIL, members=1)
    assert "per member" in outcome(ZIP, member_bytes=size - 1)
    assert "unpacks to more" in outcome(ZIP, total_bytes=size - 1)
    assert "per message" in outcome(MAIL, mail_bytes=len(MAIL) - 1)


def test_nested_bombs_share_one_budget():
    layer = zipped({str(number): PROGRAM + bytes(1 << 16) for number in range(10)})
    bomb = zipped({str(number): layer for number in range(100)})
    results = [result for _, result in found(bomb, total_bytes=1 << 20)]
    assert 0 < results.count(sha256(PROGRAM + bytes(1 << 16))) < 16
    assert results[-1] == "error: unpacks to more than the limit of 1 MiB"


@pytest.mark.parametrize("size", [0, 100])
def test_a_zip_whose_directory_lies_about_a_member_is_an_error(size):
    content = bytearray(ZIP)
    struct.pack_into("<3I", content, content.rindex(b"PK\1\2") + 16, 0, size, size)
    assert found(bytes(content))[-1][1].startswith("error: damaged")


def test_a_member_that_the_directory_leaves_out_is_read_too():
    files = io.BytesIO()
    with zipfile.ZipFile(files, "w") as archive:
        for name, content in (("a.txt", b"text"), ("b.exe", PROGRAM), ("c.txt", b"text")):
            archive.writestr(name, content)
        del archive.filelist[1]
    assert ("f!b.exe", HASH) in found(files.getvalue())


def test_a_large_member_is_held_only_if_it_may_hold_a_program():
    padding = bytes(40 << 20)
    tracemalloc.start()
    try:
        assert outcome(gzip.compress(padding, 1) * 3).startswith("skipped")
        assert tracemalloc.get_traced_memory()[1] < 60 << 20
    finally:
        tracemalloc.stop()
    assert outcome(gzip.compress(PROGRAM + padding, 1)) == sha256(PROGRAM + padding)
    assert "per member" in outcome(gzip.compress(padding + ZIP, 1))


def test_what_could_not_be_bounded_is_refused():
    nested = b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(2000))
    assert "nested" in outcome(HEADERS + nested)
    assert "MIME header" in outcome(HEADERS + b'Content-Type: a/b; c="' + b";" * 100_000 + b"\n\n")
    assert "lines" in outcome(HEADERS + b"\nx" * 1_000_001)


@pytest.mark.parametrize("content", [ZIP[:-30], ZIP[:60], zipped({"named like a folder/": PROGRAM})], ids=len)
def test_a_damaged_container_is_an_error(content):
    assert found(content)[-1][1].startswith("error: damaged")


@given(damaged(zipped({"a.exe": PROGRAM, "b.zip": ZIP})) | damaged(zipcrypto_zipped("a", PROGRAM[:200], "x")))
def test_a_damaged_zip_gives_whole_members_or_says_why_not(content):
    results = [result for _, result in found(content, ["x"])]
    assert results
    assert all(result == HASH or result.startswith(("error", "skipped")) for result in results)


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_a_later_stream_that_is_damaged_is_an_error(compress):
    later = bytearray(compress(PROGRAM))
    later[-3] ^= 1
    assert found(compress(b"") + later)[-1][1].startswith("error: damaged")


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE])
def test_a_link_or_device_in_a_tar_may_state_a_size_but_not_have_content(kind):
    entry = tarfile.TarInfo("a.exe")
    entry.type, entry.size = kind, len(PROGRAM)
    after = tarfile.TarInfo("empty").tobuf() + bytes(1024)
    assert outcome(entry.tobuf() + after).startswith("skipped")
    assert outcome(entry.tobuf() + PROGRAM + bytes(-len(PROGRAM) % 512) + after).startswith("error: damaged")
