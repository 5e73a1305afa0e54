"""Small data and a federation without a defence, for the tests of learning."""

from functools import cache

import numpy as np

from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.learning.model import Model
from fedra.learning.recipes import make_plan
from fedra.learning.training import train
from fedra.testbed import synthetic


@cache
def files(seed=0):
    return synthetic.samples(seed, per_family=16, benign=80)


def blobs(seed=0, labels=("benign", "a", "b"), rows=60):
    """A numeric table in which each class is high in a field of its own, on very different scales."""
    kinds = np.repeat(np.arange(len(labels)), rows)
    values = np.random.default_rng(seed).normal(size=(len(kinds), 4)) + 7 * np.eye(4)[kinds]
    return Samples(tuple("wxyz"), values * [1, 1e-4, 1e5, 1] + [0, 0, 1e6, 1000], np.array(labels)[kinds])


def plan_for(samples, recipe="default"):
    return make_plan(recipe, samples.fields, Classes.of(samples.labels.tolist()), samples)


def trained(samples, plan=None, weights=None, rounds=5):
    plan = plan or plan_for(samples)
    weights = plan.network.initial(0) if weights is None else weights
    values, targets = samples.select(plan.fields).values, plan.classes.targets(samples.labels)
    for seed in range(rounds):
        weights = train(plan, weights, values, targets, seed, samples.listings)
    return Model(plan, weights, plan.lowest_threshold)


def changed(samples, **fields):
    """The values with some fields replaced."""
    values = samples.values.copy()
    for name, value in fields.items():
        values[:, samples.fields.index(name)] = value
    return values
