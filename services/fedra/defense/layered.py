"""The default defence."""

import numpy as np

from fedra.defense.fed_lsae import FedLsae
from fedra.defense.fedavg import average
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection
from fedra.defense.similarity import lengths
from fedra.learning.model import Model
from fedra.learning.rounds import Decision


class Layered(FedLsae):
    def inspect(self, inspection: Inspection) -> Decision:
        plan, updates = inspection.plan, inspection.updates
        rows, targets = mapped(plan, inspection.reference)
        sizes = lengths(inspection.changes())
        kept = sizes <= 5 * np.quantile(sizes, 0.5, method="lower")
        ranking = np.ones(len(updates))
        for index in np.flatnonzero(kept).tolist() if 0 < (targets == 0).sum() < len(targets) else ():
            margins = Model(plan, updates[index].weights).predict(rows.values).margins
            ranking[index] = (margins[targets != 0, None] > margins[targets == 0]).mean()
        kept &= ranking >= np.quantile(ranking[kept], 0.5, method="higher") - 0.08
        why = "it is far too large, or ranks ransomware below clean samples"
        return Decision(average(updates, kept, {"norm": sizes, "ranking": ranking}, why), inspection.state)
