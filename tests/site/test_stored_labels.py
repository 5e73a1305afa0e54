"""A store from the time when words such as `legitimate` and `-1` were families."""

import gzip
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from fedra.data.labels import Classes
from fedra.data.reader import Stamp
from fedra.data.records import Record
from fedra.data.samples import Samples
from fedra.site.importing.watcher import Watcher
from fedra.site.store.entries import Entry, LabelSource
from fedra.site.store.opening import open_store
from tests.scanning.specimens import extract_here
from tests.support.commands import fedra_json
from tests.support.sites import lone_site, program, put, sha256

HIVE = Classes(families=("hive",))


@pytest.fixture
def settings(tmp_path):
    return lone_site(tmp_path)


def rows(*labels):
    return Samples(("x",), np.arange(len(labels), dtype=float)[:, None], np.array(labels))


def file(number, *labels, path="/in/a.exe"):
    sources = tuple(LabelSource(label, path, 1, 1, 1) for label in labels)
    entry = Entry("/in/a.exe", sources, fields=("x",), values=np.float64(100 + number).tobytes())
    return f"{number:064}", lambda _: entry


def set_format_2(settings):
    with closing(sqlite3.connect(settings.home / "site.db")) as database:
        database.execute("PRAGMA user_version = 2")


def test_stored_words_have_todays_meaning(settings):
    with open_store(settings) as store:
        store.put_table("./t.csv", rows("legitimate", "-1", "n/a", '"hive"'))
        store.change(
            [file(1, "legitimate", "benign"), file(2, "-1"), file(3, "n/a", "hive"), file(4, "false")]
        )
        store.change([file(5, "false", path="/in/records.jsonl"), file(6, "hive")])
        store.relabel([Record(f"{6:064}")], "legitimate")
    set_format_2(settings)
    with open_store(settings) as store:
        assert store.counts() == {"benign": 4, "hive": 2}
        samples = store.samples(["x"], HIVE).samples
        found = dict(zip(samples.values[:, 0].tolist(), samples.labels.tolist(), strict=True))
        assert found == {101: "benign", 103: "hive", 104: "benign", 106: "benign", 0: "benign", 3: "hive"}
        assert len(store.benign_samples(["x"], HIVE)) == 4
        assert store.summary().rows == {"benign": 1, "hive": 1, "unlabelled": 2}
        store.drop_table("./t.csv")
        assert store.counts() == {"benign": 3, "hive": 1}


def test_stored_true_and_false_are_held_back_unless_the_run_explains_them(settings):
    with open_store(settings) as store:
        store.put_table("./t.csv", rows("true", "false", "hive"))
        assert store.samples(["x"], HIVE).samples.labels.tolist() == ["hive"]
        explained = Classes(families=("hive",), aliases={"true": "benign", "false": "unknown"})
        assert store.samples(["x"], explained).samples.labels.tolist() == ["benign", "unknown", "hive"]
    (check,) = (one for one in fedra_json("doctor", "--home", settings.home) if one["check"] == "data")
    assert not check["ok"] and "import it again" in check["detail"]


def test_a_watched_program_is_read_again_and_gets_its_lists(settings):
    put(settings.home / "data" / "hive" / "a.exe", program(1))
    without_lists = settings.model_copy(update={"ignore_columns": ["dlls", "functions", "sections"]})
    with open_store(settings) as store:
        for chosen in (without_lists, settings):
            Watcher(chosen, store, extract_here, lambda _: None).sweep()
        assert not store.entry(sha256(program(1))).lists
    set_format_2(settings)
    with open_store(settings) as store:
        Watcher(settings, store, extract_here, lambda _: None).sweep()
        assert len(store.entry(sha256(program(1))).lists) == 3
        assert store.counts() == {"hive": 1}


@pytest.mark.parametrize(("name", "data"), [("t.csv", "t.csv"), ("data/t.csv", "data")])
def test_a_watched_table_is_read_again(settings, name, data):
    """Named, it was stored the wrong way round. In a folder, it was passed over."""
    path = put(settings.home / name, "x,legitimate\n0,1\n1,1\n2,0\n")
    settings = settings.model_copy(update={"data": [data], "label_column": "legitimate"})
    with open_store(settings) as store:
        if name == data:
            store.put_table("./t.csv", rows("1", "1", "benign"))
        seen = {"stamp": Stamp.of(path.stat()), "sha256": "", "options": [["infected"], "legitimate", []]}
        store.records.put("seen", json.dumps([None, str(path)]), json.dumps(seen).encode())
    set_format_2(settings)
    with open_store(settings) as store:
        Watcher(settings, store, extract_here, lambda _: None).sweep()
        assert store.counts() == {"benign": 2, "unknown": 1}


def test_a_watched_archive_that_could_not_be_opened_is_read_again(settings):
    path = put(settings.home / "data" / "hive" / "a.gz", gzip.compress(program(1)))
    with open_store(settings) as store:
        seen = {"stamp": Stamp.of(path.stat()), "sha256": "", "options": [["infected"], None, []]}
        store.records.put("seen", json.dumps(["hive", str(path)]), json.dumps(seen).encode())
    set_format_2(settings)
    with open_store(settings) as store:
        Watcher(settings, store, extract_here, lambda _: None).sweep()
        assert store.counts() == {"hive": 1}
