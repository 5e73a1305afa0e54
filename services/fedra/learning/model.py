"""A detector: a plan, its weights and a threshold. It predicts with NumPy alone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN, BENIGN_TARGET, UNKNOWN_TARGET
from fedra.data.listings import NO_LISTINGS, Listings
from fedra.data.samples import Samples, Values, flag_bits
from fedra.data.schema import DLL_FLAG, canonical_name
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.record_encoder import Inputs

Mask = NDArray[np.bool_]

_KINDS: dict[str, tuple[str, Callable[[Values], Mask]]] = {
    "dll": ("Characteristics", lambda word: flag_bits(word) & DLL_FLAG != 0),
    "dotnet": ("COM_DESCRIPTOR_Size", lambda size: size > 0),
    "driver-or-firmware": ("Subsystem", lambda subsystem: ~np.isin(subsystem, (2, 3))),
    "other-processor": ("Machine", lambda machine: ~np.isin(machine, (0x14C, 0x8664))),
}
"""What sets a file apart from a native x86 or x64 program, and the field that shows it."""


OUTSIDE_COVERAGE = "outside-coverage"
MISSING_FIELDS = "missing-fields"
BENIGN_FAMILY = "benign-family"
"""An older model's family whose name now means benign."""

_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some rows."""

    margins: NDArray[np.float64]
    """The log-odds of ransomware."""
    scores: NDArray[np.float64]
    """The same as probabilities."""
    flagged: NDArray[np.bool_]
    labels: NDArray[np.str_]
    """`benign` where not flagged, else a family or `unknown`."""
    confidences: NDArray[np.float64]
    """The probability of the likeliest family, given that the sample is ransomware."""
    flags: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Caveats by name, with the rows that each applies to."""


@dataclass(frozen=True, eq=False)
class Model:
    """A trained detector."""

    plan: Plan
    weights: Vector
    threshold: float = 0.5
    """A score at or above it means ransomware."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    version: int = 0
    """The model's number in its federation, or 0 if no federation made it."""
    lineage: Mapping[str, str | int] = field(default_factory=dict)

    @classmethod
    def untrained(cls, plan: Plan, seed: int = 0) -> Self:
        return cls(plan, plan.network.initial(seed))

    def outputs(self, inputs: Inputs) -> NDArray[np.float32]:
        network = self.plan.network
        return network.forward(network.split(self.weights), inputs)

    def margins(self, outputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """The log-odds of ransomware, from the network's outputs."""
        first, families = outputs[:, 0].astype(np.float64), outputs[:, 1:].astype(np.float64)
        return first if self.plan.head == "split" else families.max(axis=1) - first

    def predict(self, values: Values, listings: Listings = NO_LISTINGS) -> Predictions:
        """Judge rows of the plan's fields."""
        plan = self.plan
        blocks = np.split(values, range(_BLOCK_ROWS, len(values), _BLOCK_ROWS))
        judged = [self._judge(block, listings) for block in blocks]
        margins, likeliest, confidences = map(np.concatenate, zip(*judged, strict=True))
        scores = probability(margins)
        is_high = scores >= self.threshold
        named = np.where(confidences >= plan.naming_confidence, likeliest + 1, UNKNOWN_TARGET)
        labels = plan.classes.labels_of(np.where(is_high, named, BENIGN_TARGET))
        flagged = labels != BENIGN
        flags = {
            OUTSIDE_COVERAGE: outside_coverage(plan.covered, plan.fields, values),
            MISSING_FIELDS: np.asarray(np.isnan(values).any(axis=1)),
            BENIGN_FAMILY: is_high & ~flagged,
        }
        return Predictions(margins, scores, flagged, labels, confidences, flags)

    def predict_samples(self, samples: Samples) -> Predictions:
        """Judge samples that have the plan's fields, in any order and among others."""
        return self.predict(samples.select(self.plan.fields).values, samples.listings)

    def _judge(
        self, values: Values, listings: Listings
    ) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.float64]]:
        """Each row's margin, its likeliest family and that family's probability."""
        outputs = self.outputs(self.plan.encoder.encode(values, listings))
        families = outputs[:, 1:].astype(np.float64)
        confidences = 1 / np.exp(families - families.max(axis=1, keepdims=True)).sum(axis=1)
        return self.margins(outputs), families.argmax(axis=1), confidences


def probability(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -margins))


def covered_kinds(reference: Samples | None) -> tuple[str, ...]:
    """The kinds of the reference set's ransomware. A site's word would let a liar lift the caveat."""
    if not reference:
        return ()
    ransomware = reference.values[~reference.benign]
    return tuple(kind for kind, rows in _kinds(reference.fields, ransomware).items() if rows.any())


def outside_coverage(covered: Collection[str], fields: Sequence[str], values: Values) -> Mask:
    """The rows that are of a kind which is not covered."""
    found = np.zeros(len(values), dtype=bool)
    for kind, rows in _kinds(fields, values).items():
        if kind not in covered:
            found |= rows
    return found


def _kinds(fields: Sequence[str], values: Values) -> dict[str, Mask]:
    columns = dict(zip(map(canonical_name, fields), values.T, strict=True))
    return {
        kind: test(columns[field]) & ~np.isnan(columns[field])
        for kind, (field, test) in _KINDS.items()
        if field in columns
    }
