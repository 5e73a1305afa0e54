"""What each release stored opens whole, and gives the same answers. `make_fixture.py` wrote the folders."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedra as package
from fedra.data.labels import Classes
from fedra.data.records import read_records
from fedra.data.tables import read_samples
from fedra.errors import StoreError
from fedra.files import lock_directory
from fedra.learning import model_file
from fedra.site.settings import SiteSettings
from fedra.site.store.opening import open_store
from fedra.trust import signing
from tests.stored.test_losses import sql
from tests.support.commands import fedra, fedra_json
from tests.support.sites import program, put

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.fixture
def home(stored, tmp_path):
    return shutil.copytree(stored / "site", tmp_path / "north")


def assert_says(found, expected):
    """All that was said before, with room for more keys and for another processor's rounding."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_says(found[key], value)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_says(one, other)
    else:
        assert found == (pytest.approx(expected, abs=1e-5) if isinstance(expected, float) else expected)


def assert_store_is_whole(home, stored, expected):
    assert_says(fedra_json("samples", "list", "--home", home), expected["samples"])
    for label, files in expected["files"].items():
        assert_says(fedra_json("samples", "list", label, "--home", home, lines=True), files)
    assert_says(fedra_json("threshold", "show", "--home", home), expected["threshold"])
    assert_says(fedra_json("sent", "--home", home, lines=True), expected["sent"])
    files = {record.sha256: (record.fields, record.values) for record in read_records(stored / "files.csv")}
    table = read_samples(stored / "rows.csv")
    with open_store(SiteSettings.load(home)) as store:
        entries = dict(store.entries())
        rows = store.samples(table.fields, Classes.of(table.labels.tolist())).samples
        store.records.verify()
        assert not store.records.damaged()
    held = {sha256: (entry.fields, entry.values) for sha256, entry in entries.items() if entry.values}
    (forgotten,) = (sha256 for sha256, entry in entries.items() if entry.forgotten)
    assert held | {forgotten: files[forgotten]} == files
    assert np.array_equal(rows.values[-len(table) :], table.values)
    assert rows.labels[-len(table) :].tolist() == table.labels.tolist()


@pytest.mark.parametrize(("name", "table"), [("default", ""), ("dra", ""), ("numeric", "numeric-")])
def test_a_model_gives_the_same_verdicts(stored, expected, name, table):
    found = fedra_json(
        "scan", "--table", stored / f"{table}probes.csv", "--model", stored / f"{name}.fedra", lines=True
    )
    assert_says(found, expected["scans"][name])
    assert {verdict["verdict"] for verdict in found} == {"benign", "ransomware"}


def test_a_reference_set_holds_the_same_samples(stored, expected):
    assert_says(fedra_json("reference", "check", stored / "reference.safetensors"), expected["reference"])


def test_a_store_opens_whole(home, stored, expected):
    assert_store_is_whole(home, stored, expected)


def test_a_database_opens_whole_and_its_run_goes_on(bare_federation, stored, expected):
    """Certificates expire, so the fixture has none: the parties get new keys, and the site joins again."""
    federation = bare_federation
    operator = "--home", federation.folder / "operator"
    shutil.copy(stored / "aggregator.db", federation.folder / "aggregator")
    federation.start_defense(reference=str(stored / "reference.safetensors"), testbed=False)
    federation.start_aggregator()
    assert_says(fedra_json("models", "list", *operator), expected["models"])
    assert_says(fedra_json("sites", "history", "north", *operator), expected["history"])
    assert_says(fedra_json("audit", "verify", *operator), expected["audit"])
    assert federation.operator.run().committed_rounds == expected["run"]["committed_rounds"] > 0
    for model in expected["models"]:
        release = model_file.parse(federation.operator.export(model["version"]))
        signing.verify(
            (stored / "site/federation/release.pem").read_bytes(), release.digest, release.signature
        )

    (federation.folder / "north").mkdir()
    for name in ("site.db", "store.key"):
        shutil.copy(stored / "site" / name, federation.folder / "north")
    federation.start_site("north")
    ended = federation.await_end()
    assert (ended.id, ended.state, ended.model_version) == (expected["run"]["id"], "finished", 3)
    assert [record.round for record in federation.history(ended.id)] == list(range(1, ended.rounds + 1))

    fedra_json("run", "start", "--start-from", 1, "--rounds", 1, "--quorum", 1, *operator)
    further = federation.await_end()
    assert (further.state, further.model_version) == ("finished", 4)


KILLED = """
import os, signal, sys
from fedra.cli.main import main
from fedra.runtime import faults

point, count = sys.argv.pop(), [int(sys.argv.pop())]

def crash(name):
    count[0] -= name == point
    if not count[0]:
        os.kill(os.getpid(), signal.SIGKILL)

faults.listeners.append(crash)
main()
"""


def test_a_migration_survives_a_kill_at_any_step(tmp_path):
    stored = RELEASES[0]
    home = shutil.copytree(stored / "site", tmp_path / "north")
    steps = [
        (1, "record-migrated"),
        (90, "record-migrated"),
        (1, "migration-applied"),
        (1, "migration-committed"),
    ]
    for count, point in steps:
        assert sql(home / "site.db", "PRAGMA user_version") == [(1,)]
        command = [sys.executable, "-c", KILLED, "samples", "list", "--home", home, str(count), point]
        assert subprocess.run(command).returncode == -signal.SIGKILL
    assert_store_is_whole(home, stored, json.loads((stored / "expected.json").read_text()))


def test_a_store_is_not_upgraded_under_a_running_service(tmp_path):
    home = shutil.copytree(RELEASES[0] / "site", tmp_path / "north")
    with lock_directory(home), pytest.raises(StoreError, match="restart the service"):
        fedra_json("samples", "list", "--home", home)
    assert sql(home / "site.db", "PRAGMA user_version") == [(1,)]


def test_a_command_of_the_first_release_cannot_write_into_an_upgraded_store(tmp_path):
    home = shutil.copytree(RELEASES[0] / "site", tmp_path / "north")
    with closing(sqlite3.connect(home / "site.db", isolation_level=None)) as old:
        old.execute("REPLACE INTO records SELECT * FROM records WHERE kind = 'key'")
        fedra_json("samples", "list", "--home", home)
        with pytest.raises(sqlite3.OperationalError):
            old.execute("REPLACE INTO records SELECT * FROM records WHERE kind = 'key'")


def test_a_new_field_breaks_no_store_and_no_model(home, stored, expected, tmp_path):
    """A copy of Fedra gets one more field, in the middle of the others."""
    source = shutil.copytree(Path(package.__file__).parent, tmp_path / "source" / "fedra")
    (schema,) = (
        path for path in source.rglob("*.py") if '"NumberOfSections", "TimeDateStamp"' in path.read_text()
    )
    schema.write_text(schema.read_text().replace('"LoaderFlags",', '"LoaderFlags", "Reserved1",'))

    def later_fedra(*arguments):
        result = fedra(*arguments, env=os.environ | {"PYTHONPATH": str(source.parent)})
        assert result.returncode < 2, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    new_file = put(tmp_path / "new.exe", program(1))
    assert "Reserved1" in later_fedra("extract", new_file)[0]
    assert_says(later_fedra("threshold", "show", "--home", home, "--json")[0], expected["threshold"])
    scan = "scan", new_file, "--model", stored / "default.fedra"
    assert later_fedra(*scan, "--json")[0] == fedra_json(*scan)
    assert later_fedra("import", f"benign={new_file}", "--home", home, "--json")[0]["new"] == {"benign": 1}
    assert later_fedra("threshold", "show", "--home", home, "--json")[0]["release"]["rdr"] > 0.5


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    home = shutil.copytree(RELEASES[0] / "site", tmp_path_factory.mktemp("upgraded") / "north")
    fedra_json("samples", "list", "--home", home)
    return home


@given(st.data())
def test_a_bit_flipped_on_disk_in_any_record_costs_that_record_alone(upgraded, data):
    kinds = [
        kind for (kind,) in sql(upgraded / "site.db", "SELECT DISTINCT kind FROM sealed_records ORDER BY 1")
    ]
    kind = data.draw(st.sampled_from(kinds))
    rows = sql(
        upgraded / "site.db", "SELECT tag, sealed FROM sealed_records WHERE kind = ? ORDER BY rowid", kind
    )
    tag, sealed = rows[data.draw(st.integers(0, len(rows) - 1))]
    content = bytearray((upgraded / "site.db").read_bytes())
    start = content.index(tag + sealed[:24])
    content[start + data.draw(st.integers(0, len(tag) + 23))] ^= 1 << data.draw(st.integers(0, 7))
    with TemporaryDirectory() as folder:
        home = shutil.copytree(upgraded, Path(folder, "north"))
        (home / "site.db").write_bytes(content)
        before = fedra_json("samples", "list", "--home", upgraded)
        after = fedra_json("samples", "list", "--home", home)
        assert sum(after["files"].values()) >= sum(before["files"].values()) - (kind == "file")
        assert fedra_json("threshold", "show", "--home", home)["release"]["rdr"] > 0.5
        fedra_json("import", RELEASES[0] / "rows.csv", "--home", home)
        assert fedra_json("samples", "forget", "--damaged", "--home", home)["damaged"] <= 1
        assert sql(home / "site.db", "PRAGMA integrity_check") == [("ok",)]
