"""Attacks that train on false labels."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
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
        return replace(samples, labels=np.where(samples.labels == BENIGN, families, BENIGN))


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
