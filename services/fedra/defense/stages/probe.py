"""Looking at models through the reference set."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.defense.fedavg import Mask
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection
from fedra.defense.similarity import Matrix
from fedra.features.labels import BENIGN_TARGET
from fedra.learning.encoders import Inputs
from fedra.learning.model import Model, probability
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import seed_for

MAX_ROWS = 128
"""Of each kind, benign and ransomware. From a larger reference set, each round draws anew."""


@dataclass(frozen=True, eq=False)
class Probe:
    plan: Plan
    inputs: Inputs
    targets: NDArray[np.int64]

    @classmethod
    def of(cls, inspection: Inspection) -> Self:
        rows, targets = mapped(inspection.plan, inspection.reference)
        order = np.random.default_rng(seed_for(inspection.seed, "probe", inspection.round)).permutation(
            len(rows)
        )
        clean = targets[order] == BENIGN_TARGET
        drawn = np.concatenate([order[clean][:MAX_ROWS], order[~clean][:MAX_ROWS]])
        return cls(inspection.plan, inspection.plan.encoder.encode(rows.values[drawn]), targets[drawn])

    @property
    def clean(self) -> Mask:
        return np.asarray(self.targets == BENIGN_TARGET)

    @property
    def blind(self) -> bool:
        """Whether a kind of sample is missing, as in a testbed's tiny set."""
        return bool(self.clean.all() or not self.clean.any())

    def answers(self, weights: Vector) -> Matrix:
        """Per sample, the log-odds of ransomware and then one logit per family."""
        model = Model(self.plan, weights)
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = model.outputs(self.inputs)
            answers = np.column_stack([model.margins(outputs), outputs[:, 1:]])
        return np.asarray(np.nan_to_num(answers).clip(-1e6, 1e6))

    def loss(self, answers: Matrix) -> tuple[float, Matrix]:
        """The loss of detecting and naming, with both kinds weighted alike, and its gradient."""
        clean, named = self.clean, np.flatnonzero(self.targets > 0)
        signs, weights = np.where(clean, 1, -1), np.where(clean, 0.5 / clean.sum(), 0.5 / (~clean).sum())
        wrong, gradient = signs * answers[:, 0], np.zeros_like(answers)
        gradient[:, 0] = signs * probability(wrong)
        # Only the families that the set holds compete. Any other would be all cost, and its site would pay.
        held = np.ix_(named, np.unique(self.targets[named]))
        if len(named):
            gradient[held] = softmax(answers[held])
        naming = -np.log(gradient[named, self.targets[named]] + 1e-30)
        gradient[named, self.targets[named]] -= 1
        return float(weights @ np.logaddexp(0, wrong) + weights[named] @ naming), weights[:, None] * gradient


def softmax(logits: Matrix) -> Matrix:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True))
