"""Backups of the aggregator's database: taking, checking and restoring one."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf.json_format import ParseError

from fedra.aggregator import audit
from fedra.aggregator.database import MIGRATIONS, aggregator_database
from fedra.aggregator.members import verify_members
from fedra.aggregator.releases import verify_models
from fedra.aggregator.runs import Runs
from fedra.aggregator.setup import check_is_aggregator
from fedra.errors import FedraError, StoreError
from fedra.files import lock_directory, replacing
from fedra.runtime.database import Database, DatabaseError, migrate

_SCRATCH_PREFIX = ".backup-"


def open_snapshot(database: Database) -> BinaryIO:
    """A consistent copy in a file that has no name. If the home's disk is full, the system's is used."""
    with suppress(StoreError, OSError):
        return _snapshot_in(database, database.path.parent)
    try:
        return _snapshot_in(database, None)
    except OSError as error:
        raise StoreError(
            f"the aggregator has no room for a copy of its database: {error.strerror}"
        ) from error


def _snapshot_in(database: Database, folder: Path | None) -> BinaryIO:
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
        copy = Path(scratch, database.path.name)
        database.copy_to(copy)
        return copy.open("rb")


def remove_leftovers(home: Path) -> None:
    """Delete the copies that a kill in the middle of a backup left behind."""
    for scratch in home.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def save_backup(target: Path, download: Callable[[BinaryIO], None]) -> None:
    """Download a backup, and let it replace `target` only if it is sound."""
    with replacing(target, secret=True) as draft:
        with draft.open("wb") as file:
            download(file)
        try:
            with closing(Database(draft)) as database:
                verify(database)
        except FedraError as error:
            damaged = draft.replace(target.with_name(f"{target.name}.damaged"))
            raise StoreError(
                f"the aggregator's database is damaged ({_cause(error)}): {target} is as it was, "
                f"and the copy is in {damaged}"
            ) from error


def verify(database: Database) -> None:
    """Raise unless SQLite's structure and the audit chain are sound, and the rows can be read and agree."""
    problem = database.value("PRAGMA integrity_check")
    if problem != "ok":
        raise StoreError(f"SQLite finds: {problem}")
    if not database.version:
        raise StoreError("it is empty")
    try:
        audit.verify(audit.entries(database))
        verify_members(database)
        verify_models(database)
        Runs(database).verify()
    except (ValueError, TypeError, KeyError, ParseError) as error:
        raise StoreError("a record cannot be read") from error


def _has_history(database: Database) -> bool:
    has_log = database.value("SELECT 1 FROM sqlite_master WHERE name = 'audit'")
    return bool(has_log and database.value("SELECT 1 FROM audit"))


def restore(backup: Path, home: Path) -> Path | None:
    """Check a backup and make it the stopped aggregator's database. Returns where the old one went."""
    check_is_aggregator(home)
    place = aggregator_database(home)
    with lock_directory(home), replacing(place.path, secret=True) as draft:
        shutil.copyfile(backup, draft)
        try:
            with closing(Database(draft)) as database:
                if not _has_history(database):
                    raise StoreError("it is empty, or no aggregator's")
                migrate(database, MIGRATIONS)
                verify(database)
                audit.record(database, "restored")
        except FedraError as error:
            raise StoreError(f"cannot restore {backup}: {_cause(error)}") from error
        return place.set_aside("before-restore-")


def _cause(error: FedraError) -> str:
    """Without the name of the draft, which means nothing to the user."""
    return error.cause if isinstance(error, DatabaseError) else str(error)
