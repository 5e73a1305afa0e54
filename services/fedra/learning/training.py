"""Local training with torch: the optimisers, the losses and the loop."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fedra.data.labels import BENIGN_TARGET
from fedra.data.listings import NO_LISTINGS, Listings
from fedra.data.samples import Values
from fedra.learning import disguises
from fedra.learning.batches import CLASS_BALANCE, Draw, Targets
from fedra.learning.local import Assignment, Contribution, LocalData
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.record_encoder import RecordEncoder
from fedra.learning.reports import Report

LABEL_SMOOTHING = 0.02
"""Label smoothing. It keeps logits on one scale across data sets."""
DROPOUT = 0.2
"""Input dropout: the share of inputs that are hidden, where there are no disguises to train against."""
NAMING_SMOOTHING = 0.03
"""Label smoothing for the families of PE files, so that a confidence of 90% takes a close likeness."""
OUTLIER_EXPOSURE = 0.3
"""The weight with which benign PE rows teach that no family stands out, so that a false alarm gets none."""

_BLOCK_ROWS = 4096
_BLOCK_STEPS = 4
_MOMENTUM = 0.8


# The networks are small, so threads cost more than they gain; one thread also makes results repeatable.
torch.set_num_threads(1)


class Adam:
    """Fused Adam on the given tensors.

    Building any optimiser of `torch.optim` imports torch's compiler, which costs each process 2 s and 75 MB.
    """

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


class _ClippedSgd:
    """SGD with momentum and gradient norm clipping.

    Unlike Adam, it takes no large step for a token that one file alone has.
    """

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


def train(
    plan: Plan, weights: Vector, values: Values, targets: Targets, seed: int, listings: Listings = NO_LISTINGS
) -> Vector:
    """One round of a site's training, from raw fields. Only a bounded number of rows is encoded at a time."""
    trained = weights.copy()
    if plan.training.epochs and len(targets):
        tensors = [torch.from_numpy(tensor) for tensor in plan.network.split(trained)]
        method = _plain if plan.training.method == "plain" else _balanced
        method(plan, tensors, Draw(values, listings, targets), np.random.default_rng(seed))
    return trained


def _plain(plan: Plan, tensors: list[Tensor], own: Draw, random: Generator) -> None:
    """Adam over whole epochs, as in both papers."""
    optimiser = Adam(tensors, plan.training.learning_rate)
    size = plan.training.batch_size
    block = size * math.ceil(_BLOCK_ROWS / size)
    for _ in range(plan.training.epochs):
        order = random.permutation(len(own.targets))
        for rows in np.split(order, range(block, len(order), block)):
            inputs = torch.from_numpy(plan.encoder.encode(own.values[rows], own.listings))
            labels = torch.from_numpy(own.targets[rows])
            for batch, wanted in zip(inputs.split(size), labels.split(size), strict=True):
                optimiser.step(loss(plan, plan.network.forward(tensors, batch), wanted))


def _balanced(plan: Plan, tensors: list[Tensor], own: Draw, random: Generator) -> None:
    """Clipped SGD over one class-balanced draw."""
    steps, size = plan.training.schedule(len(own.targets))
    drawn = Draw.of(plan, own, steps * size, random)
    scores = np.where(drawn.ransomware, 1 - LABEL_SMOOTHING, LABEL_SMOOTHING)
    families = (drawn.targets[:, None] == np.arange(1, len(plan.classes.names))).astype(float)
    counts = np.bincount(own.targets[own.targets > 0] - 1, minlength=families.shape[1])
    # Logit adjustment: a site need not unlearn the families that it lacks.
    priors = CLASS_BALANCE * np.log(counts + 0.01) * (drawn.targets > 0)[:, None]
    if plan.judges_files:
        families += NAMING_SMOOTHING * (families.mean(axis=1, keepdims=True) - families)
        families[~drawn.ransomware] = OUTLIER_EXPOSURE / families.shape[1]
    wanted = (torch.from_numpy(part).float().split(size) for part in (scores, families, priors))
    optimiser = _ClippedSgd(tensors, plan.training.learning_rate)
    for inputs, score, family, prior in zip(
        _inputs(plan, tensors, drawn, size, random), *wanted, strict=True
    ):
        outputs = plan.network.forward(tensors, inputs)
        detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], score)
        optimiser.step(detection + functional.cross_entropy(outputs[:, 1:] + prior, family))


def _inputs(plan: Plan, tensors: list[Tensor], drawn: Draw, size: int, random: Generator) -> Iterator[Tensor]:
    """Each step's inputs, augmented. A disguise is aimed at the weights as the step before left them."""
    encoder = plan.encoder
    if not isinstance(encoder, RecordEncoder):
        inputs = encoder.encode(drawn.values)
        kept = random.integers(256, size=inputs.shape, dtype=np.uint8) >= 256 * DROPOUT
        yield from torch.from_numpy(inputs * (kept * np.float32(1 / (1 - DROPOUT)))).split(size)
        return
    offset, layout = torch.from_numpy(encoder.offset), encoder.layout
    for start in range(0, len(drawn.targets), _BLOCK_STEPS * size):
        block = drawn.take(np.arange(len(drawn.targets))[start : start + _BLOCK_STEPS * size])
        inputs = encoder.uncentred(block.values, block.listings)
        disguises.disguise_at_random(inputs, block.ransomware, layout, random)
        attacked = block.ransomware & (random.random(len(inputs)) < disguises.ATTACKED)
        for batch, rows in zip(
            *(torch.from_numpy(part).split(size) for part in (inputs, attacked)), strict=True
        ):
            if rows.any():
                batch[rows] = disguises.disguise_worst(
                    batch[rows], offset, plan.network, tensors, layout, random
                )
            yield batch.sub_(offset)


def train_locally(assignment: Assignment, data: LocalData) -> Contribution:
    """What an honest site does: score the current model on its held-out samples, then train it."""
    model, rows = assignment.model, data.training
    report = Report.of(model, data.held_out)
    if not assignment.trains:
        return Contribution(report, len(rows), None)
    targets = model.plan.classes.targets(rows.labels)
    weights = train(model.plan, model.weights, rows.values, targets, assignment.seed, rows.listings)
    return Contribution(report, len(rows), weights)
