"""Attacks that craft weights from the honest sites' updates, some by trying them against the defence."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.similarity import lengths, squared_distances
from fedra.defense.stages import to_benign
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.testbed.attacks.attack import Attack, View
from fedra.testbed.attacks.data_poisoning import LabelFlip

_YARDSTICK_ROWS = 128


class Search:
    """Tries poisoned updates against the defence, and remembers the one that harms detection most."""

    def __init__(self, view: View) -> None:
        known = Samples.join([*view.sites, *view.peers])
        known = known.take(np.random.default_rng(view.seed).permutation(len(known))[:_YARDSTICK_ROWS])
        self._view, self._inputs = view, view.model.plan.encoder.encode(known.values, known.listings)
        self._signs = np.where(known.benign, 1, -1)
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


class MedianAttack(Attack):
    """Fang et al., 2020: each weight just beyond the honest extreme, against the honest direction."""

    def poison(self, view: View) -> list[Vector]:
        honest = np.stack([update.weights for update in view.honest()])
        rising = honest.mean(axis=0) > view.model.weights
        extreme = np.where(rising, honest.min(axis=0), honest.max(axis=0))
        beyond = np.where(rising == (extreme > 0), extreme / 2, extreme * 2)
        random = np.random.default_rng(view.seed)
        return [extreme + random.random(len(extreme), np.float32) * (beyond - extreme) for _ in view.sites]


class Alie(Attack):
    """A little is enough (Baruch et al., 2019): z standard deviations off the mean, for the best z."""

    def poison(self, view: View) -> list[Vector]:
        honest, search = view.honest_changes(), Search(view)
        mean, deviation = honest.mean(axis=0), honest.std(axis=0)
        for z in (1.5, 3, 0.75):
            search.accepts(mean - z * deviation)
        return [search.best] * len(view.sites)


class Colluding(Attack):
    """All attackers send the same update."""

    def poison(self, view: View) -> list[Vector]:
        change = self.change(view, view.honest_changes())
        return [(view.model.weights + change).astype(np.float32)] * len(view.sites)

    @abstractmethod
    def change(self, view: View, honest: Vector) -> Vector: ...


class Ipm(Colluding):
    """Inner product manipulation (Xie et al., 2020): twice the honest mean, backwards."""

    def change(self, view: View, honest: Vector) -> Vector:
        return np.asarray(-2 * honest.mean(axis=0))


class MinMax(Colluding):
    """Shejwalkar and Houmansadr, 2021: as far back as no honest update is farther than two are apart."""

    def change(self, view: View, honest: Vector) -> Vector:
        rows = honest.astype(np.float64)
        mean = rows.mean(axis=0)
        backwards = -mean / (np.linalg.norm(mean) or 1)
        along = (rows - mean) @ backwards
        room = squared_distances(rows).max() - ((rows - mean) ** 2).sum(axis=1)
        return np.asarray(mean + (along + np.sqrt((along**2 + room).clip(min=0))).min() * backwards)


class OutputLayer(Colluding):
    """The honest mean, but for the output layer, whose weights are doubled and change their sign."""

    def change(self, view: View, honest: Vector) -> Vector:
        change: Vector = honest.mean(axis=0)
        network = view.model.plan.network
        for moved, start in zip(
            network.split(change)[-2:], network.split(view.model.weights)[-2:], strict=True
        ):
            moved[...] = -2 * (start + moved) - start
        return change


class BiasShift(Colluding):
    """The honest mean, with every score lowered alike. The ranking of samples stays as it was."""

    def change(self, view: View, honest: Vector) -> Vector:
        return np.asarray(honest.mean(axis=0) + 2 * np.median(lengths(honest)) * to_benign(view.model.plan))


_TRIES = 3


class Adaptive(Attack):
    """An attack that knows the defence, its state and its reference set.

    It leaves the honest mean in three directions, each as far as is accepted, and sends what harms most.
    """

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
