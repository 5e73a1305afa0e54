"""`fedra import` and `fedra samples`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.data.labels import Classes
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError, SettingsError
from fedra.site.store.opening import open_store
from tests.scanning.specimens import aes_zipped, zipcrypto_zipped, zipped
from tests.support.commands import fedra, fedra_json
from tests.support.sites import lone_site, program, put, sha256

ONE, TWO, THREE = map(program, (1, 2, 3))


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDRA_HOME", "site")
    return lone_site(tmp_path / "site")


def output(*arguments):
    return CliRunner().invoke(build_app(arguments[0]), arguments, catch_exceptions=False).stdout


def files():
    return fedra_json("samples", "list")["files"]


def test_an_import_ends_with_a_count_per_label_and_per_reason(tmp_path):
    for name, content in {
        "akira/old.zip": zipcrypto_zipped("a.exe", ONE, "infected"),
        "akira/new.zip": aes_zipped("b.exe", TWO, "sesame"),
        "akira/locked.zip": aes_zipped("c.exe", THREE, "another"),
        "akira/notes\x1b[2J.txt": "text",
        "Clean/a.exe": THREE,
        "Clean/copy.exe": THREE,
        "Clean/cut.exe": ONE[:70],
        "loose.exe": program(4),
    }.items():
        put(tmp_path / "in" / name, content)
    result = fedra("import", "in", "--password", "sesame", "--json")
    tally = json.loads(result.stdout)
    assert (result.returncode, tally["new"], tally["known"]) == (2, {"akira": 2, "benign": 1}, {"benign": 1})
    assert {reason.split(":")[0]: count for reason, count in tally["unused"].items()} == {
        "encrypted, and no password opens it": 1,
        "neither a PE file nor a container": 1,
        "damaged PE file": 1,
        "no label": 1,
    }
    assert r"notes\x1b[2J.txt" in output("import", "in")
    assert files() == {"akira": 2, "benign": 1}


def test_labels_come_from_a_list_and_a_mended_list_ends_a_conflict(tmp_path):
    put(tmp_path / "all.zip", zipped({"a": ONE, "b": TWO, "c": THREE}))
    rows = f"Our samples\n\nFamily;SHA256\nAkira;{sha256(ONE).upper()}\nconti;{sha256(TWO)}\n"
    put(tmp_path / "labels.csv", f"{rows}clean;{sha256(TWO)}\n")
    tally = fedra_json("import", "all.zip", "--labels", "labels.csv")
    assert [f"{sha256(TWO)} is benign and conti"] in tally["examples"].values()
    (listed,) = fedra_json("samples", "list", "--conflicts", lines=True)
    assert (listed["sha256"], listed["labels"], files()) == (sha256(TWO), ["benign", "conti"], {"akira": 1})
    put(tmp_path / "labels.csv", rows)
    assert fedra_json("import", "unknown=all.zip", "--labels", "labels.csv")["complete"]
    assert files() == {"akira": 1, "conti": 1, "unknown": 1}
    put(tmp_path / "labels.csv", "sha256,label\nd41d8cd98f00b204e9800998ecf8427e,akira\n")
    with pytest.raises(DataError, match="row 2: its hash is not a SHA-256"):
        fedra_json("import", "all.zip", "--labels", "labels.csv")


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_extracted_records_are_the_same_samples_as_their_files(tmp_path, settings, form):
    put(tmp_path / "lab" / "a.zip", zipped({"a": ONE, "b": TWO}))
    put(tmp_path / "records", output("extract", "lab", "--format", form))
    assert not fedra_json("import", "records")["complete"]
    assert fedra_json("import", "akira=records")["new"] == {"akira": 2}
    with open_store(settings) as store:
        values, revision = store.samples(PE_FIELDS, Classes(families=["any"])).samples.values, store.revision
        assert fedra_json("import", "akira=lab")["known"] == {"akira": 2}
        assert (store.revision == revision) == (form == "jsonl")  # the files add the lists that a table lacks
        assert np.array_equal(store.samples(PE_FIELDS, Classes(families=["any"])).samples.values, values)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"Machine": "x86"}, "a field is not a number"),
        ({"Machine": 0.5}, "its fields must be whole"),
        ({"Machine": 10**400}, "it is not one whole"),
        ({"sha256": "abc"}, "its hash is not"),
        (None, "it lacks keys"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, change, cause):
    good = {"sha256": "a" * 64, "label": "akira"} | dict.fromkeys(PE_FIELDS, 1)
    put(tmp_path / "records", f"{json.dumps(good)}\r\n\r\n{json.dumps(change and good | change)}")
    (problem,) = fedra_json("import", "records")["problems"]
    assert f"line 3: {cause}" in problem


def test_a_table_replaces_its_earlier_rows_and_can_be_forgotten(tmp_path):
    for last in ("akira", "conti"):
        put(tmp_path / "rows.csv", f"speed,kind,note\n1,clean,a\n5,{last},b\n")
        fedra_json("import", "rows.csv", "--label-column", "kind", "--ignore-column", "note")
        assert fedra_json("samples", "list")["rows"] == {"benign": 1, last: 1}
    fedra_json("samples", "forget", "--table", "rows.csv")
    assert fedra_json("samples", "list")["tables"] == {}


def test_a_file_is_labelled_forgotten_and_taken_back(tmp_path):
    put(tmp_path / "a.exe", ONE)
    assert fedra_json("samples", "label", "Clean", sha256(ONE).upper())["hash_only"] == [sha256(ONE)]
    assert files() == {}
    fedra_json("import", "akira=a.exe")
    assert output("samples", "list", "clean") == f"{sha256(ONE)}  benign (corrected)  {tmp_path}/a.exe\n"
    fedra_json("samples", "forget", sha256(ONE))
    assert "forgotten" in str(fedra_json("import", "akira=a.exe")["unused"])
    assert files() == {}
    fedra_json("samples", "label", "akira", "a.exe", "--new-family")
    assert files() == {"akira": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["label", "bening", "a.exe"], "--new-family"),
        (["label", "benign", "a.exe", "notes.txt"], "neither a PE file"),
        (["label", "benign", "a.exe", "abc123"], "nor a SHA-256"),
        (["forget", "a.exe", "f" * 64], "has no sample f"),
        (["forget", "--table", "a.exe"], "has no table"),
    ],
)
def test_a_mistaken_correction_changes_nothing(tmp_path, arguments, cause):
    put(tmp_path / "notes.txt", "text")
    fedra_json("import", f"akira={put(tmp_path / 'a.exe', ONE)}")
    with pytest.raises(DataError, match=cause):
        fedra_json("samples", *arguments)
    assert files() == {"akira": 1}


def test_a_folder_that_is_no_site_is_named():
    with pytest.raises(SettingsError, match="--home"):
        fedra_json("samples", "list", "--home", ".")


def test_a_self_extracting_archive_that_is_not_opened_can_be_labelled(tmp_path):
    put(tmp_path / "setup.exe", content := ONE + b"Rar!\x1a\7\1\0")
    assert fedra_json("import", "akira=setup.exe")["unused"]
    assert fedra_json("samples", "label", "benign", "setup.exe")["labelled"] == [sha256(content)]
