"""The site's store at rest: records by kind and name, of which only kinds and sizes are readable."""

import hmac
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from fedra.errors import DamagedRecordError, StoreError
from fedra.files import write_atomically
from fedra.runtime.database import Database
from fedra.runtime.faults import fault_point

log = logging.getLogger(__name__)

_NONCE_BYTES = 12
_KEY_BYTES = 32
_PAGE = 16
_SEALED = "CAST(sealed AS BLOB)"  # damage can change a value's type


def create_key(path: Path) -> None:
    write_atomically(path, secrets.token_hex(_KEY_BYTES).encode() + b"\n", secret=True)


class StoreKey:
    """The key of a store. It seals records with AES-256-GCM-SIV, and hides their names behind an HMAC."""

    def __init__(self, path: Path) -> None:
        self.path = path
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
        self._cipher = AESGCMSIV(hmac.digest(key, b"records", "sha256"))
        self._name_key = hmac.digest(key, b"names", "sha256")
        self.tag = lru_cache(maxsize=1)(self._tag)
        """A name's HMAC. A record is mostly read and then written, so the last one is kept."""

    def _tag(self, name: str) -> bytes:
        return hmac.digest(self._name_key, os.fsencode(name), "sha256")

    def seal(self, kind: str, tag: bytes, name: str, content: bytes) -> bytes:
        """The result is bound to the kind and the tag, so it cannot be moved to another record."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, os.fsencode(name) + b"\0" + content, kind.encode() + tag)

    def unseal(self, kind: str, tag: bytes, sealed: bytes) -> tuple[str, bytes] | None:
        """The name and the content, or None if this key did not seal exactly this."""
        try:
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], kind.encode() + tag)
        except (InvalidTag, ValueError, TypeError):
            return None
        name, _, content = plain.partition(b"\0")
        return os.fsdecode(name), content


class EncryptedStore:
    """Records by kind and name. A damaged one is skipped and noted, until it is written again or deleted."""

    def __init__(self, database: Database, key: StoreKey) -> None:
        self._database = database
        self._key = key
        self.transaction = database.transaction
        self.close = database.close

    def check_key(self) -> None:
        """Raise unless the key is this store's. Any record that opens proves it."""
        if self._opens_any("WHERE kind = 'key'"):
            return
        is_empty = not self._database.value("SELECT 1 FROM sealed_records")
        finds_check = self._sealed("key", self._key.tag("check")) is not None
        if not (is_empty or finds_check or self._opens_any("")):
            raise StoreError(
                f"{self._key.path} is not the key of {self._database.path}; the store is untouched"
            )
        self.put("key", "check", b"")

    def put(self, kind: str, name: str, content: bytes) -> None:
        tag = self._key.tag(name)
        sealed = self._key.seal(kind, tag, name, content)
        self._database.run("REPLACE INTO sealed_records VALUES (?, ?, ?)", kind, tag, sealed)

    def get(self, kind: str, name: str) -> bytes | None:
        """A record's content, or None if there is none. Raises `DamagedRecordError` for a damaged one."""
        tag = self._key.tag(name)
        sealed = self._sealed(kind, tag)
        if sealed is None:
            return None
        opened = self._key.unseal(kind, tag, sealed)
        if opened is None:
            self._note_damage(kind, tag)
            raise DamagedRecordError(f"a record in {self._database.path} is damaged or altered")
        return opened[1]

    def get_intact(self, kind: str, name: str) -> bytes | None:
        """As `get`, but a damaged record counts as none."""
        with suppress(DamagedRecordError):
            return self.get(kind, name)
        return None

    def has(self, kind: str, name: str) -> bool:
        return self._sealed(kind, self._key.tag(name)) is not None

    def delete(self, kind: str, name: str) -> None:
        self._database.run("DELETE FROM sealed_records WHERE kind = ? AND tag = ?", kind, self._key.tag(name))

    def items(self, kind: str) -> Iterator[tuple[str, bytes]]:
        """The names and contents of the intact records, in the order in which they were last put."""
        columns = f"rowid, CAST(tag AS BLOB), {_SEALED}"
        query = f"SELECT {columns} FROM sealed_records WHERE kind = ? AND rowid > ? ORDER BY 1 LIMIT ?"
        after = 0
        while rows := self._database.run(query, kind, after, _PAGE):
            for _, tag, sealed in rows:
                if opened := self._key.unseal(kind, tag, sealed):
                    yield opened
                else:
                    self._note_damage(kind, tag)
            after = rows[-1][0]

    def rewrite(self, kind: str, change: Callable[[str, bytes], bytes]) -> None:
        """Change the content of every intact record of a kind, and keep their order. It is for migrations."""
        for name, content in self.items(kind):
            tag = self._key.tag(name)
            sealed = self._key.seal(kind, tag, name, change(name, content))
            self._database.run(
                "UPDATE sealed_records SET sealed = ? WHERE kind = ? AND tag = ?", sealed, kind, tag
            )
            fault_point("record-migrated")

    def verify(self) -> None:
        """Read every record, so that all damage is noted. Damage to SQLite's index is mended."""
        if self._database.value("PRAGMA integrity_check") != "ok":
            self._database.run("REINDEX sealed_records")
        for (kind,) in self._database.run("SELECT DISTINCT kind FROM sealed_records"):
            for _ in self.items(kind):
                pass

    def damaged(self) -> set[tuple[str, bytes]]:
        """The kinds and tags of the records that any process has found damaged, and none has mended."""
        return {(kind, tag) for kind, tag in self._database.run("SELECT kind, tag FROM damaged")}

    def delete_damaged(self) -> int:
        with self.transaction():
            self.verify()
            damaged = self.damaged()
            for kind, tag in damaged:
                self._database.run(
                    "DELETE FROM sealed_records WHERE kind = ? AND CAST(tag AS BLOB) = ?", kind, tag
                )
            self._database.run("DELETE FROM damaged")
        return len(damaged)

    def _sealed(self, kind: str, tag: bytes) -> bytes | None:
        query = f"SELECT {_SEALED} FROM sealed_records WHERE kind = ? AND tag = ?"
        sealed: bytes | None = self._database.value(query, kind, tag)
        return sealed

    def _opens_any(self, condition: str) -> bool:
        rows = self._database.run(f"SELECT kind, tag, {_SEALED} FROM sealed_records {condition} LIMIT 3")
        return any(self._key.unseal(*row) for row in rows)

    def _note_damage(self, kind: str, tag: bytes) -> None:
        if self._database.value("SELECT 1 FROM damaged WHERE kind = ? AND tag = ?", kind, tag):
            return
        log.error(
            "a %s record in %s is damaged, and is left out: run `fedra doctor`", kind, self._database.path
        )
        with suppress(StoreError), self.transaction():  # on a full disk, it is found again later
            self._database.run("INSERT OR IGNORE INTO damaged VALUES (?, ?)", kind, tag)
            if self._sealed(kind, tag) is None:  # the tag itself is damaged, and SQLite's index disagrees
                self._database.run("REINDEX sealed_records")
