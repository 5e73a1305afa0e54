from collections import Counter

import numpy as np
import pytest

from fedra.data.reader import ReadOptions
from fedra.data.schema import PE_FIELDS, RECORD_FIELDS
from fedra.errors import DataError
from fedra.extractor.local import load_samples
from fedra.testbed import synthetic


@pytest.fixture
def folder(tmp_path):
    synthetic.write_folder(tmp_path / "files", 0, 2, 6)
    return tmp_path / "files"


def test_a_folder_gives_its_samples_and_says_what_it_could_not_use(folder):
    (folder / "benign" / "notes.txt").write_text("hello")
    said = []
    loaded, expected = load_samples([str(folder)], say=said.append), synthetic.samples(0, 2, 6)
    assert loaded.fields == RECORD_FIELDS
    loaded = loaded.select(expected.fields)
    assert sorted(zip(loaded.labels, loaded.values.tolist(), strict=True)) == sorted(
        zip(expected.labels, expected.values.tolist(), strict=True)
    )
    assert [line for line in said if "notes.txt: neither a PE file" in line]


def test_a_table_and_a_folder_keep_the_fields_of_both(folder, tmp_path):
    fields = ("NumberOfSections", "SizeOfCode", "AddressOfEntryPoint", "SizeOfImage")
    rows = "".join(f"{n},{n * 512},{n + 4096},{n * 8192},locky\n" for n in range(3, 8))
    (tmp_path / "table.csv").write_text(f"{','.join(fields)},family\n{rows}")
    loaded = load_samples([str(tmp_path / "table.csv"), f"Goodware={folder / 'benign'}"])
    assert set(loaded.fields) >= set(PE_FIELDS)
    has_machine = ~np.isnan(loaded.select(["Machine"]).values[:, 0])
    assert has_machine.tolist() == loaded.benign.tolist()
    assert Counter(loaded.labels.tolist()) == {"locky": 5, "benign": 6}


def test_a_source_given_twice_counts_once(folder):
    assert len(load_samples([str(folder), str(folder)])) == 24


def test_a_folder_without_usable_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(DataError, match="no usable, labelled sample"):
        load_samples([f"benign={tmp_path}"])


@pytest.mark.parametrize("label", ["N/A", "NaN", "None", "-"])
def test_a_missing_label_is_no_family(tmp_path, label):
    (table := tmp_path / "table.csv").write_text(f"x,label\n1,benign\n2,locky\n3,{label}\n")
    with pytest.raises(DataError, match=f"row 4, column label: '{label}' is no label"):
        load_samples([str(table)])


def test_row_numbers_are_an_id_in_a_tiny_table_too(tmp_path):
    rows = "".join(f"{n},{n % 7},{n // 15}\n" for n in range(30))
    (table := tmp_path / "table.csv").write_text(f",x,label\n{rows}")
    with pytest.raises(DataError, match="is an id: add --ignore-column 'column 1'"):
        load_samples([str(table)])
    assert load_samples([str(table)], ReadOptions(ignore_columns=["column 1"])).fields == ("x",)
