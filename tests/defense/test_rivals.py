"""What holds for every defence, and each published rule on numbers small enough to check by hand."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import safetensors.numpy

from fedra.defense.rule import DEFENSES, defense_named
from fedra.errors import SettingsError
from fedra.learning.rounds import apply_decision
from tests.defense.federation import PLAN, accepted, inspection, layout, run


@pytest.fixture(scope="module", params=DEFENSES)
def warmed(request):
    defense = defense_named(request.param)
    return defense, defense.warm_up(PLAN, layout().reference, PLAN.network.initial(0), 0)


def nearby(start, count):
    return list(start.weights + np.random.default_rng(0).normal(0, 0.02, (count, len(start.weights))))


def test_the_same_call_gives_the_same_answer_through_stored_state(warmed):
    defense, start = warmed
    asked = inspection(start.weights, nearby(start, 5), start.defense)
    first = defense.inspect(asked)
    stored = safetensors.numpy.load(safetensors.numpy.save(dict(start.defense)))
    second = type(defense)().inspect(replace(asked, state=stored))
    assert first.verdicts == second.verdicts
    assert np.array_equal(first.aggregate, second.aggregate)
    assert safetensors.numpy.save(dict(first.state)) == safetensors.numpy.save(dict(second.state))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["one", "two", "three", "identical", "unchanged", "zeros", "huge"])
def test_odd_rounds_have_a_finite_outcome_and_every_rejection_a_reason(warmed, case):
    defense, start = warmed
    near = nearby(start, 3)
    sent = {
        "one": near[:1],
        "two": near[:2],
        "three": near,
        "identical": near[:1] * 4,
        "unchanged": [start.weights] * 3,
        "zeros": [*near, 0 * start.weights],
        "huge": [*near, np.full_like(start.weights, 3e38)],
    }[case]
    asked = inspection(start.weights, sent, start.defense)
    decision = defense.inspect(asked)
    assert [verdict.site for verdict in decision.verdicts] == [update.site for update in asked.updates]
    assert all(verdict.accepted or (verdict.reasons and not verdict.weight) for verdict in decision.verdicts)
    json.dumps([asdict(verdict) for verdict in decision.verdicts], allow_nan=False)
    assert np.isfinite(apply_decision(start, asked.updates, decision).weights).all()


def test_fedavg_weighs_by_samples():
    decision = defense_named("none").inspect(inspection([0], [[1], [2]], counts=[10, 30]))
    assert [verdict.weight for verdict in decision.verdicts] == [0.25, 0.75]


@pytest.mark.parametrize(("name", "expected"), [("median", [3.5, -1]), ("trimmed-mean", [4.5, -1])])
def test_coordinate_rules_cut_each_weight_apart(name, expected):
    sent = [[0, 9], [1, -1], [2, -1], [3, -1], [3.5, -1], [7, -1], [50, -90], [60, -1], [99, 0]]
    assert defense_named(name).inspect(inspection([0, 0], sent)).aggregate.tolist() == expected


def test_krum_sums_the_distances_to_the_nearest_n_minus_f_minus_2():
    decision = defense_named("multi-krum").inspect(inspection([0], [[0], [1], [3], [4], [20], [40]]))
    assert [verdict.scores["krum"] for verdict in decision.verdicts] == [10, 5, 5, 10, 545, 1696]
    assert accepted(decision) == [True] * 4 + [False] * 2


@pytest.mark.parametrize("name", ["fed-lsae", "fedcc", "fltrust", "multi-krum"])
def test_the_rivals_stop_label_flipping(name):
    result = run(name, "label-flip")
    assert result["attackers_rejected"] >= 0.6
    assert result["accuracy"] > 0.9


def test_fed_lsae_as_published_always_splits_and_never_sees_the_output_layer():
    assert run("fed-lsae")["honest_rejected"] >= 0.2
    assert run("fed-lsae", "output-layer")["accuracy"] < 0.6


def test_a_missing_reference_set_and_a_wrong_name_are_explained():
    with pytest.raises(SettingsError, match="fedra reference build"):
        defense_named("fed-lsae").warm_up(PLAN, None, PLAN.network.initial(0), 0)
    with pytest.raises(SettingsError, match="choose from default, fed-lsae"):
        defense_named("os:getcwd")
