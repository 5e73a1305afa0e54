"""The experiments of the Fed-LSAE paper (Luong et al., 2023). docs/research.md lists what it leaves open."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional

from fedra.data.labels import BENIGN, Classes
from fedra.data.samples import Samples, Values
from fedra.data.sheets import open_sheet
from fedra.data.tables import read_rows
from fedra.errors import DataError
from fedra.learning.encoders import ScalingEncoder
from fedra.learning.model import Model
from fedra.learning.network import Array, Network
from fedra.learning.plan import Plan, Training
from fedra.reporting.results import Results
from fedra.testbed.layout import Layout, partition_samples, site_name, split_by_group
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial


class Convolutional(Network):
    """The paper's detectors: convolutions over features, each with ReLU and pooling, then a perceptron."""

    channels: tuple[int, ...]
    kernel: int

    @classmethod
    def cnn(cls, inputs: int) -> Self:
        return cls(inputs=inputs, channels=(8, 16), kernel=3, hidden=(64,), outputs=2)

    @classmethod
    def lenet(cls, inputs: int) -> Self:
        return cls(inputs=inputs, channels=(6, 16), kernel=5, hidden=(120, 84), outputs=2)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (before, after) in enumerate(pairwise((1, *self.channels))):
            shapes |= {f"conv{layer}.weight": (after, before, self.kernel), f"conv{layer}.bias": (after,)}
        flat = self.channels[-1] * math.ceil(self.inputs / 2 ** len(self.channels))
        return shapes | Network(inputs=flat, hidden=self.hidden, outputs=self.outputs).shapes

    def forward(self, tensors: list[Array], inputs: Array) -> Array:
        parts, count = [torch.as_tensor(tensor) for tensor in tensors], 2 * len(self.channels)
        signal = torch.as_tensor(inputs)[:, None, :]
        for kernels, bias in zip(parts[:count:2], parts[1:count:2], strict=True):
            signal = functional.conv1d(signal, kernels, bias, padding=self.kernel // 2)
            signal = functional.max_pool1d(signal, 2, ceil_mode=True).relu()
        scores = super().forward(parts[count:], signal.flatten(1))
        outputs: Array = scores if isinstance(inputs, torch.Tensor) else scores.numpy()  # type: ignore[assignment]
        return outputs


LABEL = "Label"
MALICIOUS = "attack"
IDENTIFIERS = ("Flow ID", "Src IP", "Src Port", "Dst IP", "Dst Port", "Timestamp", "Attack")
"""CIC-ToN-IoT's columns that name a flow, or are a second label."""


def read_traffic(path: Path, rows: int, seed: int, say: Callable[[str], None]) -> Samples:
    """At most `rows` records at random, without identifiers, constant columns and rows with NaN or Inf."""
    sheet = open_sheet(path, [LABEL, *IDENTIFIERS])
    if not sheet.find([LABEL]):
        raise DataError(f"{path} has no column named {LABEL}, with 0 for benign records and 1 for attacks")
    left_out = sheet.find([LABEL, *IDENTIFIERS]).values()
    fields = [name for position, name in enumerate(sheet.names) if position not in left_out]
    random = np.random.default_rng(seed)
    seen = complete = 0
    held = [np.empty((0, len(fields) + 2))]
    bar = 1.0
    for block in read_rows(path, [*fields, LABEL]):
        usable = block[np.isfinite(block).all(axis=1)]
        if not np.isin(usable[:, -1], (0, 1)).all():
            raise DataError(f"{path} has a {LABEL} other than 0 for benign records and 1 for attacks")
        seen += len(block)
        complete += len(usable)
        # The records with the lowest lots are kept, so memory follows `rows` and not the file.
        lots = random.random(len(usable))
        held.append(np.column_stack([lots, usable])[lots < bar])
        if sum(map(len, held)) > 2 * rows:
            held = [_lowest(held, rows)]
            bar = held[0][-1, 0]
    drawn = _lowest(held, rows)
    values, labels = drawn[:, 1:-1], np.where(drawn[:, -1] == 0, BENIGN, MALICIOUS)
    varying = [name for name, column in zip(fields, values.T, strict=True) if len(np.unique(column)) > 1]
    if len(set(labels)) < 2 or not varying:
        raise DataError(f"{path} needs benign records and attacks, with features that vary and no NaN or Inf")
    dropped = len(sheet.names) - len(varying) - 1
    say(
        f"Dropped {seen - complete:,} of {seen:,} records for NaN or Inf, and {dropped} "
        f"identifying or constant columns; using {len(labels):,} records of {len(varying)} features"
    )
    return Samples(tuple(fields), values, labels).select(varying)


def _lowest(blocks: list[Values], count: int) -> Values:
    joined = np.concatenate(blocks)
    return joined[np.argsort(joined[:, 0])[:count]]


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
    encoder = ScalingEncoder.min_max(samples.values)  # over the whole data set, as in the paper
    for detector, network in DETECTORS.items():
        for partition, attack, defense in EXPERIMENTS:
            layout = _split(samples, partition, seed)
            plan = Plan(
                recipe=detector, fields=samples.fields, classes=layout.classes, encoder=encoder,
                network=network(encoder.width), head="softmax", training=TRAINING,
            )  # fmt: skip
            setting = {"detector": detector, "partition": partition, "attack": attack, "defense": defense}
            trial = Trial(
                sites=SITES, rounds=rounds, defense=defense, attack=attack, attackers=ATTACKERS, seed=seed
            )
            yield setting | _run(plan, layout, trial)


def _split(samples: Samples, partition: str, seed: int) -> Layout:
    random = np.random.default_rng(seed)
    reference, rest = split_by_group(samples, REFERENCE_SHARE, random)
    test, rest = split_by_group(rest, TEST_SHARE / (1 - REFERENCE_SHARE), random)
    sites = {
        site_name(index): part for index, part in enumerate(partition_samples(rest, SITES, partition, random))
    }
    return Layout(Classes.of(samples.labels.tolist()), reference, sites, test)


def _run(plan: Plan, layout: Layout, trial: Trial) -> dict[str, Any]:
    curve: list[dict[str, float]] = []
    first = Model.untrained(plan, trial.seed)
    outcome = simulate(first, layout, trial, lambda _, model: curve.append(_metrics(model, layout.test)))
    summary = Results.of(outcome.history, trial.poisoners)
    similarity = defaultdict(list)
    for verdict in (verdict for record in outcome.history for verdict in record.verdicts):
        if "cka" in verdict.scores:
            similarity[verdict.site].append(verdict.scores["cka"])
    return {
        "final": curve[-1],
        "mean": {name: float(np.mean([point[name] for point in curve])) for name in curve[-1]},
        "by_round": curve,
        "cka": {site: float(np.mean(similarity[site])) for site in layout.sites if site in similarity},
        **summary.model_dump(include={"attackers", "honest_rejected", "attackers_rejected"}),
    }


def _metrics(model: Model, test: Samples) -> dict[str, float]:
    """The paper's four, with attacks as the positive class."""
    flagged, malicious = model.predict(test.values).flagged, ~test.benign
    hits, alarms, attacks = (int(rows.sum()) for rows in (flagged & malicious, flagged, malicious))
    return {
        "accuracy": float((flagged == malicious).mean()),
        "precision": hits / max(alarms, 1),
        "recall": hits / max(attacks, 1),
        "f1": 2 * hits / max(alarms + attacks, 1),
    }
