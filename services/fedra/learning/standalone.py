"""A model from one machine's data, without a federation."""

from dataclasses import replace

from fedra.data.samples import Samples
from fedra.errors import DataError
from fedra.learning.baseline import Baseline
from fedra.learning.batches import is_installer
from fedra.learning.local import LocalData
from fedra.learning.model import Model
from fedra.learning.recipes import RunSettings, first_model
from fedra.learning.reports import Report, choose_threshold, combine
from fedra.learning.rounds import seed_for
from fedra.learning.training import train

_ROUNDS = 30
"""Twice a federation's, in which several sites train in each."""


def train_model(samples: Samples, baseline: Baseline | None, recipe: str, seed: int) -> Model:
    """Train as a lone site would. The samples that it holds out give the model's `metrics`."""
    first = first_model(RunSettings(recipe=recipe, seed=seed), samples, None, baseline)
    plan, weights = first.plan, first.weights
    if samples.benign.all() or not (plan.baseline or samples.benign.any()):
        raise DataError("training needs ransomware, and benign samples unless a baseline stands in for them")
    data = LocalData.of(plan, samples)
    rows, targets = data.training, plan.classes.targets(data.training.labels)
    if plan.baseline and (rows.benign | is_installer(plan.fields, rows.values, rows.listings)).all():
        raise DataError(
            "all of the ransomware is NSIS installers, whose stub clean software has too: "
            "add the programs that they unpack"
        )
    for number in range(_ROUNDS):
        weights = train(plan, weights, rows.values, targets, seed_for(seed, number), rows.listings)
    model = Model(plan, weights)
    model = replace(model, threshold=choose_threshold(model, [Report.of(model, data.held_out)]))
    at_threshold = Report.of(model, data.held_out)  # which samples are correct depends on the threshold
    return replace(model, metrics=combine([at_threshold], model.threshold, reported_at=model.threshold))
