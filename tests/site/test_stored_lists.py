import json
import time
from contextlib import closing

import numpy as np
import pytest

from fedra.data.labels import BENIGN, Classes
from fedra.data.schema import DLLS, FUNCTIONS, RECORD_FIELDS
from fedra.extractor.local import load_samples
from fedra.extractor.pool import Pool
from fedra.site import threshold
from fedra.site.importing.watcher import Watcher
from fedra.site.store.opening import open_store
from tests.support.commands import fedra_json
from tests.support.records import full, headers, listed, lists, without, write
from tests.support.sites import lone_site, program, put

CLASSES = Classes(families=["akira", "conti"])


@pytest.fixture
def site(tmp_path):
    return lone_site(tmp_path / "site", watch_seconds=0.01)


def imported(site, *data):
    return fedra_json("import", *data, "--home", site.home)


def stored(site):
    with open_store(site) as store:
        return store.samples(RECORD_FIELDS, CLASSES).samples


def old(number):
    return without(full(number), *lists(0))


def test_a_file_is_stored_with_the_lists_that_every_command_reads(site, tmp_path):
    data = f"akira={put(tmp_path / 'a.exe', program(1))}"
    imported(site, data)
    found, expected = stored(site), load_samples([data])
    np.testing.assert_array_equal(found.values, expected.values)
    assert found.used_listings() == expected.used_listings() != {}


def test_an_old_sample_trains_beside_new_ones_and_gets_its_lists_when_it_comes_again(site, tmp_path):
    imported(site, write(tmp_path / "old.jsonl", [old(1), old(2)]))
    assert imported(site, write(tmp_path / "new.jsonl.gz", [full(2), full(3)]))["known"] == {"akira": 1}
    expected = [None, ["ExitProcess", "Function2"], ["ExitProcess", "Function3"]]
    assert listed(stored(site), FUNCTIONS) == expected
    imported(site, tmp_path / "old.jsonl")
    assert listed(stored(site), FUNCTIONS) == expected


def test_an_old_sample_counts_once_beside_a_new_one_with_its_numbers(site, tmp_path):
    records = [old(1), full(2) | headers(1), old(3) | headers(1) | {"family": "conti"}]
    imported(site, write(tmp_path / "a.jsonl", records))
    samples = stored(site)
    assert samples.labels.tolist() == ["akira", "conti"]
    assert listed(samples, DLLS) == [["KERNEL32.dll"], None]


def test_a_record_of_lists_alone_is_a_sample(site, tmp_path):
    assert imported(site, write(tmp_path / "a.jsonl", [without(full(1), *headers(0))]))["new"] == {"akira": 1}
    assert listed(stored(site), DLLS) == [["KERNEL32.dll"]]


def test_records_without_a_hash_are_replaced_like_a_tables_rows(site, tmp_path):
    for family in ("akira", "conti"):
        path = write(tmp_path / "a.jsonl", [full(1), without(full(2, family), "sha256")])
        assert imported(site, path)["complete"]
        samples = stored(site)
        assert samples.labels.tolist() == ["akira", family]
        assert listed(samples, FUNCTIONS)[1] == ["ExitProcess", "Function2"]
    imported(site, write(tmp_path / "a.jsonl", [full(1), full(2)]))
    assert fedra_json("samples", "list", "--home", site.home)["tables"] == {}


def test_an_ignored_list_is_not_stored(site, tmp_path):
    imported(site, write(tmp_path / "a.jsonl", [full(1)]), "--ignore-column", "functions")
    assert listed(stored(site), FUNCTIONS) == [None]


def test_a_forgotten_file_leaves_no_list_behind(site, tmp_path):
    imported(site, write(tmp_path / "a.jsonl", [full(1)]))
    fedra_json("samples", "forget", full(1)["sha256"], "--home", site.home)
    with open_store(site) as store:
        assert not store.entry(full(1)["sha256"]).lists


def test_watched_records_are_imported_and_follow_their_file(site):
    path = site.home / "data" / "a.jsonl.gz"
    write(path, [full(1), without(full(2, "conti"), "sha256")])
    with open_store(site) as store, closing(Pool()) as pool:
        for name in ("a.jsonl.gz", "b.jsonl.gz"):
            path = path.rename(path.with_name(name))
            Watcher(site, store, pool.extract, time.sleep).sweep()
            assert store.counts() == {"akira": 1, "conti": 1}


def test_a_calibration_keeps_its_lists_and_an_older_one_still_loads(site, tmp_path):
    clean = load_samples([write(tmp_path / "a.jsonl", [full(1, BENIGN), old(2) | {"family": BENIGN}])])
    with open_store(site) as store:
        threshold.save(store.records, threshold.Calibration(0.5, clean))
        assert listed(threshold.load(store.records).clean, FUNCTIONS) == [["ExitProcess", "Function1"], None]
        head = json.dumps({"false_alarms": 0.5, "fields": ["Machine", "Magic"]})
        store.records.put("state", "calibration", head.encode() + b"\0" + np.arange(6.0).tobytes())
        assert threshold.load(store.records).clean.values.tolist() == [[0, 1], [2, 3], [4, 5]]
