"""The aggregator's database: its tables, as the migrations that make them."""

from pathlib import Path

from fedra.runtime.database import Migration, PartyDatabase, statements
from fedra.trust.issuing import ISSUED_FOLDER, REVOKED_FOLDER, SERVER_FOLDER

DATABASE_FILE = "aggregator.db"

_create_tables = statements(
    """CREATE TABLE sites (
        name TEXT PRIMARY KEY,
        status TEXT NOT NULL,
        joined TEXT NOT NULL,
        invitation TEXT NOT NULL,     -- only certificates that descend from it are good
        public_key BLOB NOT NULL,     -- the key that enrolled, which alone may repeat the call
        barred_until REAL NOT NULL    -- invitations issued up to this time admit nobody
    )""",
    "CREATE TABLE used_invitations (id TEXT PRIMARY KEY)",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        state TEXT NOT NULL,
        settings TEXT NOT NULL,
        plan TEXT NOT NULL,
        defense TEXT NOT NULL,
        committed INTEGER NOT NULL DEFAULT 0,
        remark TEXT NOT NULL DEFAULT ''
    )""",
    "CREATE UNIQUE INDEX one_running ON runs (state) WHERE state = 'running'",
    """CREATE TABLE checkpoints (
        run INTEGER PRIMARY KEY REFERENCES runs,
        weights BLOB NOT NULL,
        defense BLOB NOT NULL
    )""",
    """CREATE TABLE rounds (
        run INTEGER REFERENCES runs,
        round INTEGER,
        figures TEXT NOT NULL,
        PRIMARY KEY (run, round)
    )""",
    """CREATE TABLE verdicts (
        run INTEGER,
        round INTEGER,
        site TEXT,
        verdict TEXT NOT NULL,
        PRIMARY KEY (run, round, site)
    ) WITHOUT ROWID""",
    """CREATE TABLE models (
        version INTEGER PRIMARY KEY,
        run INTEGER NOT NULL REFERENCES runs,
        status TEXT NOT NULL,
        figures TEXT NOT NULL,
        gate TEXT NOT NULL,
        file BLOB NOT NULL
    )""",
    """CREATE TABLE notices (
        sequence INTEGER PRIMARY KEY,
        version INTEGER NOT NULL REFERENCES models,
        model_digest BLOB NOT NULL,
        signature BLOB NOT NULL
    )""",
    "CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL)",
)

MIGRATIONS: tuple[Migration, ...] = (_create_tables,)
"""Format N is what the first N of these make. To change the format, add one at the end."""


def aggregator_database(home: Path) -> PartyDatabase:
    return PartyDatabase(
        home,
        DATABASE_FILE,
        MIGRATIONS,
        traces=(SERVER_FOLDER, ISSUED_FOLDER, REVOKED_FOLDER),
        how_to_restore=f"Restore it with `fedra restore BACKUP --home {home}`.",
        page_size=32_768,  # most of it is weights
    )
