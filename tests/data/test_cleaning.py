import numpy as np
import pytest

from fedra.data.cleaning import distinct, refuse_leaks
from fedra.data.samples import Samples
from fedra.errors import DataError

RANDOM = np.random.default_rng(0)
FAMILY = RANDOM.permutation(np.arange(400) % 8).clip(min=3) - 3
LABELS = np.array(["benign", "a", "b", "c", "d"])[FAMILY]
BAD = FAMILY > 0


def table(name, column, rows=400, labels=LABELS):
    return Samples((name, "noise"), np.column_stack([column, RANDOM.normal(size=400)])[:rows], labels[:rows])


def test_duplicates_count_once_and_conflicts_are_reported():
    values = np.array([[1, np.nan], [2, 0], [1, np.nan], [2, -0.0], [1, 0]])
    said = []
    kept = distinct(Samples(("x", "y"), values, np.array(["a", "benign", "a", "b", "a"])), said.append)
    np.testing.assert_array_equal(kept.values, values[[0, 1, 3, 4]])
    assert said[0].startswith("1 of 5 samples repeat")
    assert "sample 2 is b and benign" in said[1]


def test_nothing_is_said_about_clean_data():
    assert len(distinct(table("x", FAMILY), pytest.fail)) == 400


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("x", RANDOM.permutation(400) + 10_000 * BAD),
        ("SampleID", RANDOM.integers(10**9, size=400)),
        ("x", BAD),
        ("x", FAMILY * 7.5),
        ("x", np.where(BAD, RANDOM.integers(1, 5, 400), 0)),
        ("x", np.where(BAD, 1, np.nan)),
        ("threat_category", np.where(BAD, RANDOM.integers(100, 900, 400), 0)),
    ],
)
def test_a_leak_is_named(name, column):
    with pytest.raises(DataError, match=f"add --ignore-column {name}$"):
        refuse_leaks(table(name, column))


@pytest.mark.parametrize(
    ("name", "column", "rows"),
    [
        ("entropy", RANDOM.normal(size=400) + 20 * BAD, 400),
        ("files_encrypted", np.where(BAD, RANDOM.integers(20, 500, 400), 0), 400),
        ("size", RANDOM.integers(10**7, size=400), 400),
        ("deletes_backups", BAD & (RANDOM.random(400) < 0.9), 400),
        ("deletes_backups", BAD, 40),
        ("marks_one_family", FAMILY == 2, 400),
        ("protocol_type", RANDOM.integers(3, size=400), 400),
        ("drivers", np.where(BAD, RANDOM.integers(147, 150, 400), 150), 400),
        ("drivers", 150 - BAD, 400),
        ("num_notes", np.where(BAD, RANDOM.integers(1, 5, 400), 0), 400),
        ("session_id", RANDOM.integers(5, size=400), 400),
    ],
)
def test_a_strong_feature_is_no_leak(name, column, rows):
    assert refuse_leaks(table(name, column, rows)) is None


def test_pe_fields_are_never_leaks():
    assert refuse_leaks(Samples(("Subsystem",), BAD[:, None] + 2.0, LABELS)) is None
