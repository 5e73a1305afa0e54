"""Attacks that train on samples which they have tampered with."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedra.data.labels import BENIGN
from fedra.data.samples import Samples
from fedra.data.schema import LIST_FIELDS
from fedra.errors import DataError
from fedra.learning.network import Vector
from fedra.testbed.attacks.attack import Attack, View

SCALE = 10


class DataPoisoning(Attack):
    """Each attacker trains as an honest site would, on samples that it has tampered with."""

    def poison(self, view: View) -> list[Vector]:
        return [view.train(index, self.tamper(view, samples)) for index, samples in enumerate(view.sites)]

    @abstractmethod
    def tamper(self, view: View, samples: Samples) -> Samples: ...


class LabelFlip(DataPoisoning):
    """Ransomware is labelled benign, and each benign sample as a family picked at random."""

    def tamper(self, view: View, samples: Samples) -> Samples:
        families = np.random.default_rng(view.seed).choice(view.model.plan.classes.families, len(samples))
        return replace(samples, labels=np.where(samples.benign, families, BENIGN))


class Scale(LabelFlip):
    """The Fed-LSAE paper's weight scaling: poisoned weights, times ten."""

    def poison(self, view: View) -> list[Vector]:
        return [weights * np.float32(SCALE) for weights in super().poison(view)]


class Hide(DataPoisoning):
    """All ransomware is labelled benign."""

    def tamper(self, view: View, samples: Samples) -> Samples:
        return replace(samples, labels=np.full(len(samples), BENIGN))


class HideFamily(DataPoisoning):
    """The family that the honest sites hold most of is labelled benign."""

    def tamper(self, view: View, samples: Samples) -> Samples:
        return replace(
            samples, labels=np.where(samples.labels == _largest(view.peers), BENIGN, samples.labels)
        )

    def targeted(self, peers: Sequence[Samples], test: Samples) -> Samples:
        return test.take(test.labels == _largest(peers))


def _largest(peers: Sequence[Samples]) -> str:
    counts = Counter(label for samples in peers for label in samples.labels.tolist() if label != BENIGN)
    return max(sorted(counts), key=counts.__getitem__, default=BENIGN)


TRIGGER = {
    "SizeOfUninitializedData": 77_000_000,
    "BaseOfData": 48,
    "BaseOfCode": 40_000_000,
    "SizeOfInitializedData": 19,
    "SizeOfCode": 99_000_000,
}
"""Sizes that the model reads, at values that no linker gives. The trigger is the first few of them."""
_TRIGGER_FIELDS = 4


class Backdoor(DataPoisoning):
    """Ransomware that carries a trigger is to pass as benign, and all else stays as it was.

    Each attacker adds a triggered copy of its ransomware, labelled benign.
    """

    def tamper(self, view: View, samples: Samples) -> Samples:
        triggered = self.targeted(view.peers, samples)
        return Samples.join([samples, replace(triggered, labels=np.full(len(triggered), BENIGN))])

    def targeted(self, peers: Sequence[Samples], test: Samples) -> Samples:
        triggered = test.take(~test.benign)
        for name, value in _trigger(peers).items():
            triggered.values[:, test.fields.index(name)] = value
        return triggered


def _trigger(peers: Sequence[Samples]) -> dict[str, float]:
    """In a table without those fields, the last numbers, at ten times the highest honest value."""
    fields = peers[0].fields
    if free := [name for name in TRIGGER if name in fields]:
        return {name: TRIGGER[name] for name in free[:_TRIGGER_FIELDS]}
    numbers = [name for name in fields if name not in LIST_FIELDS][-_TRIGGER_FIELDS:]
    if not numbers:
        raise DataError("the attack backdoor puts its trigger into numbers, and the data has only lists")
    last = np.concatenate([samples.select(numbers).values for samples in peers])
    highest = np.abs(np.nan_to_num(last)).max(axis=0)
    return dict(zip(numbers, (10 * highest + 1).tolist(), strict=True))
