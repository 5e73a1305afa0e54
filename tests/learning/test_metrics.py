import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_recall_fscore_support

from fedra.learning.metrics import Confusion, Rate, detection_at

LABELS = st.sampled_from(["a", "benign", "c", "d"])


def test_the_papers_rates():
    matrix = Confusion.of(
        np.array(["benign", "benign", "a", "a", "c"]), np.array(["benign", "a", "c", "a", "benign"])
    )
    assert matrix.labels == ("benign", "a", "c")
    assert matrix.counts == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert matrix.rates() == {"accuracy": Rate(2, 5), "rdr": Rate(2, 3), "bdr": Rate(1, 2)}


def test_any_family_is_right_for_ransomware_of_unknown_family():
    matrix = Confusion.of(np.array(["unknown"] * 3 + ["a"]), np.array(["a", "unknown", "benign", "unknown"]))
    assert matrix.labels == ("benign", "a", "unknown")
    assert matrix.counts == [[0, 0, 0], [0, 0, 1], [1, 0, 2]]


def test_a_rate_without_samples_is_left_out():
    assert "bdr" not in Confusion.of(np.array(["a"]), np.array(["a"])).metrics()
    assert Confusion.of(np.array([], dtype=str), np.array([], dtype=str)).metrics() == {}


@given(st.lists(st.tuples(LABELS, LABELS), min_size=1, max_size=20))
def test_averages_agree_with_scikit_learn(pairs):
    truth, said = np.array(pairs).T
    figures, options = Confusion.of(truth, said).metrics(), {"labels": np.unique(truth), "zero_division": 0}
    expected = precision_recall_fscore_support(truth, said, average="macro", **options)[:3]
    assert [figures[f"macro_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert figures["weighted_f1"] == pytest.approx(f1_score(truth, said, average="weighted", **options))


def test_detection_at_a_false_alarm_rate():
    clean, ransomware = np.arange(200.0), np.array([100, 197, 197.5, 300])
    assert detection_at(0.01, clean, ransomware) == Rate(2, 4)  # 198 and 199 may be flagged, and no tie
    assert detection_at(0.001, clean, ransomware).value is None
