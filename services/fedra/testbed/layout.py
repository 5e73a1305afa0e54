"""Dividing data among the reference set, the sites and the test."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN, Classes
from fedra.data.samples import Samples, row_hashes
from fedra.data.schema import is_pe
from fedra.errors import DataError, SettingsError
from fedra.learning.plan import Plan

TEST_SHARE = 0.2
REFERENCE_SHARE = 0.05
REFERENCE_ROWS = 80
"""Tiny tables give a larger share, up to a fifth, to come near this many reference rows."""


@dataclass(frozen=True)
class Layout:
    """A data set, divided among the reference set, the sites and the test."""

    classes: Classes
    reference: Samples
    sites: dict[str, Samples]
    test: Samples

    def leaked_test_rows(self) -> int:
        """How many test rows are also trained on."""
        trained_on = np.concatenate(
            [row_hashes(part.values) for part in (self.reference, *self.sites.values())]
        )
        return int(np.isin(row_hashes(self.test.values), trained_on).sum())

    def check(self, plan: Plan) -> None:
        """Refuse data without benign samples, unless the plan's baseline stands in for them."""
        if plan.baseline is None:
            labels = np.concatenate([part.labels for part in (self.reference, *self.sites.values())])
            Classes.of(np.unique(labels).tolist())

    def describe(self, plan: Plan) -> list[str]:
        """The data's classes and fields, where its rows went, and what makes the figures unsafe."""
        self.check(plan)
        at_sites = sum(map(len, self.sites.values()))
        reference_share = len(self.reference) / (at_sites + len(self.reference) + len(self.test))
        lines = [
            f"Classes ({len(plan.classes.names)}): {', '.join(plan.classes.names)}",
            f"Fields ({len(plan.fields)}): {', '.join(plan.fields)}",
            f"Samples: {at_sites} at {len(self.sites)} sites, {len(self.test)} for the test, "
            f"{len(self.reference)} in the reference set ({reference_share:.1%})",
        ]
        if empty := [site for site, samples in self.sites.items() if not len(samples)]:
            lines.append(f"The split leaves {', '.join(empty)} with no samples, and so out of the run.")
        if leaked := self.leaked_test_rows():
            lines.append(
                f"{leaked} of the {len(self.test)} test samples are also trained on: the figures flatter."
            )
        if plan.classes.synthetic:
            lines.append("The data is synthetic: the figures say nothing about real ransomware.")
        return lines


def split_dataset(
    samples: Samples, sites: int, partition: str, seed: int, test: Samples | None = None
) -> Layout:
    """Split off the reference set and, unless given, the test rows, by group; then deal out the rest."""
    random = np.random.default_rng(seed)
    classes = Classes.of(samples.labels.tolist(), needs_benign=not is_pe(samples.fields))
    reference_share = min(max(REFERENCE_SHARE, REFERENCE_ROWS / len(samples)), 0.2)
    reference, rest = split_by_group(samples, reference_share, random)
    if test is None:
        test, rest = split_by_group(rest, TEST_SHARE, random)
        if not len(test):
            raise DataError(
                f"{len(samples)} distinct samples leave none for the test: give more, or more that are not "
                "near-duplicates"
            )
    parts = partition_samples(rest, sites, partition, random)
    return Layout(classes, reference, {site_name(index): part for index, part in enumerate(parts)}, test)


def site_name(index: int) -> str:
    return f"site-{index + 1}"


def split_by_group(
    samples: Samples, share: float, random: np.random.Generator, groups: NDArray[Any] | None = None
) -> tuple[Samples, Samples]:
    """About `share` of each class, and the rest. Near-duplicates, or the given groups, stay together."""
    _, first, group, sizes = np.unique(
        samples.groups() if groups is None else groups,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    chosen = np.zeros(len(sizes), dtype=bool)
    labels = samples.labels[first]
    spare = np.zeros_like(chosen)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        spare[members[:-1]] = True  # every class keeps a group to train on
        chosen[_fill(share * sizes[members].sum(), members[:-1], sizes)] = True
    ransomware = labels != BENIGN
    if not chosen[ransomware].any():  # no family is large enough to give its share
        members = random.permutation(np.flatnonzero(spare & ransomware))
        chosen[_fill(share * sizes[ransomware].sum(), members, sizes)] = True
    return samples.take(chosen[group]), samples.take(~chosen[group])


def _fill(wanted: float, groups: NDArray[np.intp], sizes: NDArray[np.intp]) -> list[int]:
    """Those of the groups, in order, that each bring the number of rows nearer to the wanted one."""
    taken = []
    for group in groups.tolist():
        if wanted <= 0.5:
            break
        if sizes[group] < 2 * wanted:
            taken.append(group)
            wanted -= sizes[group]
    return taken


def partition_samples(
    samples: Samples, sites: int, partition: str, random: np.random.Generator
) -> list[Samples]:
    if len(samples) < sites:
        raise DataError(f"{len(samples)} training samples are too few for {sites} sites")
    owners = np.zeros(len(samples), dtype=np.int64)
    for label in np.unique(samples.labels):
        rows = random.permutation(np.flatnonzero(samples.labels == label))
        bounds = np.cumsum(_shares(partition, label, sites, random))
        places = (np.arange(len(rows)) + random.random()) / len(rows)
        owners[rows] = np.searchsorted(bounds / bounds[-1], places, side="right")
    return [samples.take(owners == site) for site in range(sites)]


def _shares(partition: str, label: str, sites: int, random: np.random.Generator) -> NDArray[np.float64]:
    """How one class is shared among the sites."""
    match partition.split(":"):
        case ["iid"]:
            return np.ones(sites)
        case ["dirichlet", alpha] if alpha.replace(".", "", 1).isdecimal() and float(alpha) > 0:
            return random.dirichlet(np.full(sites, float(alpha)))
        case ["one-class"] if sites < 2:
            raise SettingsError("the partition one-class needs two sites or more")
        case ["one-class"]:
            # As in the Fed-LSAE paper, the last two fifths hold only benign or only malicious rows, in turn.
            shares = np.ones(sites)
            one_class = np.arange(sites)[-max(2, 2 * round(sites / 5)) :]
            only_benign, only_malicious = one_class[::2], one_class[1::2]
            shares[only_malicious if label == BENIGN else only_benign] = 0
            return shares
    raise SettingsError(f"there is no partition {partition!r}: choose iid, dirichlet:A (A > 0) or one-class")


def digest(*parts: Samples) -> str:
    """SHA-256 over the fields, values and labels, whatever files they came from."""
    hashed = hashlib.sha256()
    for samples in parts:
        hashed.update(repr((samples.fields, samples.labels.tolist())).encode())
        hashed.update(np.where(np.isnan(samples.values), np.nan, samples.values).astype("<f8").tobytes())
    return hashed.hexdigest()
