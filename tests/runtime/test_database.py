from contextlib import closing

import pytest

from fedra.errors import StoreError
from fedra.runtime.database import PartyDatabase, statements

FIRST = statements("CREATE TABLE steps (name TEXT)")


def step(name):
    return statements(f"INSERT INTO steps VALUES ('{name}')")


def steps_after(home, *migrations):
    with closing(PartyDatabase(home, "db", (FIRST, *migrations), (), "").open()) as database:
        return [name for (name,) in database.run("SELECT name FROM steps")]


def test_migrations_run_in_order_and_once(tmp_path):
    assert steps_after(tmp_path, step("a")) == ["a"]
    assert steps_after(tmp_path, step("a"), step("b"), step("c")) == ["a", "b", "c"]
    with pytest.raises(StoreError, match="has format 4"):
        steps_after(tmp_path, step("a"))


def test_a_migration_that_fails_leaves_the_format_before_it(tmp_path):
    broken = statements("INSERT INTO steps VALUES ('half')", "no statement")
    with pytest.raises(StoreError, match="syntax"):
        steps_after(tmp_path, step("a"), broken)
    assert steps_after(tmp_path, step("a"), step("b")) == ["a", "b"]
