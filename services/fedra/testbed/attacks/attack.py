"""The interface of an attack."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedra.data.samples import Samples
from fedra.learning.local import Contribution
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.rounds import Decision, Update, seed_for
from fedra.learning.training import train


@dataclass(frozen=True, eq=False)
class View:
    """All that the attackers may see in a round. They never see the test rows."""

    model: Model
    round: int
    seed: int
    sites: Sequence[Samples]
    """The training samples of the attackers to answer for: all of them in simulation, one in a process."""
    attackers: int
    """How many attackers there are in all."""
    peers: Sequence[Samples]
    """The honest sites' samples."""
    honest: Callable[[], Sequence[Update]]
    """The honest sites' updates of this round."""
    trial: Callable[[Vector], tuple[Decision, Vector]]
    """The decision and the new global weights, if every attacker sent these weights. Their verdicts lead."""

    def train(self, index: int, samples: Samples) -> Vector:
        """Train as an honest site would, on samples of the attacker's choice."""
        plan, seed = self.model.plan, seed_for(self.seed, index)
        return train(
            plan,
            self.model.weights,
            samples.values,
            plan.classes.targets(samples.labels),
            seed,
            samples.listings,
        )

    def honest_changes(self) -> Vector:
        """One row per honest site: what it adds to the global model."""
        return np.stack([update.weights for update in self.honest()]) - self.model.weights


class Attack(ABC):
    """A way to poison a round. A subclass says what the attackers send."""

    @abstractmethod
    def poison(self, view: View) -> Sequence[Vector]:
        """The weights that each of `view.sites` sends."""

    def claim(self, truth: Contribution) -> Contribution:
        """What an attacker reports beside its weights: the truth, unless a subclass lies."""
        return truth

    def targeted(self, peers: Sequence[Samples], test: Samples) -> Samples | None:
        """For scoring an attack that aims at some samples: those that it wants to pass as benign."""
        return None
