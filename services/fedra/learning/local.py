"""A site's part in a round: its samples under a plan, its assignment, and what it sends back."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN_TARGET, UNMAPPED_TARGET
from fedra.data.samples import RowSchemas, Samples, mix, row_hashes
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report

HELD_OUT_ONE_IN = 8


@dataclass(frozen=True)
class LocalData:
    """A site's samples under a plan: with its fields and resolved labels, and split for training."""

    training: Samples
    held_out: Samples
    unmapped: dict[str, int]
    """The samples held back because their label is not among the classes, counted by label."""
    incomplete: int = 0
    """The samples held back because they lack fields, at a site that has only one class."""

    @classmethod
    def of(
        cls, plan: Plan, samples: Samples, schemas: RowSchemas | None = None, in_place: bool = False
    ) -> Self:
        """Split the samples. `schemas` says which fields they lack.

        With `in_place` the training rows overwrite the samples, so that a large site holds them only once.
        """
        samples = samples.select(plan.fields)
        targets = plan.classes.targets(samples.labels)
        mapped = targets != UNMAPPED_TARGET
        usable = mapped
        if plan.baseline:  # it stands in for benign samples, and each round's draw hides absence
            schemas = None
        if schemas and not _has_both_classes(targets[mapped]):
            usable = mapped & schemas.complete  # no other class could be made to lack the same fields
        is_held_out = _held_out(samples, targets, usable)
        held_out_rows = np.flatnonzero(usable & is_held_out)
        training_rows = np.flatnonzero(usable & ~is_held_out)

        held_out = replace(samples.take(held_out_rows), labels=plan.classes.labels_of(targets[held_out_rows]))
        training = samples.compacted(training_rows) if in_place else samples.take(training_rows)
        training = replace(training, labels=plan.classes.labels_of(targets[training_rows]))
        if schemas:
            _balance_absent_fields(training, schemas.take(training_rows))
        unmapped = Counter(samples.labels[~mapped].tolist())
        return cls(training, held_out, dict(unmapped), int((mapped & ~usable).sum()))


def _has_both_classes(targets: NDArray[np.int64]) -> bool:
    benign = targets == BENIGN_TARGET
    return bool(benign.any() and not benign.all())


def _held_out(samples: Samples, targets: NDArray[np.int64], usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The held-out split. It goes by group hash, so a sample stays on its side as others come and go.

    A class that would lose half of its samples or more holds none out: it could not be learnt.
    """
    drawn = samples.groups() % HELD_OUT_ONE_IN == 0
    _, class_of_row = np.unique(targets, return_inverse=True)
    keeps_most = 2 * np.bincount(class_of_row, drawn & usable) < np.bincount(class_of_row, usable)
    return np.asarray(drawn & keeps_most[class_of_row])


def _balance_absent_fields(training: Samples, schemas: RowSchemas) -> None:
    """Blank values until each field is absent as often among benign rows as among ransomware.

    Otherwise a model would learn the label from a sample's source.
    """
    if schemas.present.all():
        return
    classes = [training.benign, ~training.benign]
    shares = [schemas.take(rows).absent_shares() for rows in classes]
    wanted = np.maximum(*shares)
    lots = mix(row_hashes(training.values)) / 2.0**64  # one per row, so that fields go missing together
    for rows, share in zip(classes, shares, strict=True):
        for column in np.flatnonzero(share < wanted):
            chance = (wanted[column] - share[column]) / (1 - share[column])
            training.values[rows & (lots <= chance), column] = np.nan


@dataclass(frozen=True)
class Assignment:
    """What a round asks of one site."""

    model: Model
    round: int
    seed: int
    trains: bool
    """False in the last step of a run, which only scores the finished model."""


@dataclass(frozen=True, eq=False)
class Contribution:
    """All that leaves a site in a round."""

    report: Report
    samples: int
    weights: Vector | None


class Worker(Protocol):
    """What a site does with an assignment: honest training, or an attack."""

    def __call__(self, assignment: Assignment, data: LocalData) -> Contribution: ...
