import sqlite3
from contextlib import closing

import pytest

from fedra.errors import StoreError
from fedra.site.store.encrypted import STORE_FILE, EncryptedStore, create_key


@pytest.fixture
def key(tmp_path):
    create_key(tmp_path / "key")
    with closing(EncryptedStore(tmp_path, tmp_path / "key")) as vault:
        for number in range(40):
            vault.put("file", f"secret name {number}", b"secret content")
    return tmp_path / "key"


def tamper(home, statement):
    with closing(sqlite3.connect(home / STORE_FILE)) as database, database:
        database.execute(statement)


def test_records_come_back_in_order_and_nothing_is_readable_on_disk(tmp_path, key):
    with closing(EncryptedStore(tmp_path, key)) as vault:
        assert list(vault.items("file")) == [(f"secret name {n}", b"secret content") for n in range(40)]
    for path in tmp_path.iterdir():
        assert b"secret" not in path.read_bytes()
        assert path.stat().st_mode & 0o077 == 0


def test_a_wrong_key_is_named_and_damages_nothing(tmp_path, key):
    before = (tmp_path / STORE_FILE).read_bytes()
    create_key(tmp_path / "other")
    with pytest.raises(StoreError, match="is not the key"):
        EncryptedStore(tmp_path, tmp_path / "other")
    assert (tmp_path / STORE_FILE).read_bytes() == before


def test_a_record_moved_to_another_place_is_found_out(tmp_path, key):
    tamper(tmp_path, "UPDATE records SET sealed = (SELECT max(sealed) FROM records) WHERE kind = 'file'")
    with closing(EncryptedStore(tmp_path, key)) as vault, pytest.raises(StoreError, match="altered"):
        list(vault.items("file"))


def test_a_store_of_a_later_format_is_refused(tmp_path, key):
    tamper(tmp_path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2"):
        EncryptedStore(tmp_path, key)


def test_a_failed_transaction_leaves_nothing(tmp_path, key):
    with closing(EncryptedStore(tmp_path, key)) as vault:
        with pytest.raises(ZeroDivisionError), vault.transaction():
            vault.put("file", "half", b"done")
            raise ZeroDivisionError
        assert vault.get("file", "half") is None
