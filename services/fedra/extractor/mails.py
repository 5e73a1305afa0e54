"""Reading the parts of e-mail messages into memory."""

import email
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError, InvalidBase64LengthDefect, MissingHeaderBodySeparatorDefect
from email.header import decode_header, make_header
from email.message import Message
from typing import Any, BinaryIO

from fedra.extractor.formats import (
    MAIL_START,
    Budget,
    ContainerError,
    Member,
    may_hold_program,
    mebibytes,
)

# The standard parser's time grows with lines times nesting, and with the square of a header's length.
_MAX_LINES = 1_000_000
_MAX_NESTING = 16
_MAX_MIME_HEADER = 2048

_ENCODINGS = {"", "7bit", "8bit", "binary", "base64", "quoted-printable", "x-uuencode", "uuencode"}
_MAILBOX_SEPARATOR = re.compile(rb"\n(?=From .*\n[!-9;-~]+:)")  # a sentence may start with From too
_SEALED = {
    "multipart/encrypted": "encrypted",
    "application/pkcs7-mime": "encrypted or wrapped with S/MIME",
    "application/x-pkcs7-mime": "encrypted or wrapped with S/MIME",
    "application/x-microsoft-rpmsg-message": "encrypted",
    "message/partial": "one piece of a message that was split",
}
_PGP = re.compile(rb"^-----BEGIN PGP MESSAGE-----", re.MULTILINE)
_UUENCODED = re.compile(rb"^begin [0-7]{3,4} .*\nM", re.MULTILINE)
_BASE64_HEADER = re.compile(rb"^content-transfer-encoding[ \t]*:\s*base64", re.IGNORECASE | re.MULTILINE)
_BASE64_LINE = re.compile(rb"^[A-Za-z0-9+/]{60,}+\r?$", re.MULTILINE)


def members(file: BinaryIO, budget: Budget) -> Iterator[Member]:
    """Each part's file name, empty for a text that has none, with its content or why it has none."""
    if file.seek(0, os.SEEK_END) > budget.limits.mail_bytes:
        raise ContainerError(f"over the limit of {mebibytes(budget.limits.mail_bytes)} per message")
    file.seek(0)
    content = file.read()
    if start := MAIL_START.match(content):
        content = content[start.end() :]
    if max(content.count(b"\n"), content.count(b"\r")) > _MAX_LINES:
        raise ContainerError(f"over the limit of {_MAX_LINES:,} lines per message")
    budget.spend(size=len(content))
    for text in _MAILBOX_SEPARATOR.split(content) if content.startswith(b"From ") else [content]:
        try:
            message = email.message_from_bytes(text, lambda: _Part(budget))
            parts = list(_parts(message))
        except ContainerError:
            raise
        except Exception as error:  # damage surfaces as many kinds of error
            raise ContainerError("damaged message", error) from error
        yield from parts


class _Part(Message):
    """A message that enforces the limits while the parser builds it."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        budget.spend(members=1)
        self._nesting = 0

    def attach(self, payload: Any) -> None:
        payload._nesting = self._nesting + 1
        if payload._nesting > _MAX_NESTING:
            raise ContainerError(f"its parts are nested more than {_MAX_NESTING} deep")
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        if name.lower() in ("content-type", "content-disposition", "content-transfer-encoding"):
            if len(value) > _MAX_MIME_HEADER:
                raise ContainerError(f"a MIME header is over the limit of {_MAX_MIME_HEADER} bytes")
            super().set_raw(name, value.strip())

    def get_content_type(self) -> str:
        """An attached message is a member like any other: the parser would not undo its encoding."""
        declared = super().get_content_type()
        opaque = declared.startswith("message/") or declared in _SEALED
        return "application/octet-stream" if opaque else declared


def _parts(message: Message) -> Iterator[Member]:
    for part in message.walk():
        if not part.is_multipart():
            yield _name(part), _content(part)
        elif refusal := _hidden(f"{part.preamble or ''}\n{part.epilogue or ''}".encode(errors="replace")):
            yield "", refusal


def _name(part: Message) -> str:
    name = part.get_filename() or ("" if part.get_content_maintype() == "text" else "unnamed part")
    with suppress(HeaderParseError, LookupError, ValueError):
        return str(make_header(decode_header(name)))
    return name


def _content(part: Message) -> bytes | ContainerError:
    if reason := _SEALED.get(Message.get_content_type(part)):
        return ContainerError(reason)
    if part.get_content_maintype() == "multipart":
        return ContainerError("damaged message", "its parts cannot be told apart")
    if str(part.get("content-transfer-encoding", "")).lower() not in _ENCODINGS:
        return ContainerError("damaged message", "a part has an unknown transfer encoding")
    content = part.get_payload(decode=True)
    faults = set(map(type, part.defects))
    headers_in_body = MissingHeaderBodySeparatorDefect in faults and "content-transfer-encoding" in part
    if not isinstance(content, bytes) or InvalidBase64LengthDefect in faults or headers_in_body:
        return ContainerError("damaged message", "a part cannot be decoded")
    if may_hold_program(io.BytesIO(content)):
        return content
    return _hidden(content) or content


def _hidden(text: bytes) -> ContainerError | None:
    """Files that no MIME part declares, as in a bounce that quotes a message, or after a broken header."""
    if _PGP.search(text):
        return ContainerError("encrypted")
    header = _BASE64_HEADER.search(text)
    if _UUENCODED.search(text) or (header and _BASE64_LINE.search(text, header.end())):
        return ContainerError("its text holds an encoded file, which Fedra does not open")
    return None
