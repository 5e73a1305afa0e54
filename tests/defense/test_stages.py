"""Each stage by itself, on updates made to trip it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.defense.layered import STAGES, Layered
from fedra.defense.stage import MAX_BATCH_ROWS, ReferenceBatch
from fedra.defense.stages import to_benign
from fedra.learning.metrics import headline
from fedra.learning.model import Model
from fedra.learning.rounds import apply_decision
from fedra.learning.training import train
from tests.defense.federation import PLAN, accepted, inspection, layout, samples

START = Layered().warm_up(PLAN, layout().reference, PLAN.network.initial(0), 0)
BASELINE_NORM = START.defense["stride"][0]


def trained(seed, relabel=lambda targets: targets):
    rows = samples(100, seed)
    return train(PLAN, START.weights, rows.values, relabel(PLAN.classes.targets(rows.labels)), seed)


HONEST = [trained(seed) for seed in range(10, 14)]


def judged(stage, sent):
    return Layered({stage: STAGES[stage]}).inspect(inspection(START.weights, sent, START.defense))


def weights(decision):
    return [verdict.weight for verdict in decision.verdicts]


def of_length(*strides):
    return [START.weights + length * BASELINE_NORM * np.eye(len(START.weights))[0] for length in strides]


def test_size_shortens_the_long_and_rejects_the_far_too_long():
    decision = judged("size", of_length(1, 1, 1, 2.6, 50))
    assert weights(decision) == pytest.approx([0.25, 0.25, 0.25, 0.125, 0])
    assert "50 times as long" in decision.verdicts[4].reasons[0]


def test_size_hears_a_site_with_something_to_learn_when_the_others_have_nothing():
    assert weights(judged("size", of_length(0, 0.001, 0.001, 0.3))) == pytest.approx([0.25] * 4)


def test_latent_drops_only_a_minority_that_stands_clearly_apart():
    odd = START.weights.copy()
    PLAN.network.split(odd)[-4][...] = np.random.default_rng(0).normal(size=(16, 16))
    near = [START.weights + (model - START.weights) / 10 for model in HONEST]
    assert accepted(judged("cka", HONEST)) == [True] * 4
    assert accepted(judged("cka", [*near, odd])) == [True] * 4 + [False]
    assert accepted(judged("cka", [*near[:2], odd, odd])) == [True] * 4


def test_ranking_rejects_flipped_labels_and_keeps_a_site_with_one_class():
    rows = samples(100, 20)
    clean = rows.take(rows.labels == "benign")
    one_class = train(PLAN, HONEST[0], clean.values, np.zeros(len(clean), dtype=np.int64), 0)
    decision = judged(
        "ranking", [*HONEST, one_class, trained(21, lambda targets: (targets == 0).astype(int))]
    )
    assert accepted(decision) == [True] * 5 + [False]
    assert "0% of the usual skill" in decision.verdicts[5].reasons[0]


def test_direction_weights_down_what_undoes_the_others():
    backwards = 2 * START.weights - np.mean(HONEST, axis=0)
    shares = weights(judged("direction", [*HONEST, backwards, backwards]))
    assert max(shares[4:]) < 0.01 < 0.1 < min(shares[:4])


def test_fit_moves_weight_away_from_what_raises_the_loss_and_leaves_honest_sites_alike():
    assert weights(judged("fit", HONEST)) == pytest.approx([0.25] * 4, abs=0.06)
    assert weights(judged("fit", [*HONEST, HONEST[0] + 60 * to_benign(PLAN)]))[4] < 0.05


def test_level_moves_slid_scores_back_and_leaves_sound_ones():
    assert judged("level", HONEST).aggregate is None
    slid = [model + 10 * to_benign(PLAN) for model in HONEST]
    decision = judged("level", slid)
    before, after = (headline(Model(PLAN, w), layout().test) for w in (slid[0], decision.aggregate))
    assert before["rdr"] < 0.5 < 0.9 < after["rdr"]
    assert "moved by +" in decision.verdicts[0].reasons[0]


def test_a_large_reference_set_is_sampled_anew_each_round():
    asked = replace(inspection(START.weights, HONEST), reference=samples(2000, 0))
    first, second = (ReferenceBatch.of(replace(asked, round=number)) for number in (1, 2))
    assert (first.clean.sum(), len(first.inputs)) == (MAX_BATCH_ROWS, 2 * MAX_BATCH_ROWS)
    assert not np.array_equal(first.inputs, second.inputs)


def test_the_reference_batchs_gradient_is_that_of_its_loss():
    batch = ReferenceBatch.of(inspection(START.weights, HONEST))
    logits = batch.logits(START.weights)
    nudge = 1e-6 * np.random.default_rng(0).normal(size=logits.shape)
    loss, gradient = batch.loss(logits)
    assert batch.loss(logits + nudge)[0] - loss == pytest.approx(np.vdot(gradient, nudge), rel=1e-3)


@given(st.lists(st.tuples(st.integers(-40, 35), st.integers(1, 10**12)), min_size=1, max_size=6))
def test_whatever_is_sent_the_model_moves_no_farther_than_a_usual_update_allows(sites):
    random = np.random.default_rng(0)
    sent = [START.weights + 10.0**power * random.normal(size=len(START.weights)) for power, _ in sites]
    asked = inspection(START.weights, [*HONEST * 2, *sent], START.defense, [100] * 8 + [n for _, n in sites])
    decision = Layered().inspect(asked)
    moved = apply_decision(START, asked.updates, decision).weights - START.weights
    longest = 1.3 * max(np.linalg.norm(model - START.weights) for model in HONEST) + 1e-4
    assert min(weights(decision)) >= 0
    assert sum(weights(decision)) <= 1 + 1e-9
    assert np.linalg.norm(moved) <= longest


def test_a_family_that_the_reference_set_lacks_costs_nothing():
    asked = inspection(START.weights, HONEST)
    batch = ReferenceBatch.of(
        replace(asked, reference=asked.reference.take(asked.reference.labels != "coral"))
    )
    logits = batch.logits(START.weights)
    assert batch.loss(logits + np.array([0, 0, 9]))[0] == batch.loss(logits)[0]
