"""Plain FedAvg, which accepts everyone."""

from fedra.defense.rule import Inspection
from fedra.features.samples import Samples
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, Verdict, shares


class FedAvg:
    needs_reference = False

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        return Checkpoint(weights)

    def inspect(self, inspection: Inspection) -> Decision:
        weighted = zip(inspection.updates, shares(inspection.updates).tolist(), strict=True)
        return Decision([Verdict(update.site, True, share) for update, share in weighted])
