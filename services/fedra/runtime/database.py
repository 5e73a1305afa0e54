"""A SQLite database with a format version and durable transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedra.errors import StoreError


class Database:
    """One connection, shared by threads. Other processes may open the same file."""

    def __init__(self, path: Path, version: int, schema: str, page_size: int = 4096) -> None:
        self.path = path
        self.lock = threading.RLock()
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():  # closing a second descriptor would drop SQLite's locks
            os.close(os.open(path, os.O_CREAT, 0o600))
        with self._explained():
            self._connection = sqlite3.connect(
                path, timeout=60, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            # Deleted content is overwritten where that costs no extra write.
            for pragma in (
                f"page_size = {page_size}",
                "journal_mode = WAL",
                "synchronous = FULL",
                "secure_delete = FAST",
            ):
                self._connection.execute(f"PRAGMA {pragma}")
        if not self.value("PRAGMA user_version"):
            self._create(version, schema)
        if (found := self.value("PRAGMA user_version")) != version:
            raise StoreError(f"{path} has format {found}, and this Fedra reads format {version}: upgrade")

    def _create(self, version: int, schema: str) -> None:
        with self.transaction():
            if not self.value("SELECT count(*) FROM sqlite_schema"):
                for statement in (*schema.split(";"), f"PRAGMA user_version = {version}"):
                    self.run(statement)

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self.lock, self._explained():
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. An inner transaction is part of the outer one."""
        with self.lock, self._explained():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def snapshot(self) -> bytes:
        with self.lock, self._explained():
            return self._connection.serialize()

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise StoreError(f"cannot use {self.path}: {error}") from error
