"""Training a network with torch."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fedra.features.labels import BENIGN_TARGET
from fedra.features.samples import Values
from fedra.learning.lessons import Lesson, Targets
from fedra.learning.network import Vector
from fedra.learning.plan import Plan

_BLOCK_ROWS = 4096
_MOMENTUM = 0.8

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


class _Momentum:
    """SGD on clipped gradients. Unlike Adam, it takes no large step for a token that one file alone has."""

    def __init__(self, tensors: list[Tensor], learning_rate: float) -> None:
        self._tensors = [tensor.requires_grad_() for tensor in tensors]
        self._learning_rate = learning_rate
        self._speeds = [torch.zeros_like(tensor) for tensor in tensors]

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._tensors)
        norm = math.hypot(*(float(torch.linalg.vector_norm(gradient)) for gradient in gradients))
        with torch.no_grad():
            for tensor, speed, gradient in zip(self._tensors, self._speeds, gradients, strict=True):
                speed.mul_(_MOMENTUM).add_(gradient, alpha=1 / max(norm, 1))
                tensor.sub_(speed, alpha=self._learning_rate)


def loss(plan: Plan, outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of a batch. Under the split head, ransomware of unknown family teaches detection."""
    if plan.head == "softmax":
        return functional.cross_entropy(outputs, targets, ignore_index=-1, reduction="sum") / len(targets)
    detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], (targets != BENIGN_TARGET).float())
    families = (targets - 1).clamp(min=-1)
    naming = functional.cross_entropy(outputs[:, 1:], families, ignore_index=-1, reduction="sum")
    return detection + naming / len(targets)


def train(plan: Plan, weights: Vector, values: Values, targets: Targets, seed: int) -> Vector:
    """One round of a site's training, from raw fields. Only a bounded number of rows is encoded at a time."""
    trained = weights.copy()
    if plan.training.epochs and len(targets):
        tensors = [torch.from_numpy(tensor) for tensor in plan.network.split(trained)]
        method = _plain if plan.training.method == "plain" else _balanced
        method(plan, tensors, values, targets, np.random.default_rng(seed))
    return trained


def _plain(plan: Plan, tensors: list[Tensor], values: Values, targets: Targets, random: Generator) -> None:
    optimiser, size = Adam(tensors, plan.training.learning_rate), plan.training.batch_size
    for _ in range(plan.training.epochs):
        order, block = random.permutation(len(targets)), size * math.ceil(_BLOCK_ROWS / size)
        for rows in np.split(order, range(block, len(order), block)):
            inputs, labels = (
                torch.from_numpy(plan.encoder.encode(values[rows])),
                torch.from_numpy(targets[rows]),
            )
            for batch, wanted in zip(inputs.split(size), labels.split(size), strict=True):
                optimiser.step(loss(plan, plan.network.forward(tensors, batch), wanted))


def _balanced(plan: Plan, tensors: list[Tensor], values: Values, targets: Targets, random: Generator) -> None:
    steps, size = plan.training.schedule(len(targets))
    lesson = Lesson.of(plan, values, targets, steps * size, random)
    optimiser, priors = _Momentum(tensors, plan.training.learning_rate), torch.from_numpy(lesson.priors)
    parts = (torch.from_numpy(part).split(size) for part in (lesson.inputs, lesson.scores, lesson.families))
    for inputs, scores, families in zip(*parts, strict=True):
        outputs = plan.network.forward(tensors, inputs)
        detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], scores)
        # The priors explain why a family is absent here, so the site need not unlearn what others taught.
        optimiser.step(detection + functional.cross_entropy(outputs[:, 1:] + priors, families))
