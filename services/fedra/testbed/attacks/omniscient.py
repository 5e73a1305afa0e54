"""Attacks that are crafted from the honest sites' updates."""

from abc import abstractmethod

import numpy as np

from fedra.defense.similarity import lengths, squared_distances
from fedra.defense.stages.level import to_benign
from fedra.learning.network import Vector
from fedra.testbed.attacks.attack import Attack, View
from fedra.testbed.attacks.search import Search


class Median(Attack):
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
