"""The interface of a defence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedra.features.samples import Samples
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, State, Update


@dataclass(frozen=True, eq=False)
class Inspection:
    """All that a defence may see in a round."""

    plan: Plan
    reference: Samples | None
    round: int
    seed: int
    weights: Vector
    """The global model that the sites started from."""
    updates: Sequence[Update]
    state: State


class Defense(Protocol):
    """Keeps nothing between calls: the same arguments give the same answer."""

    needs_reference: bool

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        """The weights and the state that round 1 starts from."""

    def inspect(self, inspection: Inspection) -> Decision: ...
