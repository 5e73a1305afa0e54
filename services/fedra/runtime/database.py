"""A party's SQLite database: durable transactions, ordered migrations, and no silent fresh start."""

import logging
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedra.errors import RefusedError, StoreError
from fedra.files import lock_directory, write_atomically
from fedra.runtime.faults import fault_point

log = logging.getLogger(__name__)

FRESH_START_PREFIX = "before-fresh-start-"
_CREATED_MARK = "database-created"
"""An empty file that stays behind when the database is lost."""
_GONE = "is missing or empty, but it has been in use"


class DatabaseError(StoreError):
    """SQLite cannot read or write a file."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot use {path}: {cause}")
        self.cause = str(cause)
        self.is_corruption = getattr(cause, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class Database:
    """One connection to an existing file, shared by threads. Other processes may open the same file."""

    def __init__(self, path: Path, page_size: int = 4096) -> None:
        self.path = path
        self.lock = threading.RLock()
        with self._explained():
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60, isolation_level=None,
                check_same_thread=False,
            )  # fmt: skip
        self._connection.row_factory = sqlite3.Row
        try:
            self.run(f"PRAGMA page_size = {page_size}")
            self.run("PRAGMA journal_mode = WAL")
            self.run("PRAGMA synchronous = FULL")
            self.run("PRAGMA secure_delete = FAST")  # overwrites deleted content where that costs no write
        except StoreError:
            self.close()
            raise

    @property
    def version(self) -> int:
        """The format version, which is the number of migrations that have been applied."""
        return int(self.value("PRAGMA user_version"))

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        try:  # quicker than `_explained`, which shows in a large import
            with self.lock:
                return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise DatabaseError(self.path, error) from error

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

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy. It reads through a connection of its own, so it holds nobody up."""
        with (
            closing(Database(self.path)) as reader,
            closing(sqlite3.connect(target)) as copy,
            self._explained(),
        ):
            reader._connection.backup(copy)

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise DatabaseError(self.path, error) from error


Migration = Callable[[Database], None]
"""Takes a database from one format to the next. Once released, a migration never changes."""


def statements(*sql: str) -> Migration:
    """A migration that runs these statements."""

    def apply(database: Database) -> None:
        for statement in sql:
            database.run(statement)

    return apply


def migrate(database: Database, migrations: Sequence[Migration]) -> None:
    """Apply the migrations that are due. Each commits together with its version, so a kill does no harm."""
    if database.version > len(migrations):
        newer = (
            f"it has format {database.version}, and this Fedra reads up to format {len(migrations)}: upgrade"
        )
        raise DatabaseError(database.path, newer)
    while database.version < len(migrations):
        with database.transaction():
            version = database.version  # another process may have been quicker
            if version < len(migrations):
                migrations[version](database)
                database.run(f"PRAGMA user_version = {version + 1}")
                fault_point("migration-applied")
        fault_point("migration-committed")


@dataclass(frozen=True)
class PartyDatabase:
    """Where a party keeps its database, what is in it, and how its loss shows."""

    home: Path
    file_name: str
    migrations: Sequence[Migration]
    traces: Sequence[str]
    """Paths in the home that exist only if there has been a database."""
    how_to_restore: str
    page_size: int = 4096

    @property
    def path(self) -> Path:
        return self.home / self.file_name

    def open(self, home_is_locked: bool = False) -> Database:
        """Open it in the current format. It is created only for a party that has never had one."""
        if self._has_past() and not (self.path.exists() and self.path.stat().st_size):
            raise self._lost(_GONE)  # before SQLite sees the file, and deletes the log beside it
        try:
            database = self._open_current(home_is_locked)
        except DatabaseError as error:
            if error.is_corruption:
                raise self._lost(f"is damaged ({error.cause})") from error
            raise
        if not (self.home / _CREATED_MARK).exists():
            with suppress(OSError):  # a full disk must not keep anyone from reading
                write_atomically(self.home / _CREATED_MARK, b"")
        return database

    def start_afresh(self) -> Path | None:
        """Put an empty database in place of one that is lost or damaged. Returns where its remains went."""
        with lock_directory(self.home):
            if self._is_intact():
                raise RefusedError(f"{self.path} is intact: to give it up, move it away first")
            remains = self.set_aside(FRESH_START_PREFIX)
            with closing(self._connect()) as database:
                migrate(database, self.migrations)
        return remains

    def set_aside(self, prefix: str) -> Path | None:
        """Move the database's files, if there are any, into a new folder in the home."""
        files = sorted(self.home.glob(f"{self.file_name}*"))
        files = [path for path in files if path.name.removeprefix(self.file_name) in ("", "-wal", "-shm")]
        if not files:
            return None
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.home))
        for path in files:
            path.rename(folder / path.name)
        return folder

    def _open_current(self, home_is_locked: bool) -> Database:
        with ExitStack() as on_failure:
            database = on_failure.enter_context(closing(self._connect()))
            if self._has_past() and not database.version:
                raise self._lost(_GONE)
            self._upgrade(database, home_is_locked)
            on_failure.pop_all()
        return database

    def _connect(self) -> Database:
        self.home.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():  # closing a second descriptor would drop SQLite's locks
            os.close(os.open(self.path, os.O_CREAT, 0o600))
        return Database(self.path, self.page_size)

    def _upgrade(self, database: Database, home_is_locked: bool) -> None:
        """A service that runs an older Fedra would go on writing the old format, so none may be running."""
        with ExitStack() as stack:
            if self._has_past() and database.version < len(self.migrations):
                if not home_is_locked:
                    stack.enter_context(self._lock_for_upgrade())
                log.info(
                    "upgrading %s from format %d to %d", self.path, database.version, len(self.migrations)
                )
            migrate(database, self.migrations)

    @contextmanager
    def _lock_for_upgrade(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_directory(self.home))
            except StoreError as error:
                raise StoreError(
                    f"{self.path} needs an upgrade, but is in use: restart the service with this Fedra first"
                ) from error
            yield

    def _has_past(self) -> bool:
        return any((self.home / trace).exists() for trace in (_CREATED_MARK, *self.traces))

    def _is_intact(self) -> bool:
        if not (self.path.exists() and self.path.stat().st_size):
            return False
        with suppress(DatabaseError), closing(Database(self.path)) as database:
            return database.version > 0 and bool(database.value("PRAGMA quick_check") == "ok")
        return False

    def _lost(self, how: str) -> StoreError:
        return StoreError(
            f"{self.path} {how}. {self.how_to_restore} "
            f"Or give up all that it held: `fedra start-afresh --home {self.home}`"
        )
