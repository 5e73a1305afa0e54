"""Training a network with torch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fedra.features.labels import BENIGN_TARGET
from fedra.features.samples import Values
from fedra.learning.encoders import Inputs
from fedra.learning.network import Vector
from fedra.learning.plan import Plan

Targets = NDArray[np.int64]

# The networks are small, so threads cost more than they gain; one thread also makes results repeatable.
torch.set_num_threads(1)


class Adam:
    """Fused Adam on the given tensors. `torch.optim.Adam` would import the compiler: seconds and 75 MB."""

    def __init__(self, tensors: list[Tensor], learning_rate: float) -> None:
        self._tensors = [tensor.requires_grad_() for tensor in tensors]
        self._learning_rate = learning_rate
        self._means = [torch.zeros_like(tensor) for tensor in tensors]
        self._squares = [torch.zeros_like(tensor) for tensor in tensors]
        self._steps = [torch.zeros(()) for _ in tensors]

    def step(self, loss: Tensor) -> None:
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._tensors)]
        with torch.no_grad():
            adam(
                self._tensors, gradients, self._means, self._squares, [], self._steps, fused=True,
                lr=self._learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0,
                amsgrad=False, maximize=False,
            )  # fmt: skip


def loss(plan: Plan, outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of a batch. Ransomware of unknown family teaches detection only."""
    if plan.head == "softmax":
        return functional.cross_entropy(outputs, targets, ignore_index=-1, reduction="sum") / len(targets)
    detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], (targets != BENIGN_TARGET).float())
    families = (targets - 1).clamp(min=-1)
    naming = functional.cross_entropy(outputs[:, 1:], families, ignore_index=-1, reduction="sum")
    return detection + naming / len(targets)


def train(plan: Plan, weights: Vector, values: Values, targets: Targets, seed: int) -> Vector:
    """One round of a site's training, from raw fields."""
    return fit(plan, weights, plan.encoder.encode(values), targets, seed)


def fit(plan: Plan, weights: Vector, inputs: Inputs, targets: Targets, seed: int) -> Vector:
    """One round of training on rows that are already encoded."""
    trained = weights.copy()
    tensors = [torch.from_numpy(tensor) for tensor in plan.network.split(trained)]
    optimiser = Adam(tensors, plan.training.learning_rate)
    random, size = np.random.default_rng(seed), plan.training.batch_size
    for _ in range(plan.training.epochs):
        order = random.permutation(len(targets))
        rows, labels = torch.from_numpy(inputs[order]), torch.from_numpy(targets[order])
        for batch, wanted in zip(rows.split(size), labels.split(size), strict=True):
            optimiser.step(loss(plan, plan.network.forward(tensors, batch), wanted))
    return trained
