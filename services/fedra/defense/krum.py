"""Multi-Krum (Blanchard et al., 2017): keep the updates that lie closest to their neighbours."""

import numpy as np

from fedra.defense.fedavg import average
from fedra.defense.rule import POISONED_SHARE, Inspection, NoWarmUp
from fedra.defense.similarity import squared_distances
from fedra.learning.rounds import Decision


class MultiKrum(NoWarmUp):
    def inspect(self, inspection: Inspection) -> Decision:
        count = len(inspection.updates)
        poisoned = int(POISONED_SHARE * count)
        neighbours = max(count - poisoned - 2, 1)
        ordered = np.sort(squared_distances(inspection.changes().astype(np.float64)), axis=1)
        sums = ordered[:, 1 : neighbours + 1].sum(axis=1)
        kept = np.isin(np.arange(count), np.argsort(sums, kind="stable")[: count - poisoned])
        why = "it is among the updates farthest from their neighbours"
        return Decision(average(inspection.updates, kept, {"krum": sums}, why))
