"""Four sites of ten lie in each value that they report, and the model and its figures barely move."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fedra.learning.metrics import headline
from fedra.learning.model import Model
from fedra.learning.reports import EDGES, Report
from fedra.testbed.attacks.attack import Attack
from fedra.testbed.attacks.data_poisoning import Hide
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial
from tests.defense.federation import PLAN, layout

LOWEST, HIGHEST = np.eye(len(EDGES) + 1, dtype=np.int64)[[0, -1]] * 10**9


class Truthful(Attack):
    """Its weights are honest, so that no stage has cause to reject it and its report is believed."""

    def poison(self, view):
        return [view.train(index, samples) for index, samples in enumerate(view.sites)]


class ManySamples(Truthful):
    def claim(self, truth):
        return replace(truth, samples=10**12)


class OneSample(Truthful):
    def claim(self, truth):
        return replace(truth, samples=1)


class NothingRight(Truthful):
    def claim(self, truth):
        return replace(truth, report=replace(truth.report, correct=0))


class AllHigh(Truthful):
    def claim(self, truth):
        return replace(truth, report=Report(HIGHEST, HIGHEST, 0))


class AllLow(Truthful):
    def claim(self, truth):
        return replace(truth, report=Report(LOWEST, LOWEST, 0))


class Perfect(Truthful):
    def claim(self, truth):
        return replace(truth, report=Report(LOWEST, HIGHEST, 2 * 10**9))


class ManyPoisonedSamples(ManySamples):
    poison = Hide().poison


@cache
def outcome(liar):
    plan, laid_out = PLAN.model_copy(update={"false_alarms": 0.05}), layout(10, rows=400)
    model = simulate(
        Model.untrained(plan),
        laid_out,
        Trial(rounds=3, defense="default", attack=f"{__name__}:{liar.__name__}", attackers=4),
    ).model
    return model, headline(model, laid_out.test)


@pytest.mark.parametrize(
    "liar", [ManySamples, OneSample, NothingRight, AllHigh, AllLow, Perfect, ManyPoisonedSamples]
)
def test_four_liars_of_ten_barely_move_anything(liar):
    (model, measured), (true_model, truly_measured) = outcome(liar), outcome(Truthful)
    assert measured == pytest.approx(truly_measured, abs=0.05)
    assert model.metrics == pytest.approx(true_model.metrics, abs=0.05)
    assert model.threshold == pytest.approx(true_model.threshold, abs=0.15)
