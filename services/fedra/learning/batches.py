"""The rows that a site trains on in one round of the default recipe: its own, and the baseline's."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedra.data.labels import BENIGN_TARGET
from fedra.data.listings import Listings
from fedra.data.samples import Samples, Values
from fedra.data.schema import SECTIONS
from fedra.learning import baseline
from fedra.learning.plan import Plan

Targets = NDArray[np.int64]

CLASS_BALANCE = 0.5
"""Class-balanced sampling: a class is drawn in proportion to this power of its size."""
RANSOMWARE_SHARE = 0.35
"""Of the rows in a run with a baseline."""
OWN_BENIGN_SHARE = 0.6
"""Of the benign rows, at a site that has many. The others are the baseline's."""
_FEW_RANSOMWARE, _FEW_BENIGN = 5, 60
"""A site with this many gives them half of their share."""
LOOKALIKE_WEIGHT = 3
"""How much more often an EXE of the baseline is drawn, and again one of 32 bits, and one with windows."""
PROJECT_BALANCE = 0.3
"""A row of the baseline weighs less by this power of its project's size."""
_I386, _GUI = 0x14C, 2
_NSIS_SECTION = b'"Name":".ndata"'


@dataclass(frozen=True, eq=False)
class Draw:
    """One round's rows, in random order."""

    values: Values
    listings: Listings
    targets: Targets

    @property
    def ransomware(self) -> NDArray[np.bool_]:
        return np.asarray(self.targets != BENIGN_TARGET)

    @classmethod
    def of(cls, plan: Plan, own: "Draw", rows: int, random: Generator) -> "Draw":
        """Draw from all of a site's rows."""
        class_sizes = np.bincount(own.targets + 1)[own.targets + 1].astype(np.float64)
        weights = class_sizes ** (CLASS_BALANCE - 1)
        if plan.baseline is None:
            drawn = own.take(_systematic(weights, rows, random))
        else:
            drawn = _with_baseline(plan, plan.baseline, own, weights, rows, random)
        if plan.judges_files:
            _match_absence(drawn, random)
        return drawn

    def take(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self.values[rows], self.listings, self.targets[rows])


def _with_baseline(plan: Plan, digest: str, own: Draw, weights: Values, rows: int, random: Generator) -> Draw:
    clean, clean_weights = _baseline_rows(digest, plan.fields)
    ransomware, benign = (
        own.ransomware & ~is_installer(plan.fields, own.values, own.listings),
        ~own.ransomware,
    )
    ransomware_share = RANSOMWARE_SHARE * ransomware.sum() / (ransomware.sum() + _FEW_RANSOMWARE)
    benign_share = (1 - ransomware_share) * OWN_BENIGN_SHARE * benign.sum() / (benign.sum() + _FEW_BENIGN)
    shares = np.zeros(len(weights))
    for kind, share in ((ransomware, ransomware_share), (benign, benign_share)):
        shares[kind] = share * weights[kind] / weights[kind].sum()
    drawn = own.take(_systematic(shares, round(rows * shares.sum()), random))
    added = clean.values[_systematic(clean_weights, rows - len(drawn.targets), random)]
    if not ransomware.any():  # no ransomware here could be made to lack the same fields
        np.copyto(drawn.values, random.choice(added, len(drawn.values)), where=np.isnan(drawn.values))
    values = np.concatenate([drawn.values, added])
    targets = np.concatenate([drawn.targets, np.full(len(added), BENIGN_TARGET)])
    return Draw(values, {**clean.listings, **own.listings}, targets).take(random.permutation(rows))


@lru_cache(maxsize=2)
def _baseline_rows(digest: str, fields: tuple[str, ...]) -> tuple[Samples, Values]:
    """The rows to train on, and how often each is drawn.

    Those that are built like most ransomware weigh more, and no large project outweighs the others.
    """
    pinned = baseline.pinned(digest)
    clean = pinned.training
    machine, subsystem = clean.select(["Machine", "Subsystem"]).values.T
    is_exe = clean.program_kinds()["exe"]
    likeness = np.sum([is_exe, machine == _I386, is_exe & (subsystem == _GUI)], axis=0)
    _, project, sizes = np.unique(pinned.training_projects, return_inverse=True, return_counts=True)
    return clean.padded(fields), LOOKALIKE_WEIGHT**likeness * sizes[project] ** -PROJECT_BALANCE


def is_installer(fields: tuple[str, ...], values: Values, listings: Listings) -> NDArray[np.bool_]:
    """The rows of NSIS installers. They describe a stub that clean software has too, and teach nothing."""
    if SECTIONS not in fields:
        return np.zeros(len(values), bool)
    stubs = [key for key, packed in listings.items() if _NSIS_SECTION in packed]
    return np.isin(values[:, fields.index(SECTIONS)], stubs)


def _systematic(weights: Values, rows: int, random: Generator) -> NDArray[np.intp]:
    """Systematic sampling: each sample comes up as often as its weight says, give or take one."""
    bounds = np.cumsum(weights)
    places = (np.arange(rows) + random.random()) / max(rows, 1) * bounds[-1]
    return random.permutation(np.searchsorted(bounds[:-1], places, side="right"))


def opposites(ransomware: NDArray[np.bool_], random: Generator) -> NDArray[np.intp]:
    """For each row a random one of the other class, or itself where there is only one class."""
    partners = np.arange(len(ransomware))
    if ransomware.any() and not ransomware.all():
        for rows in (ransomware, ~ransomware):
            partners[rows] = random.choice(np.flatnonzero(~rows), rows.sum())
    return partners


def _match_absence(drawn: Draw, random: Generator) -> None:
    """Each row loses the fields that one of the other class lacks, so that absence tells no label."""
    drawn.values[np.isnan(drawn.values)[opposites(drawn.ransomware, random)]] = np.nan
