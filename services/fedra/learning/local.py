"""A site's part in a round, the same in the service and in simulation."""

from collections import Counter
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from fedra.data.labels import UNKNOWN, UNMAPPED_TARGET
from fedra.data.samples import Samples
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report

HELD_OUT_ONE_IN = 8


@dataclass(frozen=True)
class LocalData:
    """A site's samples under a plan: its fields, and labels spelled as its classes."""

    training: Samples
    held_out: Samples
    unmapped: dict[str, int]
    """The samples held back because their label is not among the classes, counted by label."""

    @classmethod
    def of(cls, plan: Plan, samples: Samples) -> Self:
        """Hold out by group hash, so that a sample stays on its side as others come and go.

        A class that would lose half of its samples or more holds none out: it could not be learnt.
        """
        targets = plan.classes.targets(samples.labels)
        mapped, held_out = targets != UNMAPPED_TARGET, samples.groups() % HELD_OUT_ONE_IN == 0
        _, label, sizes = np.unique(targets, return_inverse=True, return_counts=True)
        held_out &= (2 * np.bincount(label, held_out) < sizes)[label]
        names, columns = np.array([*plan.classes.names, UNKNOWN]), np.array(samples.columns(plan.fields))
        training, held = (
            Samples(plan.fields, samples.values[np.ix_(rows, columns)], names[targets[rows]])
            for rows in (np.flatnonzero(mapped & ~held_out), np.flatnonzero(mapped & held_out))
        )
        return cls(training, held, dict(Counter(samples.labels[~mapped].tolist())))


@dataclass(frozen=True)
class Assignment:
    model: Model
    round: int
    seed: int
    trains: bool
    """False in the last step of a run, which only scores the finished model."""


@dataclass(frozen=True, eq=False)
class Contribution:
    """All that leaves a site."""

    report: Report
    samples: int
    weights: Vector | None


class Worker(Protocol):
    def __call__(self, assignment: Assignment, data: LocalData) -> Contribution: ...
