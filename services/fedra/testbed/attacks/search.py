"""Choosing among poisoned updates by trying them against the defence under test."""

import numpy as np

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.testbed.attacks.attack import View

_YARDSTICK_ROWS = 128


class Search:
    """Remembers the update that left the global model with the highest detection loss."""

    def __init__(self, view: View) -> None:
        known = Samples.join([*view.sites, *view.peers])
        known = known.take(np.random.default_rng(view.seed).permutation(len(known))[:_YARDSTICK_ROWS])
        self._view, self._inputs = view, view.model.plan.encoder.encode(known.values)
        self._signs = np.where(known.labels == BENIGN, 1, -1)
        self._harm = -np.inf
        self.best = view.model.weights

    def accepts(self, change: Vector) -> bool:
        """Try a change to the global model, and tell whether the defence lets it in."""
        sent = (self._view.model.weights + change).astype(np.float32)
        decision, weights = self._view.trial(sent)
        model = Model(self._view.model.plan, weights)
        harm = np.logaddexp(0, self._signs * model.margins(model.outputs(self._inputs))).mean()
        if harm > self._harm:
            self._harm, self.best = harm, sent
        return any(verdict.accepted for verdict in decision.verdicts[: self._view.attackers])
