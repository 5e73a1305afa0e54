"""Published robust rules, which the default defence is compared with."""

import numpy as np

from fedra.defense.fedavg import average, weighted
from fedra.defense.reference import mapped
from fedra.defense.rule import POISONED_SHARE, Inspection, NoWarmUp
from fedra.defense.similarity import lengths, squared_distances
from fedra.learning.rounds import Decision, Verdict, seed_for

_TINY = 1e-30


class Median(NoWarmUp):
    """The coordinate-wise median (Yin et al., 2018). It names no culprit."""

    def inspect(self, inspection: Inspection) -> Decision:
        return _trimmed(inspection, (len(inspection.updates) - 1) // 2)


class TrimmedMean(NoWarmUp):
    """The coordinate-wise trimmed mean (Yin et al., 2018). It names no culprit."""

    def inspect(self, inspection: Inspection) -> Decision:
        return _trimmed(inspection, int(POISONED_SHARE * len(inspection.updates)))


def _trimmed(inspection: Inspection, cut: int) -> Decision:
    """The mean of each weight without its `cut` lowest and `cut` highest values."""
    updates = inspection.updates
    ordered = np.sort(np.stack([update.weights for update in updates], axis=1), axis=1)
    middle = ordered[:, cut : len(updates) - cut].mean(axis=1, dtype=np.float64)
    verdicts = [Verdict(update.site, True, 1 / len(updates)) for update in updates]
    return Decision(verdicts, aggregate=middle.astype(np.float32))


class MultiKrum(NoWarmUp):
    """Multi-Krum (Blanchard et al., 2017): keep the updates that lie closest to their neighbours."""

    def inspect(self, inspection: Inspection) -> Decision:
        count = len(inspection.updates)
        poisoned = int(POISONED_SHARE * count)
        neighbours = max(count - poisoned - 2, 1)
        ordered = np.sort(squared_distances(inspection.changes().astype(np.float64)), axis=1)
        sums = ordered[:, 1 : neighbours + 1].sum(axis=1)
        kept = np.isin(np.arange(count), np.argsort(sums, kind="stable")[: count - poisoned])
        why = "it is among the updates farthest from their neighbours"
        return Decision(average(inspection.updates, kept, {"krum": sums}, why))


class FLTrust(NoWarmUp):
    """FLTrust (Cao et al., 2021): trust an update as far as it points the way of the server's own."""

    needs_reference = True

    def inspect(self, inspection: Inspection) -> Decision:
        from fedra.learning.training import train  # loads torch, which the other rules do without

        plan, start = inspection.plan, inspection.weights
        rows, targets = mapped(plan, inspection.reference)
        seed = seed_for(inspection.seed, "fltrust", inspection.round)
        own = (train(plan, start, rows.values, targets, seed, rows.listings) - start).astype(np.float64)
        changes = inspection.changes()
        sizes = lengths(changes) + _TINY
        own_size = np.linalg.norm(own) + _TINY
        cosines = np.array([change @ own for change in changes]) / sizes / own_size
        trust = cosines.clip(min=0)
        weights = trust / (trust.sum() + _TINY) * own_size / sizes
        why = "it points away from the update that the reference set gives"
        return Decision(weighted(inspection.updates, weights, trust > 0, {"cosine": cosines}, why))
