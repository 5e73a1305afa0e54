"""What becomes of files that people drop into, move among and delete from a site's folders."""

import gzip
import logging
import os
import shutil
import time

import openpyxl
import pytest

from fedra.data.extraction import Extraction, Failure
from fedra.errors import UnavailableError
from fedra.site.importing.watcher import Watcher
from fedra.site.store.opening import open_store
from tests.scanning.specimens import aes_zipped, extract_here
from tests.support.commands import fedra_json
from tests.support.federation import trusted_samples
from tests.support.sites import lone_site, program, put, record, sha256

ONE, TWO = program(1), program(2)


class Site:
    def __init__(self, settings, store):
        self.settings, self.store, self.data = settings, store, settings.home / "data"
        self.parsed, self.waits = 0, []

    def extract(self, items, unpacking):
        for extractions in extract_here(items, unpacking):
            self.parsed += 1
            yield extractions

    def sweep(self, wait=None, extract=None, **settings):
        """As after a restart. Returns the counts by label."""
        changed = self.settings.model_copy(update=settings)
        Watcher(changed, self.store, extract or self.extract, wait or self.waits.append).sweep()
        return self.store.counts()


@pytest.fixture
def site(tmp_path):
    settings = lone_site(tmp_path)
    with open_store(settings) as store:
        yield Site(settings, store)


def test_a_file_is_read_once_and_its_sample_outlives_it(site):
    path = put(site.data / "Akira" / "deep" / "a.exe", ONE)
    assert site.sweep() == site.sweep() == {"akira": 1}
    assert site.parsed == 1
    put(path, TWO)
    assert site.sweep() == {"akira": 2}
    shutil.rmtree(site.data)
    assert site.sweep() == {"akira": 2}
    assert not list(site.store.records.items("seen"))


def test_a_moved_file_and_a_renamed_folder_take_the_new_label(site):
    path = put(site.data / "akira" / "a.exe", ONE)
    put(site.data / "benign" / "b.exe", TWO)
    site.sweep()
    for old, new in (("akira", "conti"), ("conti", "akira")):
        (site.data / old).rename(site.data / new)
        assert site.sweep() == {new: 1, "benign": 1}
    path.rename(site.data / "benign" / "other name")
    assert site.sweep() == {"benign": 2}


@pytest.mark.parametrize("deleted", ["never", "before", "after"])
def test_a_second_copy_under_another_label_is_held_back_until_an_analyst_decides(site, caplog, deleted):
    first = put(site.data / "akira" / "a.exe", ONE)
    os.utime(first, (1, 1))
    site.sweep()
    if deleted == "before":
        first.unlink()
    put(site.data / "benign" / "b.exe", ONE)
    site.sweep()
    if deleted == "after":
        first.unlink()
    assert site.sweep() == {}
    assert "under two labels" in caplog.text
    site.store.relabel([record(sha256(ONE))], "akira")
    assert site.sweep() == {"akira": 1}


def test_corrections_outlast_sweeps_moves_and_new_copies(site):
    paths = [put(site.data / "akira" / name, content) for name, content in (("a", ONE), ("b", TWO))]
    site.store.relabel([record(sha256(ONE))], "benign")
    site.sweep()
    site.store.forget([sha256(TWO)])
    for path in paths:
        put(site.data / "conti" / path.name, path.read_bytes())
        path.rename(path.with_suffix(".moved"))
    assert site.sweep() == {"benign": 1}
    assert not site.store.entry(sha256(TWO)).values


def test_a_file_that_is_still_growing_waits_and_holds_up_no_other(site):
    growing = put(site.data / "akira" / "a.exe", ONE[:-100])
    put(site.data / "akira" / "b.exe.part", program(3))
    put(site.data / "akira" / ".c.exe.Xy12", program(4))
    put(site.data / "benign" / "b.exe", TWO)
    assert site.sweep(wait=lambda _: growing.write_bytes(ONE)) == {"benign": 1}
    assert site.sweep() == {"benign": 1, "akira": 1}
    assert site.parsed == 2


def test_files_that_are_long_there_are_not_waited_for(site):
    put(site.data / "akira" / "a.exe", ONE)
    time.sleep(0.02)
    assert site.sweep(watch_seconds=0.01) == {"akira": 1}
    assert not site.waits


def test_a_copy_that_stalled_leaves_no_sample_of_its_first_part(site):
    path = put(site.data / "akira" / "a.exe", ONE[:-100])
    assert site.sweep() == {"akira": 1}
    put(path, ONE)
    assert site.sweep() == {"akira": 1}
    assert [name for name, _ in site.store.entries()] == [sha256(ONE)]


def test_a_file_that_changes_while_it_is_read_is_read_again(site):
    path = put(site.data / "akira" / "a.exe", ONE)

    def meddling(items, unpacking):
        for extractions in extract_here(items, unpacking):
            put(path, TWO + b"more")
            yield extractions

    assert site.sweep(extract=meddling) == {}
    assert site.sweep() == {"akira": 1}


def test_a_file_that_timed_out_is_tried_again_at_the_next_start(site):
    put(site.data / "akira" / "a.exe", ONE)
    slow = Extraction("", failure=Failure.transient("too slow"))
    assert site.sweep(extract=lambda items, _: ([slow] for _ in items)) == {}
    assert site.sweep() == {"akira": 1}


def test_a_file_that_timed_out_is_tried_again_ever_more_rarely(site, monkeypatch):
    put(site.data / "akira" / "a.exe", ONE)
    now, tries = [0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def slow_at_first(items, unpacking):
        for extractions in extract_here(items, unpacking):
            tries.append(now[0])
            yield extractions if len(tries) > 3 else [Extraction("", failure=Failure.transient("too slow"))]

    watcher = Watcher(site.settings, site.store, slow_at_first, site.waits.append)
    for now[0] in range(0, 500, 5):
        watcher.sweep()
    assert (tries, site.store.counts()) == ([0, 10, 30, 70], {"akira": 1})


def test_a_table_that_is_dropped_in_is_imported_and_follows_its_file(site):
    put(site.data / "a.csv.gz", gzip.compress(b"speed,label\n1,clean\n"))
    put(site.data / "b.txt", "speed\tlabel\r\n2\thive\r\n".encode("utf-16"))
    book = openpyxl.Workbook()
    for row in (["speed", "label"], [3, "akira"]):
        book.active.append(row)
    book.save(site.data / "c.xlsx")
    put(site.data / "~$c.xlsx", "Excel's lock")
    path = put(site.data / "conti" / "d.csv", "Machine,Magic,SizeOfCode,SizeOfImage\n332,267,512,8192\n")
    assert site.sweep() == {"benign": 1, "hive": 1, "akira": 1, "conti": 1}
    path.parent.rename(site.data / "benign")
    assert site.sweep() == {"benign": 2, "hive": 1, "akira": 1}
    assert data_check(site)["ok"]


def data_check(site):
    return next(one for one in fedra_json("doctor", "--home", site.settings.home) if one["check"] == "data")


def test_doctor_names_a_dropped_table_that_is_bad_and_the_log_does_not(site, caplog):
    put(site.data / "akira" / "a.exe", ONE)
    path = put(site.data / "payroll.csv", f"{sha256(ONE)},akira\n")
    site.sweep()
    assert "fedra doctor" in caplog.text
    assert "payroll" not in caplog.text and sha256(ONE)[:20] not in caplog.text
    assert "payroll.csv has no column named" in data_check(site)["detail"]
    path.unlink()
    site.sweep()
    assert data_check(site)["ok"]


def test_a_zip_is_tried_again_when_the_passwords_change(site):
    put(site.data / "akira" / "a.zip", aes_zipped("a.exe", ONE, "infected"))
    put(site.data / "akira" / "b.zip", aes_zipped("b.exe", TWO, "sesame"))
    assert site.sweep() == {"akira": 1}
    assert site.sweep(zip_passwords=["sesame"]) == {"akira": 2}


def test_bad_sources_hide_no_other_and_the_testbeds_rows_stay(site, caplog):
    site.store.put_table("testbed", trusted_samples().take([0]))
    put(site.settings.home / "testbed", "speed,label\n3,conti\n")
    put(site.settings.home / "bad.csv", "speed,label\nfast,benign\n")
    put(site.data / "akira" / "a.exe", ONE)
    put(site.data / ("x" * 65) / "b.exe", TWO)
    os.mkfifo(site.data / "akira" / "pipe")
    (site.data / "akira" / "loop").symlink_to(site.data)
    counts = site.sweep(data=["missing", "bad.csv", "testbed", "data"])
    assert counts == {"benign": 1, "conti": 1, "akira": 1}
    assert all(cause in caplog.text for cause in ("missing is not", "'fast'", "is not a label"))


def test_an_extractor_that_is_down_fails_the_sweep_and_loses_nothing(site):
    def down(items, unpacking):
        raise UnavailableError("no answer")

    put(site.data / "akira" / "a.exe", ONE)
    with pytest.raises(UnavailableError):
        site.sweep(extract=down)
    assert site.sweep() == {"akira": 1}


def test_neither_the_store_nor_the_log_shows_a_sample(site, caplog):
    caplog.set_level(logging.DEBUG)
    for name, content in {
        "akira/payroll.exe": ONE,
        "benign/payroll.exe": ONE,
        "akira/payroll.dll": b"MZ",
    }.items():
        put(site.data / name, content)
    put(site.data / "akira" / "payroll.zip", aes_zipped("payroll.scr", TWO, "infected"))
    assert site.sweep() == {"akira": 1}
    stored = b"".join(path.read_bytes() for path in site.settings.home.glob("site.db*"))
    hashes = [form for one in (ONE, TWO) for form in (sha256(one).encode(), bytes.fromhex(sha256(one)))]
    assert not any(secret in stored + caplog.text.encode() for secret in (b"payroll", *hashes))
    assert b"akira" not in stored
    assert site.store.entry(sha256(TWO)).values[:32] not in stored
