import json
from pathlib import Path

import numpy as np
import pytest

from fedra.data import listings
from fedra.data.reader import ReadOptions
from fedra.data.records import as_samples, read_each_record
from fedra.data.samples import Samples
from fedra.data.schema import DLLS, FUNCTIONS, LIST_FIELDS, SECTIONS
from fedra.errors import DataError
from fedra.extractor.local import load_samples
from tests.support.records import full, headers, listed, lists, without, write
from tests.support.sites import put


def table(path, numbers, **more):
    rows = [{**headers(number), **more, "family": "akira"} for number in numbers]
    return str(
        put(path, "\n".join(",".join(map(str, cells)) for cells in [rows[0], *map(dict.values, rows)]))
    )


@pytest.mark.parametrize("name", ["records.jsonl", "records.jsonl.gz", "records", "records.gz"])
@pytest.mark.parametrize("place", ["named", "labelled", "loose", "in a label's folder"])
def test_records_are_data_wherever_they_lie(tmp_path, name, place):
    folder = tmp_path / "conti" if place == "in a label's folder" else tmp_path
    path = write(folder / name, [full(1), without(full(2, "benign"), "sha256")])
    samples = load_samples([{"named": path, "labelled": f"conti={path}"}.get(place, str(tmp_path))])
    assert samples.labels.tolist() == ["akira", "benign"]
    assert listed(samples, FUNCTIONS) == [["ExitProcess", "Function1"], ["ExitProcess", "Function2"]]
    assert listed(samples, SECTIONS)[0] == [{"Name": ".text", "entropy": 6.5}]


def test_a_programs_own_json_is_no_record(tmp_path):
    write(tmp_path / "benign" / "help.json", [{"label": "Help", "sections": ["Start"]}])
    write(tmp_path / "few.jsonl", [{"family": "akira", "dlls": []}])
    assert load_samples([str(tmp_path)]).counts() == {"akira": 1}


def test_absent_and_null_are_missing_and_an_empty_list_is_a_list(tmp_path):
    records = [
        without(full(1), "dlls", "Machine"),
        full(2) | {"dlls": None, "Machine": None, "sha256": None},
        full(3) | {"dlls": []},
        {"family": "akira", "dlls": ["a.dll"]},
    ]
    samples = load_samples([write(tmp_path / "a.jsonl", records)])
    assert listed(samples, DLLS) == [None, None, [], ["a.dll"]]
    np.testing.assert_array_equal(samples.select(["Machine"]).values[:, 0], [np.nan, np.nan, 332, np.nan])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dlls": "a.dll"}, "its dlls must be a list of names"),
        ({"functions": ["a", 7]}, "its functions must be a list of names"),
        ({"sections": 5}, "its sections must be a list of objects"),
        ({"sections": [".text"]}, "its sections must be a list of objects"),
        ({"sections": [{"Name": 1}]}, "a section's Name"),
        ({"sections": [{"entropy": "7"}]}, "a section's entropy"),
        ({"sections": [{"entropy": 9}]}, "a section's entropy"),
        ({"sections": [{"SizeOfRawData": 0.5}]}, "a section's SizeOfRawData"),
        ({"sections": [{"Characteristics": 10**400}]}, "a section's Characteristics"),
    ],
)
def test_a_list_of_the_wrong_type_is_refused_by_its_line(tmp_path, change, cause):
    with pytest.raises(DataError, match=f"line 2: {cause}"):
        load_samples([write(tmp_path / "a.jsonl", [full(1), full(2) | change])])


def test_a_list_is_the_same_in_any_order_and_spelling(tmp_path):
    one = {"functions": ["a", "b"], "sections": [{"Name": "x", "SizeOfRawData": 512, "entropy": 0.0}]}
    other = {"Functions": ["b", "a"], "SECTIONS": [{"Entropy": 0, "size_of_raw_data": 512.0, "name": "x"}]}
    assert len(load_samples([f"akira={write(tmp_path / 'a.jsonl', [one, other])}"])) == 1


def test_a_bad_record_fails_alone_in_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr("fedra.data.records._MAX_LINE", 400)
    lines = [full(1, "N/A"), full(2) | {"dlls": 1}, full(3) | {"path": "x" * 1000}, {}, full(4)]
    first, *problems, last = read_each_record(Path(write(tmp_path / "a.jsonl.gz", lines)))
    assert [problem[:12] for problem in problems] == ["its dlls mus", "it is not on", "it lacks key"]
    assert [names[1] for names in listed(as_samples([first, last]), FUNCTIONS)] == ["Function1", "Function4"]


@pytest.mark.parametrize(
    ("form", "cause"),
    [("[{}]", "a JSON array"), ("[\n{}\n]", "not one whole"), ("# ours\n{}", "not one whole")],
)
def test_json_in_another_form_is_not_taken_for_a_table(tmp_path, form, cause):
    with pytest.raises(DataError, match=f"line 1: it is {cause}"):
        load_samples([str(put(tmp_path / "a.json", form.format(json.dumps(full(1)))))])


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    path = Path(write(tmp_path / "a.jsonl.gz", map(full, range(5000))))
    put(path, path.read_bytes()[:-100])
    with pytest.raises(DataError, match="cut short"):
        load_samples([str(tmp_path)])


@pytest.mark.parametrize("order", [1, -1])
def test_an_export_without_lists_counts_once_beside_one_with_them(tmp_path, order):
    old = write(tmp_path / "old.jsonl", [without(full(number), *lists(0)) for number in (1, 2)])
    new = write(tmp_path / "new.jsonl", [full(2), full(3)])
    samples = load_samples([old, new][::order])
    assert sorted(map(bool, listed(samples, DLLS))) == [False, True, True]


def test_a_tables_row_and_a_record_of_one_build_count_once_and_share_a_group(tmp_path):
    rows = table(tmp_path / "a.csv", [1, 2], CheckSum=7)
    records = write(
        tmp_path / "a.jsonl", [full(1), full(2) | {"Machine": 34404}, full(1, "conti") | {"sha256": ""}]
    )
    samples = load_samples([rows, records])
    assert samples.counts() == {"akira": 3, "conti": 1}
    assert len(set(samples.groups())) == 2


def test_one_file_counts_once_where_its_sources_disagree(tmp_path):
    sparse = without(full(1), "sections") | {"functions": ["Other"]}
    assert listed(load_samples([write(tmp_path / "a.jsonl", [sparse, full(1)])]), SECTIONS) != [None]
    assert len(load_samples([str(tmp_path / "a.jsonl")])) == 1


def test_records_that_differ_only_in_a_list_are_two_samples(tmp_path):
    assert len(load_samples([write(tmp_path / "a.jsonl", [full(1), full(2) | headers(1)])])) == 2


def test_records_may_lack_any_field_of_a_model_and_a_table_only_its_lists(tmp_path):
    options = ReadOptions(fields=(*headers(0), "CheckSum", DLLS))
    records = write(tmp_path / "a.jsonl", [full(1)])
    samples = load_samples([records, table(tmp_path / "a.csv", [2], CheckSum=7)], options)
    assert samples.fields == options.fields
    assert listed(samples, DLLS) == [["KERNEL32.dll"], None]
    with pytest.raises(DataError, match="lacks 1 of the model's"):
        load_samples([table(tmp_path / "b.csv", [2])], options)
    with pytest.raises(DataError, match="lacks 1 needed fields: speed"):
        load_samples([records], ReadOptions(fields=["speed"]))


def test_an_ignored_list_is_dropped_unread(tmp_path):
    path = write(tmp_path / "a.jsonl", [full(1) | {"functions": 12, "first_seen": "2020"}])
    samples = load_samples([path], ReadOptions(ignore_columns=["Functions", "first_seen"]))
    assert [name for name in samples.fields if name in LIST_FIELDS] == [DLLS, SECTIONS]
    with pytest.raises(DataError, match="no table has that column"):
        load_samples([path], ReadOptions(ignore_columns=["funtcions"]))


def test_lists_that_share_a_key_stay_apart_when_samples_are_joined():
    def one(name):
        return Samples((DLLS,), np.array([[7.0]]), np.array(["a"]), {7: listings.pack(DLLS, [name])})

    assert listed(Samples.join([one("a"), one("b"), one("a")]), DLLS) == [["a"], ["b"], ["a"]]


def test_a_list_is_held_once_however_many_records_have_it(tmp_path):
    records = [full(number) | lists(0) for number in range(5000)]
    samples = load_samples([write(tmp_path / "a.jsonl", records)])
    assert len(samples) == 5000
    assert sorted(map(json.loads, samples.listings.values()), key=str) == sorted(lists(0).values(), key=str)
