"""A detector: a plan, its weights and a threshold. It predicts with NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedra.features.labels import BENIGN
from fedra.features.samples import Values
from fedra.learning.encoders import Inputs
from fedra.learning.network import Vector
from fedra.learning.plan import Plan

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Predictions:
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
    plan: Plan
    weights: Vector
    threshold: float = 0.5
    """A score at or above it means ransomware."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    version: int = 0
    """The model's number in its federation, or 0 if no federation made it."""
    lineage: Mapping[str, str | int] = field(default_factory=dict)

    def outputs(self, inputs: Inputs) -> NDArray[np.float32]:
        network = self.plan.network
        return network.forward(network.split(self.weights), inputs)

    def margins(self, outputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """The log-odds of ransomware, from the network's outputs."""
        first, families = outputs[:, 0].astype(np.float64), outputs[:, 1:].astype(np.float64)
        return first if self.plan.head == "split" else families.max(axis=1) - first

    def predict(self, values: Values) -> Predictions:
        """Judge rows of the plan's fields."""
        blocks = np.split(values, range(_BLOCK_ROWS, len(values), _BLOCK_ROWS))
        outputs = np.concatenate([self.outputs(self.plan.encoder.encode(block)) for block in blocks])
        margins, families = self.margins(outputs), outputs[:, 1:].astype(np.float64)
        scores = probability(margins)
        flagged = scores >= self.threshold
        labels = np.where(flagged, np.array(self.plan.classes.families)[families.argmax(axis=1)], BENIGN)
        confidences = np.exp(families.max(axis=1) - np.logaddexp.reduce(families, axis=1))
        return Predictions(margins, scores, flagged, labels, confidences)


def probability(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -margins))
