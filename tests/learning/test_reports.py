import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import ModelError
from fedra.learning.model import Model, probability
from fedra.learning.reports import EDGES, Report, choose_threshold, combine
from tests.learning.examples import blobs, plan_for, trained

PLAN = plan_for(blobs())
MODEL = Model.untrained(PLAN)


def histogram(margins, times=1):
    return np.bincount(np.digitize(margins, EDGES), minlength=len(EDGES) + 1) * times


def report(clean, ransomware=(), times=1):
    return Report(histogram(clean, times), histogram(ransomware, times), 0)


def honest(seed, rows=4000):
    random = np.random.default_rng(seed)
    return report(random.normal(-1, 1, rows), random.normal(3, 1, rows))


def test_the_threshold_meets_the_false_alarm_rate():
    threshold = choose_threshold(MODEL, [honest(seed) for seed in range(5)])
    alarms = (probability(np.random.default_rng(9).normal(-1, 1, 200_000)) >= threshold).mean()
    assert PLAN.false_alarms / 3 < alarms <= PLAN.false_alarms


@pytest.mark.parametrize("rows", [40, 150])
def test_sites_with_few_clean_samples_keep_the_rate_on_average(rows):
    fresh = probability(np.random.default_rng(9).normal(-1, 1, 200_000))
    votes = ([honest(4 * run + site, rows) for site in range(4)] for run in range(40))
    alarms = [(fresh >= choose_threshold(MODEL, reports)).mean() for reports in votes]
    assert 0 < np.mean(alarms) <= PLAN.false_alarms


def test_extrapolating_stops_below_sure_ransomware():
    assert choose_threshold(MODEL, [report([3] * 20)]) == probability(np.float64(3.5))


@pytest.mark.parametrize(
    "reports",
    [
        [],
        [report([])] * 3,
        [report([-4, -3])] * 3,
        [report([-4, -4, 9])] * 3,
        [report([])] * 6 + [report([9] * 99)] * 4,
    ],
    ids=["no sites", "no samples", "a handful", "one stray", "only liars have samples"],
)
def test_without_evidence_the_threshold_stays(reports):
    assert choose_threshold(MODEL, reports) == PLAN.lowest_threshold


@given(
    st.lists(st.tuples(st.floats(-20, 20), st.floats(-20, 20), st.integers(0, 2**62)), min_size=4, max_size=4)
)
def test_four_liars_of_ten_move_little(lies):
    sound = [honest(seed) for seed in range(6)]
    mixed = sound + [report([clean], [ransomware], times) for clean, ransomware, times in lies]
    threshold = choose_threshold(MODEL, sound)
    assert choose_threshold(MODEL, mixed) == pytest.approx(threshold, abs=0.04)
    assert combine(mixed, threshold) == pytest.approx(combine(sound, threshold), abs=0.02)


def test_a_figure_that_only_a_minority_can_give_is_left_out():
    reports = [report([-3, 1])] * 6 + [report([-3, 1], [5])] * 4
    assert combine(reports, 0.5) == {"accuracy": 0, "bdr": 0.5}


def test_the_accuracy_is_that_at_the_threshold():
    counted_at_a_half = Report(histogram([-3, 1]), histogram([1, 1, 1, 5]), correct=5)
    assert combine([counted_at_a_half], 0.95) == {"accuracy": 0.5, "rdr": 0.25, "bdr": 1}


def test_a_report_counts_the_held_out_samples():
    made = Report.of(trained(blobs()), blobs(1))
    assert (made.clean.sum(), made.ransomware.sum()) == (60, 120)
    assert min(combine([made], 0.5).values()) > 0.9


@pytest.mark.parametrize(
    ("clean", "correct"), [(np.ones(3, dtype=int), 0), (histogram([0], -1), -1), (histogram([0]), 2)]
)
def test_an_impossible_report_is_refused(clean, correct):
    with pytest.raises(ModelError):
        Report(clean, histogram([]), correct)
