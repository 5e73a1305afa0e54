"""Reading the parts of e-mail messages."""

import binascii
import email
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.message import Message
from typing import Any, BinaryIO

from fedra.data.formats import UUENCODED, Format, as_mail_text, mail_start, may_hold_program
from fedra.extractor.members import Budget, ContainerError, DamageError, Members, mebibytes

Part = tuple[str, bytes | ContainerError]
"""A file's name, or none for a text, with its content or why it has none."""

# The standard parser's time grows with lines times nesting, and with the square of a header's length.
_MAX_LINES = 1_000_000
_MAX_NESTING = 16
_MAX_MIME_HEADER = 2048

_MAILBOX_SEPARATOR = re.compile(rb"[\r\n](?=From [^\r\n]*\r?\n?[!-9;-~]+:)")  # a sentence may start with From
_QUOTED_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|\((?:\\.|[^()\\])*\)')
_SEALED = {
    "multipart/encrypted": "encrypted",
    "application/pkcs7-mime": "encrypted or wrapped with S/MIME",
    "application/x-pkcs7-mime": "encrypted or wrapped with S/MIME",
    "application/x-microsoft-rpmsg-message": "encrypted",
    "message/partial": "one piece of a message that was split",
}
_UUENCODINGS = ("x-uuencode", "uuencode", "x-uue", "uue")
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
_SPACE = b" \t\r\n"
_BASE64_LINES = re.compile(rb"^[> \t]*+[A-Za-z0-9+/]{40,}+(?:=*\s++[> \t]*+[A-Za-z0-9+/]++)*+", re.MULTILINE)
_PGP = re.compile(rb"^-----BEGIN PGP MESSAGE-----", re.MULTILINE)
_YENC_OR_BINHEX = re.compile(rb"^(?:=ybegin .*name=|\(This file must be converted with BinHex)", re.MULTILINE)


def read(file: BinaryIO, kind: Format, members: Members) -> None:
    for name, content in _all_parts(file, members.budget):
        (members.add if name else members.add_quietly)(name, content)


def _all_parts(file: BinaryIO, budget: Budget) -> Iterator[Part]:
    if file.seek(0, os.SEEK_END) > budget.limits.mail_bytes:
        raise ContainerError(f"over the limit of {mebibytes(budget.limits.mail_bytes)} per message")
    file.seek(0)
    content = as_mail_text(file.read())
    if max(content.count(b"\n"), content.count(b"\r")) > _MAX_LINES:
        raise ContainerError(f"over the limit of {_MAX_LINES:,} lines per message")
    budget.spend(size=len(content))
    start = mail_start(content[: 1 << 20]) or 0
    yield from _hidden_files(content[:start])
    content = content[start:]
    for text in _MAILBOX_SEPARATOR.split(content) if content.startswith(b"From ") else [content]:
        try:
            message = email.message_from_bytes(text, lambda: _Part(budget))
        except (ContainerError, MemoryError):
            raise
        except Exception as error:  # damage surfaces as many kinds of error
            raise DamageError("message", error) from error
        for part in message.walk():
            yield from _parts_of(part)


class _Part(Message):
    """A message that enforces the limits while the parser builds it, and keeps only its MIME headers."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        budget.spend(members=1)
        self.encodings: set[str] = set()
        """More than one only if its headers disagree."""
        self._nesting = 0

    def attach(self, payload: Any) -> None:
        payload._nesting = self._nesting + 1
        if payload._nesting > _MAX_NESTING:
            raise ContainerError(f"its parts are nested more than {_MAX_NESTING} deep")
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        name = name.lower()
        if name not in ("content-type", "content-disposition", "content-transfer-encoding"):
            return
        if len(value) > _MAX_MIME_HEADER:
            raise ContainerError(f"a MIME header is over the limit of {_MAX_MIME_HEADER} bytes")
        value = value.encode(errors="surrogateescape").decode(errors="replace").strip()  # RFC 6532
        if name == "content-transfer-encoding":
            self.encodings.add(_without_comments(value).lower().strip(' \t\r\n;"'))
        else:
            super().set_raw(name, _without_comments(value) if name == "content-type" else value)

    def get_content_type(self) -> str:
        """An attached message is a member like any other: the parser would not undo its encoding."""
        declared = super().get_content_type()
        opaque = declared.startswith("message/") or declared in _SEALED
        return "application/octet-stream" if opaque else declared


def _without_comments(value: str) -> str:
    """Comments may be nested, so each pass removes the innermost."""
    while (shorter := _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", value)) != value:
        value = shorter
    return value.strip()


def _parts_of(part: Any) -> Iterator[Part]:
    if part.is_multipart():
        for text in filter(None, (part.preamble, part.epilogue)):
            yield from _file_or_text("", text.encode(errors="surrogateescape"))
        return
    name = _name(part)
    body = part.get_payload(decode=True)  # as it was sent, since the parser never saw its encoding
    if reason := _SEALED.get(Message.get_content_type(part)):
        yield name, ContainerError(reason)
    elif len(part.encodings) > 1:
        yield name, DamageError("message", "a part has two transfer encodings")
    elif "base64" in part.encodings:
        yield from _base64_part(name, body)
    elif "quoted-printable" in part.encodings:
        yield from _file_or_text(name, binascii.a2b_qp(re.sub(rb"=[ \t]*(?:\r\n?|\n)", b"", body)))
    elif part.encodings.intersection(_UUENCODINGS):
        part["Content-Transfer-Encoding"] = _UUENCODINGS[0]
        yield from _file_or_text(name, part.get_payload(decode=True))
    else:
        yield from _file_or_text(name, body)


def _name(part: Message) -> str:
    is_text = part.get_content_maintype() in ("text", "multipart")
    name = "" if is_text else "unnamed part"
    with suppress(HeaderParseError, LookupError, TypeError, ValueError):
        name = part.get_filename() or name
        return str(make_header(decode_header(name))) if "=?" in name else name
    return name


def _base64_part(name: str, body: bytes) -> Iterator[Part]:
    """What follows the encoded lines, such as a mailing list's footer, is a text of its own."""
    is_clean = not body.translate(None, _BASE64 + b"=" + _SPACE)
    end = len(body) if is_clean else _end_of_base64(body)
    parts = list(_file_or_text(name, _decode_base64(body[:end])))
    yield from parts
    if not is_clean:
        yield from _file_or_text("", body[end:])
        content = parts[0][1]
        if isinstance(content, bytes) and not may_hold_program(io.BytesIO(content)):
            yield from _hidden_files(body[:end])  # a stray line may have shifted all that follows it


def _end_of_base64(body: bytes) -> int:
    """At a line of dashes or underscores, or at the padding after which something else follows."""
    rule = re.search(rb"[\r\n](?:--|__)", body)
    end = rule.start() if rule else len(body)
    position = body.find(b"=", 0, end)
    while position >= 0:
        following = body.find(b"=", position + 1, end)
        if (
            body[position + 1 : end if following < 0 else following]
            .translate(None, _BASE64 + b"\r\n")
            .strip()
        ):
            return position
        position = following
    return end


def _decode_base64(text: bytes) -> bytes:
    """Some senders encode each block by itself, so padding may stand anywhere."""
    blocks = (block.translate(None, _NOT_BASE64) for block in text.split(b"="))
    whole = (block[:-1] if len(block) % 4 == 1 else block for block in blocks)
    return b"".join(binascii.a2b_base64(block + b"==") for block in whole if block)


def _file_or_text(name: str, content: bytes) -> Iterator[Part]:
    yield name, content
    if not may_hold_program(io.BytesIO(content)):
        yield from _hidden_files(content)


def _hidden_files(text: bytes) -> Iterator[Part]:
    """An error for files that no MIME part declares, and that a mail client may still offer."""
    if b"\0" in text[:1024]:
        return
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if _PGP.search(text):
        yield "", ContainerError("encrypted")
    elif UUENCODED.search(text) or _YENC_OR_BINHEX.search(text) or _holds_base64_file(text):
        yield "", ContainerError("its text holds an encoded file, which Fedra does not open")


def _holds_base64_file(text: bytes) -> bool:
    runs = (_decode_base64(run[0]) for run in _BASE64_LINES.finditer(text))
    return any(may_hold_program(io.BytesIO(content)) for content in runs)
