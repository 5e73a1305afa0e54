"""FLTrust (Cao et al., 2021): trust an update as far as it points the way of the server's own."""

import numpy as np

from fedra.defense.fedavg import weighted
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection, NoWarmUp
from fedra.defense.similarity import lengths
from fedra.learning.rounds import Decision, seed_for
from fedra.learning.training import train

_TINY = 1e-30


class FLTrust(NoWarmUp):
    needs_reference = True

    def inspect(self, inspection: Inspection) -> Decision:
        plan, start = inspection.plan, inspection.weights
        rows, targets = mapped(plan, inspection.reference)
        seed = seed_for(inspection.seed, "fltrust", inspection.round)
        own = (train(plan, start, rows.values, targets, seed) - start).astype(np.float64)
        changes = inspection.changes()
        sizes, own_size = lengths(changes) + _TINY, np.linalg.norm(own) + _TINY
        cosines = np.array([change @ own for change in changes]) / sizes / own_size
        trust = cosines.clip(min=0)
        weights = trust / (trust.sum() + _TINY) * own_size / sizes
        why = "it points away from the update that the reference set gives"
        return Decision(weighted(inspection.updates, weights, trust > 0, {"cosine": cosines}, why))
