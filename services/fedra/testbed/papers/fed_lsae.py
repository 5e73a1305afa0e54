"""The experiments of the Fed-LSAE paper (Luong et al., 2023). docs/research.md lists what it leaves open."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedra.features.labels import BENIGN, Classes
from fedra.features.samples import Samples
from fedra.learning.encoders import Scaled
from fedra.learning.model import Model
from fedra.learning.plan import Plan, Training
from fedra.testbed.layout import Layout, deal, site_name, split_by_group
from fedra.testbed.papers.convolution import Convolutional
from fedra.testbed.results import summarise
from fedra.testbed.simulation import Scenario, simulate

SITES, ATTACKERS = 10, 4
TEST_SHARE, REFERENCE_SHARE = 0.25, 0.05
DETECTORS = {"cnn": Convolutional.cnn, "lenet": Convolutional.lenet}
TRAINING = Training(epochs=1, batch_size=64, learning_rate=0.003)
EXPERIMENTS = (
    ("iid", "none", "none"),
    *(
        ("iid", attack, defense)
        for attack in ("label-flip", "gan", "scale")
        for defense in ("none", "fed-lsae")
    ),
    *(
        (partition, "median", defense)
        for partition in ("iid", "one-class")
        for defense in ("fedcc", "fed-lsae")
    ),
)
"""Each a partition, an attack and a defence."""


def reproduce(samples: Samples, rounds: int, seed: int) -> Iterator[dict[str, Any]]:
    """Run every experiment with both detectors."""
    encoder = Scaled.min_max(samples.values)  # over the whole data set, as in the paper
    for detector, network in DETECTORS.items():
        for partition, attack, defense in EXPERIMENTS:
            layout = _lay_out(samples, partition, seed)
            plan = Plan(
                recipe=detector, fields=samples.fields, classes=layout.classes, encoder=encoder,
                network=network(encoder.width), head="softmax", training=TRAINING,
            )  # fmt: skip
            setting = {"detector": detector, "partition": partition, "attack": attack, "defense": defense}
            yield setting | _run(plan, layout, Scenario(rounds, defense, attack, ATTACKERS, seed))


def _lay_out(samples: Samples, partition: str, seed: int) -> Layout:
    random = np.random.default_rng(seed)
    reference, rest = split_by_group(samples, REFERENCE_SHARE, random)
    test, rest = split_by_group(rest, TEST_SHARE / (1 - REFERENCE_SHARE), random)
    sites = {site_name(index): part for index, part in enumerate(deal(rest, SITES, partition, random))}
    return Layout(Classes.of(samples.labels.tolist()), reference, sites, test)


def _run(plan: Plan, layout: Layout, scenario: Scenario) -> dict[str, Any]:
    curve: list[dict[str, float]] = []
    outcome = simulate(plan, layout, scenario, lambda _, model: curve.append(_metrics(model, layout.test)))
    summary = summarise(outcome.model, layout.test, outcome.history, scenario.attacking(layout))
    likeness = defaultdict(list)
    for verdict in (verdict for record in outcome.history for verdict in record.verdicts):
        if "cka" in verdict.scores:
            likeness[verdict.site].append(verdict.scores["cka"])
    return {
        "final": curve[-1],
        "mean": {name: float(np.mean([point[name] for point in curve])) for name in curve[-1]},
        "by_round": curve,
        "cka": {site: float(np.mean(likeness[site])) for site in layout.sites if site in likeness},
        **{name: summary[name] for name in ("attackers", "honest_rejected", "attackers_rejected")},
    }


def _metrics(model: Model, test: Samples) -> dict[str, float]:
    """The paper's four, with attacks as the positive class."""
    flagged, malicious = model.predict(test.values).flagged, test.labels != BENIGN
    hits, alarms, attacks = (int(rows.sum()) for rows in (flagged & malicious, flagged, malicious))
    return {
        "accuracy": float((flagged == malicious).mean()),
        "precision": hits / max(alarms, 1),
        "recall": hits / max(attacks, 1),
        "f1": 2 * hits / max(alarms + attacks, 1),
    }
