"""A small federation on made-up numbers, for the tests of defences and attacks."""

from functools import cache

import numpy as np

from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.defense.rule import Inspection
from fedra.learning.encoders import ScalingEncoder
from fedra.learning.model import Model
from fedra.learning.network import Network
from fedra.learning.plan import Plan, Training
from fedra.learning.rounds import Update
from fedra.reporting.results import Results
from fedra.testbed.layout import Layout, partition_samples
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial

FIELDS = tuple(f"f{number}" for number in range(12))
CLASSES = Classes(families=("amber", "coral"))
PLAN = Plan(
    recipe="test",
    fields=FIELDS,
    classes=CLASSES,
    encoder=ScalingEncoder(offset=(0,) * 12, scale=(1,) * 12),
    network=Network(inputs=12, hidden=(16, 16), outputs=3),
    head="split",
    training=Training(epochs=3, learning_rate=0.02),
)


def samples(count, seed):
    """Three clouds that barely overlap. Half of the rows are benign."""
    targets = np.array([0, 1, 0, 2])[np.arange(count) % 4]
    centres = 2.2 * (np.arange(12) % 3 == np.arange(3)[:, None])
    values = centres[targets] + np.random.default_rng(seed).normal(size=(count, 12))
    return Samples(FIELDS, values, np.array(CLASSES.names)[targets])


@cache
def layout(sites=5, partition="iid", rows=100):
    parts = partition_samples(samples(rows * sites, 1), sites, partition, np.random.default_rng(0))
    return Layout(
        CLASSES, samples(60, 2), {f"site-{n + 1}": part for n, part in enumerate(parts)}, samples(400, 3)
    )


def run(defense, attack="none", sites=5, attackers=2, partition="iid", rounds=5):
    trial, laid_out = (
        Trial(rounds=rounds, defense=defense, attack=attack, attackers=attackers),
        layout(sites, partition),
    )
    outcome = simulate(Model.untrained(PLAN), laid_out, trial)
    return results_of(outcome, trial.poisoners, laid_out.test)


def results_of(outcome, attackers, test):
    results = Results.of(outcome.history, attackers)
    results.add_model(outcome.model, test)
    return results.model_dump()


def inspection(weights, sent, state=None, counts=None, round=1):
    updates = [
        Update(f"site-{number + 1}", np.asarray(own, dtype=np.float32), counts[number] if counts else 100)
        for number, own in enumerate(sent)
    ]
    return Inspection(
        PLAN, layout().reference, round, 0, np.asarray(weights, np.float32), updates, state or {}
    )


def accepted(decision):
    return [verdict.accepted for verdict in decision.verdicts]
