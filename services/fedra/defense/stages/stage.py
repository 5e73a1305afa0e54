"""What a stage is given, and what it answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedra.defense.fedavg import Scores
from fedra.defense.rule import Inspection
from fedra.defense.stages.probe import Probe
from fedra.learning.network import Vector
from fedra.learning.rounds import State


@dataclass(frozen=True, eq=False)
class Docket:
    """The updates that no earlier stage rejected, as those stages left them."""

    inspection: Inspection
    probe: Probe
    scales: Scores
    """By how much each update's change is shortened."""
    shares: Scores
    """The averaging weights, which sum to one."""

    @property
    def stride(self) -> float:
        """How far a round of training goes when there is everything to learn, as measured at warm-up."""
        return float(self.inspection.state["stride"][0])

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

    def recall(self, stage: str, default: Scores) -> Scores:
        """What a stage noted about each site in an earlier round."""
        state, updates = self.inspection.state, self.inspection.updates
        notes = [state.get(f"{stage}/{update.site}") for update in updates]
        return np.array([new if note is None else note[0] for note, new in zip(notes, default, strict=True)])

    def running(self, stage: str, scores: Scores) -> Scores:
        """Halfway between these scores and each site's noted one, so that the past fades in a few rounds."""
        return (self.recall(stage, scores) + scores) / 2

    def note(self, stage: str, values: Scores) -> State:
        noted = zip(self.inspection.updates, values, strict=True)
        return {f"{stage}/{update.site}": np.array([value]) for update, value in noted}


@dataclass(frozen=True)
class Finding:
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
        return cls(
            score, f"{cause}, and keeps {weight:.0%} of its weight" if weight < 0.5 else "", weight=weight
        )


@dataclass(frozen=True, eq=False)
class Findings:
    """One for each update of the docket, or none from a stage that has nothing to go by."""

    each: list[Finding] = field(default_factory=list)
    notes: State = field(default_factory=dict)
    """What to remember until the next round."""
    correction: Vector | None = None
    """A change to the averaged model."""


Stage = Callable[[Docket], Findings]
