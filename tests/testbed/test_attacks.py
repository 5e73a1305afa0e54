import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fedra.data.samples import Samples
from fedra.data.schema import DLLS
from fedra.defense.similarity import lengths, squared_distances
from fedra.errors import DataError, SettingsError
from fedra.learning.local import Assignment, LocalData
from fedra.learning.model import Model
from fedra.learning.rounds import Update
from fedra.learning.training import train_locally
from fedra.testbed.attacks import ATTACKS, attack_named, count_attackers, make_worker
from fedra.testbed.attacks.attack import View
from fedra.testbed.attacks.gan import disguise
from fedra.testbed.results import targeted_passed
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial
from tests.defense.federation import PLAN, layout, run, samples


@pytest.fixture(scope="module")
def model():
    return simulate(Model.untrained(PLAN), layout(), Trial(rounds=3, defense="none")).model


@pytest.fixture(scope="module")
def view(model):
    changes = np.random.default_rng(0).normal(0.01, 0.02, (3, len(model.weights))).astype(np.float32)
    honest = [Update(f"peer-{n}", model.weights + change, 100) for n, change in enumerate(changes)]
    return View(model, 1, 0, [samples(40, 5)] * 2, 2, [samples(40, 6)], lambda: honest, trial=None)


@pytest.mark.parametrize("attack", ["scale", "ipm", "output-layer", "adaptive"])
def test_model_poisoning_ruins_plain_fedavg(attack):
    assert run("none", attack)["accuracy"] < 0.7 < 0.95 < run("oracle", attack)["accuracy"]


@pytest.mark.parametrize("attack", ["backdoor", "hide-family"])
def test_targeted_attacks_let_their_samples_pass(attack):
    def passed(defense):
        trial = Trial(rounds=6, defense=defense, attack=attack, attackers=3)
        return targeted_passed(simulate(Model.untrained(PLAN), layout(), trial).model, layout(), trial)

    assert passed("none") > passed("oracle") + 0.3


@pytest.mark.parametrize("attack", ATTACKS)
def test_each_attack_runs_as_a_sites_worker(model, attack):
    own, *peers = list(layout().sites.values())[:3]
    worker, data = make_worker(attack, "default", 1, peers), LocalData.of(PLAN, own)
    assignment = Assignment(model, 1, 7, trains=True)
    sent, honest = worker(assignment, data), train_locally(assignment, data)
    assert PLAN.network.load(PLAN.network.dump(sent.weights)).shape == model.weights.shape
    assert not np.array_equal(sent.weights, honest.weights)
    assert sent.samples == honest.samples
    assert worker(replace(assignment, trains=False), data).weights is None


def test_the_median_attack_lies_just_beyond_the_extreme_against_the_honest_direction(view):
    honest = np.stack([update.weights for update in view.honest()])
    rising = honest.mean(axis=0) > view.model.weights
    extreme = np.where(rising, honest.min(axis=0), honest.max(axis=0))
    for sent in attack_named("median").poison(view):
        assert np.where(rising, sent <= extreme, sent >= extreme).all()
        assert ((sent / extreme >= 0.5) & (sent / extreme <= 2)).all()


def test_min_max_goes_exactly_as_far_as_the_honest_updates_are_apart(view):
    honest, sent = view.honest_changes(), attack_named("min-max").poison(view)[0] - view.model.weights
    assert lengths(honest - sent).max() ** 2 == pytest.approx(squared_distances(honest).max(), rel=1e-3)
    assert sent @ honest.mean(axis=0) < honest.mean(axis=0) @ honest.mean(axis=0)


def test_bias_shift_lowers_all_scores_alike(view):
    mean = Model(PLAN, view.model.weights + view.honest_changes().mean(axis=0))
    shifted = Model(PLAN, attack_named("bias-shift").poison(view)[0])
    drop = mean.predict(view.peers[0].values).margins - shifted.predict(view.peers[0].values).margins
    assert drop.min() > 0.5
    assert np.ptp(drop) < 1e-3


def test_the_generator_learns_to_evade_and_keeps_the_functional_fields(model):
    rows = samples(200, 9)
    malicious = rows.values[rows.labels != "benign"]
    untrained, forged = (disguise(model, rows, seed=0, steps=steps) for steps in (0, 100))
    assert np.array_equal(forged[:, ::2], malicious[:, ::2])
    assert model.predict(forged).scores.mean() < model.predict(untrained).scores.mean() - 0.2


def test_the_backdoors_trigger_is_in_fields_that_are_read_and_the_test_rows_stay_as_they_are():
    rows = Samples(("SizeOfCode", "MajorImageVersion"), np.ones((2, 2)), np.array(["benign", "amber"]))
    assert attack_named("backdoor").targeted([rows], rows).values.tolist() == [[99_000_000, 1]]
    assert (rows.values == 1).all()


def test_the_backdoors_trigger_is_never_in_a_list():
    rows = Samples(("Machine", DLLS), np.ones((1, 2)), np.array(["amber"]), {1: b"[]"})
    assert attack_named("backdoor").targeted([rows], rows).values.tolist() == [[11, 1]]
    lists = rows.select([DLLS])
    with pytest.raises(DataError, match="only lists"):
        attack_named("backdoor").targeted([lists], lists)


def test_two_fifths_attack_unless_told_otherwise():
    assert [count_attackers("scale", None, sites) for sites in (2, 4, 5, 10)] == [1, 1, 2, 4]
    assert count_attackers("none", None, 10) == count_attackers("scale", 0, 10) == 0
    for attack, attackers in (("none", 1), ("scale", 4)):
        with pytest.raises(SettingsError):
            count_attackers(attack, attackers, 4)


def test_names_are_checked_without_torch():
    program = (
        "import sys; from fedra.testbed.attacks import check_attack; from fedra.defense.rule import "
        "check_defense; check_attack('gan'); check_defense('default'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
