"""The aggregator's database."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from fedra.aggregator import audit
from fedra.errors import StoreError
from fedra.files import lock_directory
from fedra.runtime.database import Database
from fedra.runtime.settings import AnySettings
from fedra.trust.signing import SIGNER_KEY_FILE

DATABASE_FILE = "aggregator.db"
FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE sites (
    name TEXT PRIMARY KEY,
    status TEXT NOT NULL,
    joined TEXT NOT NULL,
    invitation TEXT NOT NULL,     -- only certificates that descend from it are good
    public_key BLOB NOT NULL,     -- the key that enrolled, which alone may repeat the call
    barred_until REAL NOT NULL    -- invitations issued up to this time admit nobody
);
CREATE TABLE used_invitations (id TEXT PRIMARY KEY);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    settings TEXT NOT NULL,
    plan TEXT NOT NULL,
    defense TEXT NOT NULL,
    committed INTEGER NOT NULL DEFAULT 0,
    remark TEXT NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX one_running ON runs (state) WHERE state = 'running';
CREATE TABLE checkpoints (
    run INTEGER PRIMARY KEY REFERENCES runs,
    weights BLOB NOT NULL,
    defense BLOB NOT NULL
);
CREATE TABLE rounds (
    run INTEGER REFERENCES runs,
    round INTEGER,
    figures TEXT NOT NULL,
    PRIMARY KEY (run, round)
);
CREATE TABLE verdicts (
    run INTEGER,
    round INTEGER,
    site TEXT,
    verdict TEXT NOT NULL,
    PRIMARY KEY (run, round, site)
) WITHOUT ROWID;
CREATE TABLE models (
    version INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    status TEXT NOT NULL,
    figures TEXT NOT NULL,
    gate TEXT NOT NULL,
    file BLOB NOT NULL
);
CREATE TABLE notices (
    sequence INTEGER PRIMARY KEY,
    version INTEGER NOT NULL REFERENCES models,
    model_digest BLOB NOT NULL,
    signature BLOB NOT NULL
);
CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL)
"""


def open_database(path: Path) -> Database:
    return Database(path, FORMAT_VERSION, _SCHEMA, page_size=32_768)  # most of it is weights


def restore(backup: Path, home: Path) -> Path | None:
    """Check a backup and make it the stopped aggregator's database. Returns where the old one went."""
    keys = AnySettings.load(home).keys
    if not (keys / SIGNER_KEY_FILE).exists():
        raise StoreError(
            f"{keys} lacks the aggregator's keys: put them there, or name its folder with --home"
        )
    with lock_directory(home), tempfile.TemporaryDirectory(dir=home) as scratch:
        draft = Path(scratch, DATABASE_FILE)
        draft.touch(0o600)
        shutil.copyfile(backup, draft)
        try:
            with closing(open_database(draft)) as database:
                whole = database.value("PRAGMA integrity_check") == "ok"
                if not whole or not audit.verify(audit.entries(database))[0]:
                    raise StoreError("it is damaged or empty")
                audit.record(database, "restored")
        except StoreError as error:
            cause = str(error).replace(f"cannot use {draft}: ", "").replace(str(draft), "it")
            raise StoreError(f"cannot restore {backup}: {cause}") from error
        kept = None
        if old_files := sorted(home.glob(f"{DATABASE_FILE}*")):
            kept = Path(tempfile.mkdtemp(prefix="before-restore-", dir=home))
            for path in old_files:
                path.rename(kept / path.name)
        draft.rename(home / DATABASE_FILE)
    return kept
