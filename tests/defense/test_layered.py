"""The default defence as a whole."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_iris

from fedra.data.samples import Samples
from fedra.defense.layered import STAGES, Layered
from fedra.learning.model import Model
from fedra.learning.recipes import make_plan
from fedra.learning.rounds import apply_decision
from fedra.testbed import synthetic
from fedra.testbed.attacks import ATTACKS
from fedra.testbed.attacks.data_poisoning import LabelFlip
from fedra.testbed.layout import split_dataset
from fedra.testbed.results import targeted_passed
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial
from tests.defense.federation import PLAN, accepted, inspection, layout, results_of, run


class Repentant(LabelFlip):
    def tamper(self, view, samples):
        return super().tamper(view, samples) if view.round <= 2 else samples


class HugeFamilyBias(LabelFlip):
    """It leaves the ranking and the penultimate layer alone, and is huge enough to survive any weight."""

    def poison(self, view):
        weights = view.train(0, view.sites[0])
        PLAN.network.split(weights)[-1][1] = 1e9
        return [weights]


class WithoutSize(Layered):
    def __init__(self):
        super().__init__({name: stage for name, stage in STAGES.items() if name != "size"})


@pytest.fixture(scope="module")
def start():
    return Layered().warm_up(PLAN, layout().reference, PLAN.network.initial(0), 0)


@pytest.fixture(scope="module")
def headers():
    laid_out = split_dataset(synthetic.samples(0, per_family=30, benign=200), 5, "iid", 0)
    return make_plan("default", laid_out.reference.fields, laid_out.classes, laid_out.reference), laid_out


@pytest.mark.parametrize("attack", ATTACKS)
def test_it_stays_near_the_oracle_under_every_attack(attack):
    assert run("default", attack)["accuracy"] > run("oracle", "ipm")["accuracy"] - 0.03


@pytest.mark.parametrize(("sites", "partition"), [(1, "iid"), (2, "iid"), (3, "iid"), (10, "one-class")])
def test_honest_sites_stay_in_and_every_stage_that_can_gives_a_score(sites, partition):
    result = run("default", sites=sites, partition=partition)
    assert result["honest_rejected"] <= (0.05 if partition == "one-class" else 0)
    assert result["accuracy"] > 0.95
    assert result["history"][-1]["verdicts"][0]["scores"].keys() == STAGES.keys() - {
        "trigger"
    }  # too few inputs


@pytest.mark.parametrize("sites", [2, 3])
@pytest.mark.parametrize("attack", ["label-flip", "scale"])
def test_one_poisoner_has_little_say_among_two_or_three_sites(sites, attack):
    result = run("default", attack, sites, attackers=1)
    assert np.mean([record["verdicts"][0]["weight"] for record in result["history"]]) < 0.1
    assert result["honest_rejected"] == 0
    assert result["accuracy"] > 0.95


def test_a_backdoor_in_a_wide_table_is_kept_out():
    kinds = np.arange(1200) % 2
    values = np.random.default_rng(0).normal(size=(len(kinds), 40)) + kinds[:, None] * (np.arange(40) < 20)
    table = Samples(tuple(f"f{number}" for number in range(40)), values, np.array(["benign", "amber"])[kinds])
    laid_out = split_dataset(table, 5, "iid", 0)
    plan = make_plan("default", table.fields, laid_out.classes, laid_out.reference)
    passed = {}
    for defense in ("none", "oracle", "default"):
        trial = Trial(rounds=4, defense=defense, attack="backdoor", attackers=2)
        outcome = simulate(Model.untrained(plan), laid_out, trial)
        passed[defense] = targeted_passed(outcome.model, laid_out, trial)
    assert passed["default"] < passed["oracle"] + 0.1 < passed["none"] - 0.3
    assert "backdoor" in outcome.history[-1].verdicts[0].reasons[-1]


def test_a_family_that_one_site_alone_knows_is_learnt(headers):
    plan, laid_out = headers
    family = plan.classes.families[0]
    sites = {site: rows.take(rows.labels != family) for site, rows in laid_out.sites.items()}
    sites["site-5"] = laid_out.sites["site-5"]
    reference = laid_out.reference.take(laid_out.reference.labels != family)
    laid_out, own = replace(laid_out, sites=sites, reference=reference), sites["site-5"]
    outcome = simulate(Model.untrained(plan), laid_out, Trial(rounds=8))
    result = results_of(outcome, (), own.take(own.labels == family))
    assert result["honest_rejected"] == 0
    assert result["accuracy"] > 0.6


def test_a_site_that_turns_honest_regains_its_weight():
    history = run("default", f"{__name__}:Repentant", attackers=1, rounds=8)["history"]
    shares = [record["verdicts"][0]["weight"] for record in history]
    assert shares[:2] == [0, 0]
    assert shares[-1] == pytest.approx(0.2, abs=0.05)


def test_identical_updates_count_alike(start):
    decision = Layered().inspect(inspection(start.weights, [start.weights * 1.01] * 4, start.defense))
    assert [verdict.weight for verdict in decision.verdicts] == pytest.approx([0.25] * 4)


def test_when_everyone_is_rejected_the_model_stays(start):
    reversed_model = start.weights.copy()
    PLAN.network.split(reversed_model)[-2][0] *= -1
    asked = inspection(start.weights, [reversed_model] * 3, start.defense)
    decision = Layered().inspect(asked)
    assert accepted(decision) == [False] * 3
    assert np.array_equal(apply_decision(start, asked.updates, decision).weights, start.weights)


def test_a_site_that_sits_a_round_out_keeps_its_record(start):
    first = Layered().inspect(inspection(start.weights, [start.weights] * 3, start.defense))
    second = Layered().inspect(inspection(start.weights, [start.weights] * 2, first.state, round=2))
    assert second.state["ranking/site-3"] == first.state["ranking/site-3"]


@pytest.mark.parametrize("rows", [0, 1])
def test_without_both_kinds_of_reference_sample_the_other_stages_still_work(rows):
    laid_out = replace(layout(), reference=layout().reference.take(np.arange(rows)))
    outcome = simulate(
        Model.untrained(PLAN), laid_out, Trial(rounds=4, defense="default", attack="scale", attackers=1)
    )
    result = results_of(outcome, ["site-1"], laid_out.test)
    assert result["attackers_rejected"] == 1
    assert result["accuracy"] > 0.9


def test_only_the_size_stage_bounds_what_one_update_can_do():
    attack = f"{__name__}:HugeFamilyBias"
    assert run(f"{__name__}:WithoutSize", attack, attackers=1)["accuracy"] < 0.8
    assert run("default", attack, attackers=1)["accuracy"] > 0.95


def test_honest_sites_are_kept_on_a_table_with_few_columns():
    iris = load_iris()
    labels = np.array(["benign", "one", "other"])[iris.target]
    layout = split_dataset(Samples(tuple(iris.feature_names), iris.data, labels), 10, "iid", seed=0)
    plan = make_plan("default", layout.reference.fields, layout.classes, layout.reference)
    history = simulate(Model.untrained(plan), layout, Trial(rounds=8)).history
    assert np.mean([not verdict.accepted for record in history for verdict in record.verdicts]) <= 0.05
