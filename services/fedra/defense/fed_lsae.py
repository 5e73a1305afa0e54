"""Fed-LSAE as published (Luong et al., 2023): cluster the updates by their likeness in a latent space."""

from collections.abc import Iterable

import numpy as np

from fedra.defense import autoencoder
from fedra.defense.fedavg import Scores, average
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection
from fedra.defense.similarity import Matrix, cka, larger_cluster
from fedra.features.samples import Samples
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, seed_for
from fedra.learning.training import train

ORGANISATIONS = 3
"""The paper's "few internal organisations", which share the reference set evenly."""


class FedLsae:
    needs_reference = True

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        """One round among the internal organisations, whose models then teach the autoencoder."""
        rows, targets = mapped(plan, reference)
        order = np.argsort(targets, kind="stable")
        parts = [order[first::ORGANISATIONS] for first in range(min(ORGANISATIONS, len(order)))]
        models = [
            train(plan, weights, rows.values[part], targets[part], seed_for(seed, "warm-up", number))
            for number, part in enumerate(parts)
        ] or [weights]
        layers = np.concatenate([penultimate(plan, model) for model in models])
        encoder = autoencoder.train_encoder(layers, seed_for(seed, "autoencoder"))
        return Checkpoint(np.mean(models, axis=0), {"encoder": encoder})

    def inspect(self, inspection: Inspection) -> Decision:
        updates = inspection.updates
        scores = latent_likeness(inspection, (update.weights for update in updates))
        why = "its latent representation falls in the smaller cluster"
        return Decision(average(updates, larger_cluster(scores), {"cka": scores}, why), inspection.state)


def penultimate(plan: Plan, weights: Vector) -> Matrix:
    """The matrix of the layer before the output layer, with one row per neuron."""
    matrix = plan.network.split(weights)[-4]
    return matrix.reshape(len(matrix), -1).astype(np.float64)


def latent_likeness(inspection: Inspection, models: Iterable[Vector]) -> Scores:
    """Each model's RBF-CKA with the global model, in the autoencoder's latent space."""
    layers = [penultimate(inspection.plan, weights) for weights in (inspection.weights, *models)]
    anchor, *others = autoencoder.encode(inspection.state["encoder"], layers)
    return cka(anchor, others)
