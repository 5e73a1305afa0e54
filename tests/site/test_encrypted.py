"""The store at rest."""

import sqlite3
from contextlib import closing

import pytest

from fedra.errors import DamagedRecordError, StoreError
from fedra.site.settings import STORE_FILE
from fedra.site.store.encrypted import create_key
from fedra.site.store.opening import open_store
from tests.support.sites import lone_site


@pytest.fixture
def site(tmp_path):
    settings = lone_site(tmp_path)
    with open_store(settings) as store:
        for number in range(40):
            store.records.put("note", f"secret name {number}", b"secret content")
    return settings


def tamper(site, statement):
    with closing(sqlite3.connect(site.home / STORE_FILE)) as database, database:
        database.execute(statement)


def test_records_come_back_in_order_and_nothing_is_readable_on_disk(site):
    with open_store(site) as store:
        assert list(store.records.items("note")) == [
            (f"secret name {n}", b"secret content") for n in range(40)
        ]
    for path in site.home.iterdir():
        assert b"secret" not in path.read_bytes()
        assert path.stat().st_mode & 0o077 == 0 or not path.stat().st_size


def test_a_wrong_key_is_named_and_damages_nothing(site):
    before = (site.home / STORE_FILE).read_bytes()
    create_key(site.store_key_path)
    with pytest.raises(StoreError, match="is not the key"), open_store(site):
        pass
    assert (site.home / STORE_FILE).read_bytes() == before


def test_a_record_moved_to_another_place_is_found_out(site):
    last = "(SELECT sealed FROM sealed_records ORDER BY rowid DESC LIMIT 1)"
    tamper(site, f"UPDATE sealed_records SET sealed = {last} WHERE kind = 'note'")
    with open_store(site) as store:
        assert [name for name, _ in store.records.items("note")] == ["secret name 39"]
        assert len(store.records.damaged()) == 39
        with pytest.raises(DamagedRecordError, match="altered"):
            store.records.get("note", "secret name 0")


def test_a_store_of_a_later_format_is_refused(site):
    tamper(site, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"), open_store(site):
        pass


def test_a_failed_transaction_leaves_nothing(site):
    with open_store(site) as store:
        with pytest.raises(ZeroDivisionError), store.records.transaction():
            store.records.put("note", "half", b"done")
            raise ZeroDivisionError
        assert store.records.get("note", "half") is None
