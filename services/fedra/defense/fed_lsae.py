"""Fed-LSAE as published (Luong et al., 2023), with its autoencoder and its rival FedCC."""

from collections.abc import Iterable

import numpy as np
import torch
from torch.nn import functional

from fedra.data.samples import Samples
from fedra.defense.fedavg import Scores, average
from fedra.defense.reference import mapped
from fedra.defense.rule import Inspection, NoWarmUp
from fedra.defense.similarity import Matrix, cka, larger_cluster
from fedra.learning.network import Network, Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, seed_for
from fedra.learning.training import Adam, train

ORGANISATIONS = 3
"""The paper's "few internal organisations", which share the reference set evenly."""

AUTOENCODER_HIDDEN = (32, 16)
LATENT_WIDTH = 8
AUTOENCODER_EPOCHS = 100
AUTOENCODER_LEARNING_RATE = 0.01


class FedLsae:
    """Cluster the updates by their latent CKA with the global model, and keep the larger cluster."""

    needs_reference = True

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        """One round among the internal organisations, whose models then teach the autoencoder."""
        rows, targets = mapped(plan, reference)
        order = np.argsort(targets, kind="stable")
        parts = [order[first::ORGANISATIONS] for first in range(min(ORGANISATIONS, len(order)))]
        models = [
            train(
                plan,
                weights,
                rows.values[part],
                targets[part],
                seed_for(seed, "warm-up", number),
                rows.listings,
            )
            for number, part in enumerate(parts)
        ] or [weights]
        layers = np.concatenate([penultimate(plan, model) for model in models])
        encoder = train_encoder(layers, seed_for(seed, "autoencoder"))
        return Checkpoint(np.mean(models, axis=0), {"encoder": encoder})

    def inspect(self, inspection: Inspection) -> Decision:
        updates = inspection.updates
        scores = latent_similarity(inspection, (update.weights for update in updates))
        why = "its latent representation falls in the smaller cluster"
        return Decision(average(updates, larger_cluster(scores), {"cka": scores}, why), inspection.state)


def penultimate(plan: Plan, weights: Vector) -> Matrix:
    """The matrix of the layer before the output layer, with one row per neuron."""
    matrix = plan.network.split(weights)[-4]
    return matrix.reshape(len(matrix), -1).astype(np.float64)


def latent_similarity(inspection: Inspection, models: Iterable[Vector]) -> Scores:
    """Each model's RBF-CKA with the global model, in the autoencoder's latent space."""
    layers = [penultimate(inspection.plan, weights) for weights in (inspection.weights, *models)]
    anchor, *others = to_latent(inspection.state["encoder"], layers)
    return cka(anchor, others)


class FedCC(NoWarmUp):
    """FedCC (Jeong et al., 2022), as the Fed-LSAE paper describes it: CKA on the penultimate layer itself."""

    def inspect(self, inspection: Inspection) -> Decision:
        plan, updates = inspection.plan, inspection.updates
        layers = (penultimate(plan, update.weights) for update in updates)
        scores = cka(penultimate(plan, inspection.weights), layers)
        why = "its penultimate layer falls in the smaller cluster"
        return Decision(average(updates, larger_cluster(scores), {"cka": scores}, why))


def train_encoder(rows: Matrix, seed: int) -> Vector:
    """Train the autoencoder on a layer's rows, one per neuron, and return its encoding half."""
    encoder = _encoder(rows)
    decoder = Network(inputs=LATENT_WIDTH, hidden=AUTOENCODER_HIDDEN[::-1], outputs=rows.shape[1])
    weights = encoder.initial(seed)
    down = [torch.from_numpy(tensor) for tensor in encoder.split(weights)]
    up = [torch.from_numpy(tensor) for tensor in decoder.split(decoder.initial(seed + 1))]
    spread = rows.std() or 1.0
    wanted = torch.from_numpy((rows / spread).astype(np.float32))
    optimiser = Adam(down + up, AUTOENCODER_LEARNING_RATE)
    for _ in range(AUTOENCODER_EPOCHS):
        optimiser.step(functional.mse_loss(decoder.forward(up, encoder.forward(down, wanted)), wanted))
    encoder.split(weights)[0] /= spread  # so that it takes rows as they are
    return weights


def to_latent(weights: Vector, layers: list[Matrix]) -> list[Matrix]:
    encoder = _encoder(layers[0])
    tensors = encoder.split(weights.astype(np.float64))
    return [encoder.forward(tensors, rows) for rows in layers]


def _encoder(rows: Matrix) -> Network:
    return Network(inputs=rows.shape[1], hidden=AUTOENCODER_HIDDEN, outputs=LATENT_WIDTH)
