from dataclasses import replace

import numpy as np
import pytest

from fedra.defense.gate import Floors, judge
from fedra.learning.model import Model
from tests.defense.federation import PLAN, samples


@pytest.fixture(scope="module")
def model():
    """It flags a row whose first field is above one half."""
    weights = np.zeros(PLAN.network.size, dtype=np.float32)
    tensors = PLAN.network.split(weights)
    tensors[0][0, 0] = tensors[2][0, 0] = 1
    tensors[4][0, 0], tensors[5][0] = 10, -5
    return Model(PLAN, weights)


def reference(**wrong):
    """100 benign rows and 50 of each family, of which the model gets so many wrong."""
    rows = samples(200, 0)
    rows.values[:, 0] = rows.labels != "benign"
    for label, count in wrong.items():
        rows.values[np.flatnonzero(rows.labels == label)[:count], 0] = label == "benign"
    return rows


def test_a_good_model_passes_with_its_figures(model):
    judgement = judge(model, reference(benign=3, amber=5), [], Floors())
    assert (judgement.passed, judgement.reasons) == (True, ())
    assert judgement.figures == {"rdr": 0.95, "bdr": 0.97, "recall:amber": 0.9, "recall:coral": 1}


@pytest.mark.parametrize(
    ("wrong", "reason"), [({"benign": 40}, "BDR is 60.0%"), ({"amber": 30, "coral": 30}, "RDR is 40.0%")]
)
def test_a_first_bad_model_fails_its_floor(model, wrong, reason):
    judgement = judge(model, reference(**wrong), [], Floors())
    assert not judgement.passed
    assert reason in judgement.reasons[0]


def test_one_hidden_family_fails_although_the_total_would_pass(model):
    (reason,) = judge(model, reference(amber=45), [], Floors()).reasons
    assert "amber is 10.0%" in reason


def test_rates_are_judged_at_the_shipped_threshold(model):
    assert not judge(replace(model, threshold=0.999), reference(), [], Floors()).passed


def test_slow_decay_is_held_to_the_best_release_not_the_last(model):
    released = []
    for missed in range(0, 20, 2):
        judgement = judge(model, reference(benign=missed), released, Floors())
        if judgement.passed:
            released.append(judgement.figures)
    assert [figures["bdr"] for figures in released] == [1, 0.98, 0.96]


def test_copies_of_one_sample_count_once(model):
    rows = reference(benign=1)
    assert (
        judge(model, rows.take(np.r_[np.arange(200), np.zeros(500, int)]), [], Floors()).figures["bdr"]
        == 0.99
    )


def test_what_cannot_be_measured_does_not_pass(model):
    rows = reference()
    (reason,) = judge(model, rows.take(rows.labels != "benign"), [], Floors()).reasons
    assert "no samples to measure BDR" in reason
