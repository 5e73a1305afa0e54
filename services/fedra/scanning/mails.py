"""Reading the parts of e-mail messages into memory."""

import codecs
import email
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError, InvalidBase64LengthDefect
from email.header import decode_header, make_header
from email.message import Message
from typing import Any, BinaryIO

from fedra.scanning.limits import Budget, Refused, mebibytes

# The standard parser's time grows with lines times nesting, and with the square of a header's length.
_MAX_LINES = 1_000_000
_MAX_NESTING = 16
_MAX_MIME_HEADER = 2048

_ENCODINGS = {"", "7bit", "8bit", "binary", "base64", "quoted-printable", "x-uuencode", "uuencode"}
_MAILBOX_SEPARATOR = re.compile(rb"\n(?=From )")


def members(file: BinaryIO, budget: Budget) -> Iterator[tuple[str, bytes | Refused]]:
    """Each part's file name, empty for a text that has none, with its content or why it has none."""
    if file.seek(0, os.SEEK_END) > budget.limits.mail_bytes:
        raise Refused(f"over the limit of {mebibytes(budget.limits.mail_bytes)} per message")
    file.seek(0)
    content = file.read().removeprefix(codecs.BOM_UTF8).lstrip()
    if max(content.count(b"\n"), content.count(b"\r")) > _MAX_LINES:
        raise Refused(f"over the limit of {_MAX_LINES:,} lines per message")
    budget.spend(size=len(content))
    for text in _MAILBOX_SEPARATOR.split(content) if content.startswith(b"From ") else [content]:
        try:
            message = email.message_from_bytes(text, lambda: _Part(budget))
            parts = [(_name(part), _content(part)) for part in message.walk() if not part.is_multipart()]
        except Refused:
            raise
        except Exception as error:  # damage surfaces as many kinds of error
            raise Refused(f"damaged message: {error}") from error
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
            raise Refused(f"its parts are nested more than {_MAX_NESTING} deep")
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        if name.lower() in ("content-type", "content-disposition", "content-transfer-encoding"):
            if len(value) > _MAX_MIME_HEADER:
                raise Refused(f"a MIME header is over the limit of {_MAX_MIME_HEADER} bytes")
            super().set_raw(name, value.strip())

    def get_content_type(self) -> str:
        """An attached message is a member like any other: the parser would not undo its encoding."""
        declared = super().get_content_type()
        return "application/octet-stream" if declared.startswith("message/") else declared


def _name(part: Message) -> str:
    name = part.get_filename() or ("" if part.get_content_maintype() == "text" else "unnamed part")
    with suppress(HeaderParseError, LookupError, ValueError):
        return str(make_header(decode_header(name)))
    return name


def _content(part: Message) -> bytes | Refused:
    if part.get_content_maintype() == "multipart":
        return Refused("damaged message: its parts cannot be told apart")
    if str(part.get("content-transfer-encoding", "")).lower() not in _ENCODINGS:
        return Refused("damaged message: a part has an unknown transfer encoding")
    content = part.get_payload(decode=True)
    if not isinstance(content, bytes) or any(
        isinstance(fault, InvalidBase64LengthDefect) for fault in part.defects
    ):
        return Refused("damaged message: a part cannot be decoded")
    return content
