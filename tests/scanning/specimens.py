"""Inert files, containers and a small model for the tests of extraction and scanning."""

import functools
import io
import struct
import zipfile
import zlib
from email.message import EmailMessage

import pyzipper
from hypothesis import strategies as st

from fedra.data.labels import Classes
from fedra.extractor.containers import extract_all
from fedra.extractor.members import Budget, ContainerLimits
from fedra.learning.model import Model
from fedra.learning.recipes import make_plan
from fedra.testbed import synthetic
from fedra.testbed.synthetic_pe import Blueprint, build

PROGRAM = build(Blueprint(imports=(3, 5), resource_size=0x200))


def extractions(content, passwords=(), **limits):
    found = []
    extract_all(content, passwords, Budget(ContainerLimits(**limits)), found.append)
    return found


def extract_here(items, unpacking):
    """An extractor without processes."""
    return (extractions(item, unpacking.passwords) for item in items)


@functools.cache
def trained_model():
    from fedra.learning.training import train

    samples = synthetic.samples(0, 30, 200)
    plan = make_plan("default", samples.fields, Classes.of(samples.labels.tolist()), samples)
    values, targets = samples.select(plan.fields).values, plan.classes.targets(samples.labels)
    weights = plan.network.initial(0)
    for seed in range(6):
        weights = train(plan, weights, values, targets, seed, samples.listings)
    return Model(plan, weights, version=7)


def known_file(label):
    """A file that `trained_model` was trained on."""
    return next(content for name, content in synthetic.generate(0, 1, 1) if name == label)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, method)
    return content.getvalue()


def aes_zipped(name, member, password):
    content = io.BytesIO()
    with pyzipper.AESZipFile(content, "w", pyzipper.ZIP_DEFLATED, encryption=pyzipper.WZ_AES) as archive:
        archive.setpassword(password.encode())
        archive.writestr(name, member)
    return content.getvalue()


def zipcrypto_zipped(name, member, password):
    """No library here writes the old cipher, so this follows section 6.1 of PKWARE's APPNOTE."""
    keys = [0x12345678, 0x23456789, 0x34567890]

    def crc(value, byte):
        return zlib.crc32(bytes([byte]), value ^ 0xFFFFFFFF) ^ 0xFFFFFFFF

    def encrypt(byte):
        mask = keys[2] | 2
        keys[0] = crc(keys[0], byte)
        keys[1] = ((keys[1] + (keys[0] & 0xFF)) * 134775813 + 1) & 0xFFFFFFFF
        keys[2] = crc(keys[2], keys[1] >> 24)
        return byte ^ ((mask * (mask ^ 1)) >> 8) & 0xFF

    for byte in password.encode():
        encrypt(byte)
    checksum = zlib.crc32(member)
    sealed = bytes(map(encrypt, bytes(11) + bytes([checksum >> 24]) + member))
    content = bytearray(zipped({name: sealed}, zipfile.ZIP_STORED))
    for flags in (6, content.rindex(b"PK\1\2") + 8):
        content[flags] |= 1
        struct.pack_into("<3I", content, flags + 8, checksum, len(sealed), len(member))
    return bytes(content)


def mailed(attachments):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.org", "b@example.org", "Invoice"
    message.set_content("See the attachment.")
    for name, content in attachments.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    if attachments:
        message.set_boundary(f"part-{len(message.get_payload()[-1].get_payload())}")
    return message.as_bytes()


@st.composite
def damaged(draw, content):
    """The content with a few stretches overwritten, and perhaps cut short."""
    result = bytearray(content)
    used = [offset for offset in range(len(content)) if any(content[max(0, offset - 4) : offset + 4])]
    patches = st.sampled_from([b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\x80"]) | st.binary(min_size=1, max_size=4)
    for index, patch in draw(st.lists(st.tuples(st.integers(0, len(used) - 1), patches), max_size=6)):
        result[used[index] : used[index] + len(patch)] = patch
    return bytes(result[: draw(st.none() | st.integers(0, len(content)))])
