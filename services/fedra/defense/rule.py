"""The interface of a defence, and the defences by name. Checking a name loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol

import numpy as np

from fedra.data.samples import Samples
from fedra.errors import SettingsError
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, State, Update

POISONED_SHARE = 0.4
"""The largest share of poisoning sites that a defence is to withstand."""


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
    """At least one, each of the right shape and finite."""
    state: State

    def changes(self) -> Vector:
        """A new matrix with one row per update: what it adds to the global model."""
        changes = np.stack([update.weights for update in self.updates])
        changes -= self.weights
        return changes


class Defense(Protocol):
    """A rule that judges a round's updates. It keeps nothing between calls."""

    needs_reference: bool

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        """The weights and the state that round 1 starts from."""

    def inspect(self, inspection: Inspection) -> Decision: ...


class NoWarmUp:
    """A base for defences that need no reference set and start from the given weights."""

    needs_reference = False

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        return Checkpoint(weights)


DEFENSES = {
    "default": "layered:Layered",
    "fed-lsae": "fed_lsae:FedLsae",
    "fedcc": "fed_lsae:FedCC",
    "fltrust": "baselines:FLTrust",
    "multi-krum": "baselines:MultiKrum",
    "median": "baselines:Median",
    "trimmed-mean": "baselines:TrimmedMean",
    "none": "fedavg:FedAvg",
}


def check_defense(name: str) -> None:
    if name not in DEFENSES:
        raise SettingsError(f"there is no defence {name!r}: choose from {', '.join(DEFENSES)}")


def defense_named(name: str) -> Defense:
    check_defense(name)
    defense: Defense = resolve_name(f"fedra.defense.{DEFENSES[name]}")()
    return defense
