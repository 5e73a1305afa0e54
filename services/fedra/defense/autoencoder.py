"""Fed-LSAE's autoencoder. Its samples are the rows of a layer's matrix: one per neuron."""

import numpy as np
import torch
from torch.nn import functional

from fedra.defense.similarity import Matrix
from fedra.learning.network import Network, Vector
from fedra.learning.training import Adam

HIDDEN = (32, 16)
LATENT = 8
EPOCHS = 100
LEARNING_RATE = 0.01


def train_encoder(rows: Matrix, seed: int) -> Vector:
    """Learn to reconstruct the rows under mean squared error, and return the encoding half."""
    encoder = _encoder(rows)
    decoder = Network(inputs=LATENT, hidden=HIDDEN[::-1], outputs=rows.shape[1])
    weights = encoder.initial(seed)
    down = [torch.from_numpy(tensor) for tensor in encoder.split(weights)]
    up = [torch.from_numpy(tensor) for tensor in decoder.split(decoder.initial(seed + 1))]
    spread = rows.std() or 1.0
    wanted = torch.from_numpy((rows / spread).astype(np.float32))
    optimiser = Adam(down + up, LEARNING_RATE)
    for _ in range(EPOCHS):
        optimiser.step(functional.mse_loss(decoder.forward(up, encoder.forward(down, wanted)), wanted))
    encoder.split(weights)[0] /= spread  # so that it takes rows as they are
    return weights


def encode(weights: Vector, layers: list[Matrix]) -> list[Matrix]:
    encoder = _encoder(layers[0])
    tensors = encoder.split(weights.astype(np.float64))
    return [encoder.forward(tensors, rows) for rows in layers]


def _encoder(rows: Matrix) -> Network:
    return Network(inputs=rows.shape[1], hidden=HIDDEN, outputs=LATENT)
