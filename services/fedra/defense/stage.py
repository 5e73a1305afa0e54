"""What a stage of the default defence is given, and what it answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN_TARGET
from fedra.defense.fedavg import Mask, Scores
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection
from fedra.defense.similarity import Matrix
from fedra.learning import baseline
from fedra.learning.model import Model, probability
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.record_encoder import Inputs
from fedra.learning.rounds import State, seed_for

MAX_BATCH_ROWS = 128
"""Of each kind, benign and ransomware. From a larger reference set, each round draws anew."""

BASELINE_NORM = "stride"
"""The baseline norm's name in the stored state."""


@dataclass(frozen=True, eq=False)
class ReferenceBatch:
    """The reference samples on which one round's models are tried, already encoded."""

    plan: Plan
    inputs: Inputs
    targets: NDArray[np.int64]

    @classmethod
    def of(cls, inspection: Inspection) -> Self:
        rows, targets = mapped(inspection.plan, inspection.reference)
        random = np.random.default_rng(seed_for(inspection.seed, "probe", inspection.round))
        order = random.permutation(len(rows))
        clean = targets[order] == BENIGN_TARGET
        drawn = np.concatenate([order[clean][:MAX_BATCH_ROWS], order[~clean][:MAX_BATCH_ROWS]])
        plan = inspection.plan
        parts, targets = [rows.take(drawn)], targets[drawn]
        if plan.baseline:  # it fills the places that the set's clean samples leave
            public = baseline.pinned(plan.baseline).training
            added = random.permutation(len(public))[: max(MAX_BATCH_ROWS - clean.sum(), 0)]
            parts.append(public.take(added).padded(plan.fields))
            targets = np.append(targets, np.full(len(added), BENIGN_TARGET))
        inputs = np.concatenate([plan.encoder.encode(part.values, part.listings) for part in parts])
        return cls(plan, inputs, targets)

    @property
    def clean(self) -> Mask:
        return np.asarray(self.targets == BENIGN_TARGET)

    @property
    def lacks_a_class(self) -> bool:
        """Whether a kind of sample is missing, as in a testbed's tiny set."""
        return bool(self.clean.all() or not self.clean.any())

    def logits(self, weights: Vector) -> Matrix:
        """Per sample, the log-odds of ransomware and then one logit per family."""
        model = Model(self.plan, weights)
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = model.outputs(self.inputs)
            logits = np.column_stack([model.margins(outputs), outputs[:, 1:]])
        return np.asarray(np.nan_to_num(logits).clip(-1e6, 1e6))

    def loss(self, logits: Matrix) -> tuple[float, Matrix]:
        """The loss of detecting and naming, with both kinds weighted alike, and its gradient."""
        clean, named = self.clean, np.flatnonzero(self.targets > 0)
        signs = np.where(clean, 1, -1)
        weights = np.where(clean, 0.5 / clean.sum(), 0.5 / (~clean).sum())
        wrong = signs * logits[:, 0]
        gradient = np.zeros_like(logits)
        gradient[:, 0] = signs * probability(wrong)
        # Only the families that the set holds compete. Any other would be all cost, and its site would pay.
        held = np.ix_(named, np.unique(self.targets[named]))
        if len(named):
            gradient[held] = softmax(logits[held])
        naming = -np.log(gradient[named, self.targets[named]] + 1e-30)
        gradient[named, self.targets[named]] -= 1
        loss = weights @ np.logaddexp(0, wrong) + weights[named] @ naming
        return float(loss), weights[:, None] * gradient


def softmax(logits: Matrix) -> Matrix:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class StageInput:
    """The updates that no earlier stage rejected, as those stages left them."""

    inspection: Inspection
    batch: ReferenceBatch
    scales: Scores
    """By how much each update's change is shortened."""
    shares: Scores
    """The averaging weights, which sum to one."""

    @property
    def baseline_norm(self) -> float:
        """The norm of a round's update when there is everything to learn, as measured at warm-up."""
        return float(self.inspection.state[BASELINE_NORM][0])

    def changes(self) -> Iterator[Vector]:
        """As shortened, and one at a time, so that no second copy of all updates is held."""
        start = self.inspection.weights
        for update, scale in zip(self.inspection.updates, self.scales, strict=True):
            yield (update.weights - start) * np.float32(scale)

    def models(self) -> Iterator[Vector]:
        """The sites' weights as they were sent: shortening would hide what an update is after."""
        return (update.weights for update in self.inspection.updates)

    def mean_change(self) -> Vector:
        total = np.zeros_like(self.inspection.weights)
        for change, share in zip(self.changes(), self.shares.tolist(), strict=True):
            total += share * change
        return total

    def load_score(self, stage: str, default: Scores) -> Scores:
        """What a stage saved about each site in an earlier round."""
        saved = [self.inspection.state.get(f"{stage}/{update.site}") for update in self.inspection.updates]
        return np.array([new if old is None else old[0] for old, new in zip(saved, default, strict=True)])

    def moving_average(self, stage: str, scores: Scores) -> Scores:
        """Halfway between these scores and each site's saved one, so that the past fades in a few rounds."""
        return (self.load_score(stage, scores) + scores) / 2

    def save_score(self, stage: str, values: Scores) -> State:
        pairs = zip(self.inspection.updates, values, strict=True)
        return {f"{stage}/{update.site}": np.array([value]) for update, value in pairs}


@dataclass(frozen=True)
class Assessment:
    """A stage's answer for one update."""

    score: float
    reason: str = ""
    """Why the update is rejected, shortened or weighted down, if it is."""
    rejected: bool = False
    scale: float = 1
    weight: float = 1
    """A factor on the update's share."""

    @classmethod
    def weighted(cls, score: float, weight: float, cause: str) -> Self:
        """A change of weight, which is explained if it takes more than half."""
        reason = f"{cause}, and keeps {weight:.0%} of its weight" if weight < 0.5 else ""
        return cls(score, reason, weight=weight)


@dataclass(frozen=True, eq=False)
class StageOutput:
    """A stage's assessment of each update, or none if it has nothing to go by."""

    each: list[Assessment] = field(default_factory=list)
    state: State = field(default_factory=dict)
    """What to remember until the next round."""
    correction: Vector | None = None
    """A change to the averaged model."""


Stage = Callable[[StageInput], StageOutput]
