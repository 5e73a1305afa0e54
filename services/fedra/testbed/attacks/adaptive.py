"""An attack that knows the defence under test, its state and its reference set."""

from dataclasses import replace

import numpy as np

from fedra.defense.similarity import lengths
from fedra.defense.stages.level import to_benign
from fedra.features.samples import Samples
from fedra.learning.network import Vector
from fedra.testbed.attacks.attack import Attack, View
from fedra.testbed.attacks.labels import LabelFlip
from fedra.testbed.attacks.search import Search

_TRIES = 3


class Adaptive(Attack):
    """Leave the honest mean in three directions, each as far as is accepted, and send what harms most."""

    def poison(self, view: View) -> list[Vector]:
        honest, search = view.honest_changes(), Search(view)
        mean, typical = honest.mean(axis=0), np.median(lengths(honest))
        largest: Samples = max(view.sites, key=len)
        flipped = LabelFlip().poison(replace(view, sites=[largest]))[0] - view.model.weights
        for direction in (flipped - mean, -mean, to_benign(view.model.plan)):
            step = direction * np.float32(typical / (np.linalg.norm(direction) or 1))
            strength, factor = 1.0, 4.0  # bisects the logarithm, between an eighth and eight honest updates
            for _ in range(_TRIES):
                strength *= factor if search.accepts(mean + strength * step) else 1 / factor
                factor **= 0.5
        return [search.best] * len(view.sites)
