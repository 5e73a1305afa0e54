import zlib
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from fedra.data.schema import FUNCTIONS
from fedra.defense import reference
from fedra.errors import DataError
from fedra.extractor.local import load_samples
from tests.defense.federation import PLAN, samples
from tests.support.records import full, listed, without, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reference"


def test_a_set_comes_back_as_it_was_saved_and_only_its_owner_can_read_it(path):
    rows = samples(40, 0)
    rows.values[3, 4] = np.nan
    reference.save(path, rows.select(rows.fields[::-1]))
    loaded = reference.load(path, allow_synthetic=False).select(rows.fields)
    assert np.array_equal(loaded.values, rows.values, equal_nan=True)
    assert loaded.labels.tolist() == rows.labels.tolist()
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (samples(38, 0), "19 benign and 19 ransomware"),
        (samples(4, 0).take(np.arange(400) % 4), "2 benign and 2 ransomware"),
        (samples(0, 0), "0 benign"),
        (replace(samples(40, 0), labels=np.array(["benign", "synthetic-amber"] * 20)), "synthetic"),
    ],
)
def test_only_a_testbed_takes_a_small_or_synthetic_set(path, rows, cause):
    reference.save(path, rows)
    with pytest.raises(DataError, match=cause):
        reference.load(path, allow_synthetic=False)
    assert len(reference.load(path, allow_synthetic=True)) == len(rows)


@pytest.mark.parametrize(
    "content", [None, b"", b"a,b\n1,2\n", safetensors.numpy.save({"names": np.zeros(1)})]
)
def test_a_missing_or_foreign_file_names_the_command_that_makes_one(path, content):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DataError, match="fedra reference build"):
        reference.load(path, allow_synthetic=True)


def test_labels_outside_the_run_are_held_back():
    rows = replace(samples(4, 0), labels=np.array(["benign", "other", "coral", "unknown"]))
    known, targets = reference.mapped(PLAN, rows)
    assert (known.labels.tolist(), targets.tolist()) == (["benign", "coral", "unknown"], [0, 2, -1])


def test_an_older_set_gives_its_labels_their_present_meaning(path):
    rows = samples(40, 0)
    written = ["legitimate", "-1", "true", *rows.labels[3:]]
    reference.save(path, replace(rows, labels=np.array(written)))
    assert reference.load(path, allow_synthetic=True).labels.tolist() == ["benign", *rows.labels[3:]]


def records(tmp_path, count, family="amber"):
    rows = [without(full(0, family), "functions"), *(full(number, family) for number in range(1, count))]
    return load_samples([write(tmp_path / "records.jsonl", rows)])


def test_a_set_keeps_its_lists_and_has_format_2_only_with_them(path, tmp_path):
    rows = records(tmp_path, 20)
    reference.save(path, rows)
    assert safetensors.numpy.load_file(path)["format"] == 2
    loaded = reference.load(path, allow_synthetic=False)
    assert listed(loaded, FUNCTIONS)[:2] == [None, ["ExitProcess", "Function1"]]
    known, _ = reference.mapped(PLAN.model_copy(update={"fields": (FUNCTIONS,)}), loaded)
    assert listed(known, FUNCTIONS) == listed(rows, FUNCTIONS)
    reference.save(path, rows.select(rows.fields[:4]))
    assert safetensors.numpy.load_file(path)["format"] == 1


@pytest.mark.parametrize("listings", [b"no zlib", zlib.compress(b"7 []")])
def test_a_set_without_its_rows_lists_is_damaged(path, tmp_path, listings):
    reference.save(path, records(tmp_path, 20))
    parts = safetensors.numpy.load(path.read_bytes()) | {"listings": np.frombuffer(listings, np.uint8)}
    path.write_bytes(safetensors.numpy.save(parts))
    with pytest.raises(DataError, match="damaged"):
        reference.load(path, allow_synthetic=True)


def test_a_pe_set_needs_benign_samples_only_for_a_run_without_a_baseline(tmp_path):
    rows = records(tmp_path, 20)
    reference.check(rows)
    reference.check_for_run(PLAN.model_copy(update={"baseline": "0" * 64}), rows)
    with pytest.raises(DataError, match="0 benign samples, and a run without the clean baseline needs 20"):
        reference.check_for_run(PLAN, rows)
    with pytest.raises(DataError, match="needs at least 20 ransomware"):
        reference.check(records(tmp_path, 19))
    with pytest.raises(DataError, match="needs at least 20 and 20"):
        reference.check(replace(rows.select(rows.fields[:4]), fields=tuple("wxyz")))
