"""The site's store at rest: records by kind and name, of which only kinds and sizes are readable."""

import hmac
import json
import os
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from fedra.errors import StoreError
from fedra.files import write_atomically
from fedra.runtime.database import Database

STORE_FILE = "site.db"
FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE records (kind TEXT NOT NULL, tag BLOB NOT NULL, sealed BLOB NOT NULL, UNIQUE (kind, tag));
CREATE INDEX in_order ON records (kind)
"""
_NONCE_BYTES = 12
_KEY_BYTES = 32
_PAGE = 16


def create_key(path: Path) -> None:
    write_atomically(path, secrets.token_hex(_KEY_BYTES).encode() + b"\n", secret=True)


class EncryptedStore:
    """AES-256-GCM-SIV over each record, which is bound to its place and found by an HMAC of its name."""

    def __init__(self, home: Path, key_path: Path) -> None:
        key = _read_key(key_path)
        self._cipher = AESGCMSIV(hmac.digest(key, b"records", "sha256"))
        self._name_key = hmac.digest(key, b"names", "sha256")
        self._database = Database(home / STORE_FILE, FORMAT_VERSION, _SCHEMA)
        self.transaction, self.close = self._database.transaction, self._database.close
        if not self._database.value("SELECT 1 FROM records WHERE kind = 'key'"):
            self.put("key", "check", b"")
        if self.get("key", "check") is None:
            self.close()
            raise StoreError(f"{key_path} is not the key of {home / STORE_FILE}; the store is untouched")

    def put(self, kind: str, name: str, content: bytes) -> None:
        tag, nonce = self._tag(name), os.urandom(_NONCE_BYTES)
        plain = os.fsencode(name) + b"\0" + content
        sealed = nonce + self._cipher.encrypt(nonce, plain, kind.encode() + tag)
        self._database.run("REPLACE INTO records VALUES (?, ?, ?)", kind, tag, sealed)

    def get(self, kind: str, name: str) -> bytes | None:
        tag = self._tag(name)
        sealed = self._database.value("SELECT sealed FROM records WHERE kind = ? AND tag = ?", kind, tag)
        return None if sealed is None else self._open(kind, tag, sealed)[1]

    def delete(self, kind: str, name: str) -> None:
        self._database.run("DELETE FROM records WHERE kind = ? AND tag = ?", kind, self._tag(name))

    def items(self, kind: str) -> Iterator[tuple[str, bytes]]:
        """Names and contents, in the order in which they were last written."""
        query, after = (
            "SELECT rowid, tag, sealed FROM records WHERE kind = ? AND rowid > ? ORDER BY 1 LIMIT ?",
            0,
        )
        while rows := self._database.run(query, kind, after, _PAGE):
            for after, tag, sealed in rows:  # noqa: B007 - the next page starts after the last row
                yield self._open(kind, tag, sealed)

    def _tag(self, name: str) -> bytes:
        return hmac.digest(self._name_key, os.fsencode(name), "sha256")

    def _open(self, kind: str, tag: bytes, sealed: bytes) -> tuple[str, bytes]:
        try:
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], kind.encode() + tag)
        except (InvalidTag, ValueError) as error:
            raise StoreError(f"a record in {self._database.path} is damaged or altered") from error
        name, _, content = plain.partition(b"\0")
        return os.fsdecode(name), content


def _read_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(path.read_text("ascii"))
    except OSError as error:
        raise StoreError(
            f"cannot read the store's key {path} (setting store_key): {error.strerror}"
        ) from error
    except ValueError:
        key = b""
    if len(key) != _KEY_BYTES:
        raise StoreError(f"the store's key {path} must be {2 * _KEY_BYTES} hexadecimal digits")
    return key


def record_egress(vault: EncryptedStore, call: str, **content: object) -> None:
    """Write an entry before the call is made, so that nothing leaves unrecorded."""
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "call": call, **content}
    vault.put("sent", secrets.token_hex(16), json.dumps(entry).encode())


def egress_log(vault: EncryptedStore) -> Iterator[dict[str, Any]]:
    return (json.loads(content) for _, content in vault.items("sent"))
