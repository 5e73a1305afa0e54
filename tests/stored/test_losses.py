"""Nothing that a party has stored is lost in silence."""

import re
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from fedra.errors import RefusedError, StoreError
from fedra.site.store.encrypted import StoreKey
from fedra.site.store.opening import open_store
from tests.support.commands import fedra, fedra_json
from tests.support.federation import PER_FAMILY, eventually, metrics
from tests.support.sites import issue, lone_site, program, put, sha256


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def flip_a_bit(home, kind, offset=0):
    """In the record of a kind that comes at this place."""
    query = "SELECT rowid, sealed FROM sealed_records WHERE kind = ? ORDER BY rowid LIMIT 1 OFFSET ?"
    ((row, sealed),) = sql(home / "site.db", query, kind, offset)
    damaged = sealed[:20] + bytes([sealed[20] ^ 1]) + sealed[21:]
    sql(home / "site.db", "UPDATE sealed_records SET sealed = ? WHERE rowid = ?", damaged, row)


def lose(path, how):
    for side_file in path.parent.glob(f"{path.name}-*"):
        side_file.unlink()
    path.unlink()
    if how == "empty":
        path.touch()
    elif how == "blank":
        sql(path, "VACUUM")


@pytest.mark.parametrize("how", ["missing", "empty", "blank"])
def test_an_aggregator_without_its_database_starts_only_when_restored_or_told_to(federation, tmp_path, how):
    home, operator = federation.folder / "aggregator", federation.folder / "operator"
    federation.join("a")
    fedra_json("backup", tmp_path / "backup", "--home", operator)
    federation.stop("aggregator")
    lose(home / "aggregator.db", how)
    with pytest.raises(StoreError, match=r"fedra restore.*fedra start-afresh"):
        federation.start_aggregator()

    fedra_json("restore", tmp_path / "backup", "--home", home)
    with pytest.raises(RefusedError, match="intact"):
        fedra_json("start-afresh", "--home", home)
    federation.start_aggregator()
    assert [site.name for site in federation.operator.sites()] == ["a"]

    federation.stop("aggregator")
    lose(home / "aggregator.db", how)
    fedra_json("start-afresh", "--home", home)
    federation.start_aggregator()
    assert fedra_json("audit", "show", "--home", operator)["event"] == "started-afresh"


def test_a_site_without_its_store_starts_only_when_told_to(federation):
    home = federation.join("a").home
    lose(home / "site.db", "missing")
    with pytest.raises(StoreError, match="start-afresh"):
        federation.start_site("a")
    assert "missing or empty" in fedra("samples", "list", "--home", home).stderr
    fedra_json("start-afresh", "--home", home)
    site = federation.start_site("a", seed=1)
    eventually(lambda: not site.store.is_empty())


def test_a_site_that_has_only_imported_misses_its_store_too(tmp_path):
    home = lone_site(tmp_path / "site").home
    fedra_json("import", f"akira={put(tmp_path / 'a.exe', program(1))}", "--home", home)
    lose(home / "site.db", "missing")
    with pytest.raises(StoreError, match="missing or empty"):
        fedra_json("samples", "list", "--home", home)


def test_a_damaged_record_is_skipped_reported_and_mended_by_the_next_import(federation, tmp_path):
    site = federation.start_site("a", seed=1)
    home = site.settings.home
    eventually(
        lambda: fedra_json("samples", "list", "--home", home)["files"].get("synthetic-indigo") == PER_FAMILY
    )
    whole = fedra_json("samples", "list", "--home", home)
    federation.stop("a")
    shutil.move(home / "data", tmp_path / "elsewhere")
    flip_a_bit(home, "file")

    site = federation.start_site("a", data=[])
    federation.start_run(rounds=8, quorum=1)
    eventually(federation.history, seconds=30)
    federation.operator.approve(federation.await_end().model_version)
    eventually((home / "model.fedra").exists)
    assert federation.operator.sites()[0].damaged_records == 1
    assert metrics(site.settings.http)["fedra_site_damaged_records",] == 1
    assert [one["check"] for one in fedra_json("doctor", "--home", home) if not one["ok"]] == ["store"]

    assert sum(fedra_json("import", tmp_path / "elsewhere", "--home", home)["new"].values()) == 1
    assert fedra_json("samples", "list", "--home", home) == whole
    assert site.store.counts() == whole["files"]
    assert all(one["ok"] for one in fedra_json("doctor", "--home", home))


def test_a_file_with_a_damaged_record_keeps_its_correction_and_never_passes_unseen(federation, tmp_path):
    home = federation.join("a").home
    clean = [put(tmp_path / f"{number}.exe", program(number)) for number in range(2)]
    fedra_json("samples", "label", "unknown", clean[0], "--home", home)
    fedra_json("import", f"unknown={clean[1]}", "--home", home)
    site = federation.start_site("a", seed=1)
    federation.release()
    eventually(lambda: site.installer.model)
    site.installer.model = type(site.installer.model)(**vars(site.installer.model) | {"threshold": 1})
    for place in range(2):
        flip_a_bit(home, "file", place)

    verdicts = fedra_json("scan", *clean, "--site", site.settings.listen, "--keys", issue(site), lines=True)
    assert [one["verdict"] for one in verdicts] == ["ransomware", "error"]
    fedra_json("import", f"benign={clean[0]}", "--home", home)
    assert site.store.entry(sha256(program(0))).label == "unknown"


def test_a_watched_file_mends_its_own_record(federation):
    site = federation.start_site("a", seed=1)
    whole = eventually(
        lambda: (counts := site.store.counts()).get("synthetic-indigo") == PER_FAMILY and counts
    )
    flip_a_bit(site.settings.home, "file")
    assert len(list(site.store.entries())) == whole.total() - 1
    eventually(lambda: not site.store.records.damaged())
    assert site.store.counts() == whole


def flip_a_tag(home, name, in_index):
    """In a file's row, or else in SQLite's index of the rows."""
    sql(home / "site.db", "VACUUM")
    tag = StoreKey(home / "store.key").tag(name)
    ((sealed,),) = sql(
        home / "site.db", "SELECT sealed FROM sealed_records WHERE kind = 'file' AND tag = ?", tag
    )
    content = bytearray((home / "site.db").read_bytes())
    ends = [match.end() for match in re.finditer(re.escape(b"file" + tag), content)]
    (end,) = (end for end in ends if content.startswith(sealed[:12], end) != in_index)
    content[end - 1] ^= 1
    (home / "site.db").write_bytes(content)


@pytest.mark.parametrize("damage", ["content", "copy", "tag", "index"])
def test_an_analysts_label_outlives_any_one_damage_and_its_removal(tmp_path, damage):
    settings = lone_site(tmp_path / "site")
    file, name = put(tmp_path / "a.exe", program(1)), sha256(program(1))
    fedra_json("samples", "label", "unknown", file, "--home", settings.home)
    if damage in ("tag", "index"):
        flip_a_tag(settings.home, name, in_index=damage == "index")
    else:
        flip_a_bit(settings.home, "file" if damage == "content" else "correction")

    with open_store(settings) as store:
        assert store.entry(name).label == "unknown"
    fedra_json("samples", "forget", "--damaged", "--home", settings.home)
    fedra("import", f"benign={file}", "--home", settings.home)
    assert fedra_json("samples", "list", "--home", settings.home)["files"] == {"unknown": 1}
    assert sql(settings.home / "site.db", "PRAGMA integrity_check") == [("ok",)]
    flip_a_bit(settings.home, "file")
    with open_store(settings) as store:
        assert store.entry(name).label == "unknown"


@pytest.mark.parametrize(
    ("kind", "how"), [("rows", "--damaged"), ("table", "--damaged"), ("table", "--table")]
)
def test_nothing_is_left_or_counted_of_a_damaged_table_that_is_forgotten(tmp_path, kind, how):
    home = lone_site(tmp_path / "site").home
    table = put(tmp_path / "rows.csv", "speed,label\n1.5,benign\n2.5,akira\n")
    fedra_json("import", table, "--home", home)
    flip_a_bit(home, kind)
    fedra_json("samples", "forget", how, *([table] if how == "--table" else []), "--home", home)
    assert fedra_json("samples", "list", "--home", home)["rows"] == {}
    assert not sql(home / "site.db", "SELECT 1 FROM sealed_records WHERE kind = 'rows'")


def test_mending_undoes_no_relabelling_and_no_forgetting(federation, tmp_path):
    tables = [
        put(tmp_path / name, "speed,label\n1.5,benign\n2.5,akira\n") for name in ("kept.csv", "gone.csv")
    ]
    home = federation.join("a").home
    files = [put(home / "data" / "benign" / f"{number}.exe", program(number)) for number in range(2)]
    site = federation.start_site("a", data=["data", *map(str, tables)])
    eventually(lambda: site.store.counts().total() == 6)
    fedra_json("samples", "forget", "--table", tables[1], "--home", home)
    fedra_json("import", f"akira={files[1]}", "--home", home)
    before = fedra_json("samples", "list", "--home", home)
    assert before["files"] == {"akira": 1, "benign": 1}

    flip_a_bit(home, "file")
    flip_a_bit(home, "rows")
    site.store.records.verify()
    eventually(lambda: not site.store.records.damaged())
    assert fedra_json("samples", "list", "--home", home) == before


def test_a_store_that_is_no_database_or_has_lost_its_key_can_be_given_up(federation):
    home = federation.join("a").home
    (home / "site.db").write_bytes(b"\1" * 4096)
    with pytest.raises(StoreError, match=r"is damaged.*start-afresh"):
        fedra_json("samples", "list", "--home", home)
    fedra_json("start-afresh", "--home", home)
    (home / "store.key").unlink()
    assert Path(fedra_json("start-afresh", "--home", home)["kept"], "site.db").exists()
    assert fedra_json("samples", "list", "--home", home)["files"] == {}
    with pytest.raises(StoreError, match="lacks the aggregator's keys"):
        fedra_json("start-afresh", "--home", federation.folder / "root")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE models SET gate = replace(gate, 'passed', 'pasred')",
        "UPDATE models SET figures = replace(figures, '0.', '1.')",
        "UPDATE models SET status = 'relecsed'",
        "UPDATE notices SET model_digest = zeroblob(32)",
        "UPDATE sites SET status = 'ective'",
        "UPDATE sites SET invitation = 'other'",
        "UPDATE runs SET state = 'finisied'",
        "UPDATE verdicts SET verdict = '{'",
        "DELETE FROM audit",
    ],
)
def test_a_backup_with_damage_in_any_table_is_not_restored(bare_federation, tmp_path, damage):
    backup = shutil.copy(Path(__file__).parent / "0.1.0" / "aggregator.db", tmp_path / "backup")
    sql(backup, damage)
    with pytest.raises(StoreError, match="cannot restore"):
        fedra_json("restore", backup, "--home", bare_federation.folder / "aggregator")


def test_a_backup_of_a_damaged_database_does_not_replace_a_good_one(federation, tmp_path):
    backup, operator = tmp_path / "backup", federation.folder / "operator"
    federation.start_site("a", seed=1)
    federation.train(rounds=1, quorum=1)
    fedra_json("backup", backup, "--home", operator)
    good = backup.read_bytes()
    database = federation.folder / "aggregator" / "aggregator.db"
    ((file,),) = sql(database, "SELECT file FROM models")
    sql(database, "UPDATE models SET file = ?", file[:-5000] + bytes([file[-5000] ^ 1]) + file[-4999:])

    result = fedra("backup", backup, "--home", operator)
    assert (result.returncode, backup.read_bytes()) == (2, good)
    assert "damaged" in result.stderr
    federation.stop("aggregator")
    with pytest.raises(StoreError, match="cannot restore"):
        fedra_json("restore", f"{backup}.damaged", "--home", database.parent)


def test_a_backup_is_streamed(federation, tmp_path):
    database = federation.folder / "aggregator" / "aggregator.db"
    sql(database, "CREATE TABLE ballast AS SELECT zeroblob(60000000)")
    tracemalloc.start()
    try:
        written = fedra_json("backup", tmp_path / "backup", "--home", federation.folder / "operator")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < written["bytes"] / 3


class OldConnection(sqlite3.Connection):
    """What SQLite 3.31 lacks, as on Ubuntu 20.04, and JSON functions, which a build may leave out."""

    def serialize(self):
        raise AttributeError("serialize")

    def execute(self, statement, *values):
        for word in ("sqlite_schema", "json_", "RETURNING"):
            if word in statement:
                raise sqlite3.OperationalError(f"no such thing: {word}")
        return super().execute(statement, *values)


def test_an_older_sqlite_will_do(bare_federation, tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda *given, **options: connect(*given, **options, factory=OldConnection)
    )
    operator = bare_federation.folder / "operator"
    bare_federation.start_aggregator()
    bare_federation.join("a")
    bare_federation.invite("b")
    fedra_json("sites", "revoke", "b", "--home", operator)
    assert fedra_json("backup", tmp_path / "backup", "--home", operator)["bytes"] > 0
