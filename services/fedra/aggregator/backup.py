"""Putting a backup of the database in place."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from fedra.aggregator import audit
from fedra.aggregator.schema import DATABASE_FILE, open_database
from fedra.database import sole_user
from fedra.errors import StoreError
from fedra.rpc.settings import AnySettings
from fedra.trust.signing import SIGNER_KEY_FILE


def restore(backup: Path, home: Path) -> Path | None:
    """Check a backup and make it the stopped aggregator's database. Returns where the old one went."""
    keys = AnySettings.load(home).keys
    if not (keys / SIGNER_KEY_FILE).exists():
        raise StoreError(
            f"{keys} lacks the aggregator's keys: put them there, or name its folder with --home"
        )
    with sole_user(home), tempfile.TemporaryDirectory(dir=home) as scratch:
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
