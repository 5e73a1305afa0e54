"""FedCC (Jeong et al., 2022), as the Fed-LSAE paper describes it: CKA on the penultimate layer itself."""

from fedra.defense.fed_lsae import penultimate
from fedra.defense.fedavg import average
from fedra.defense.rule import Inspection, NoWarmUp
from fedra.defense.similarity import cka, larger_cluster
from fedra.learning.rounds import Decision


class FedCC(NoWarmUp):
    def inspect(self, inspection: Inspection) -> Decision:
        plan, updates = inspection.plan, inspection.updates
        layers = (penultimate(plan, update.weights) for update in updates)
        scores = cka(penultimate(plan, inspection.weights), layers)
        why = "its penultimate layer falls in the smaller cluster"
        return Decision(average(updates, larger_cluster(scores), {"cka": scores}, why))
