"""Local training with torch: the rows that a round draws, the optimisers, and the loop."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fedra.data.labels import BENIGN_TARGET
from fedra.data.listings import NO_LISTINGS, Listings
from fedra.data.samples import Values
from fedra.learning.encoders import SPOOFABLE_FLAGS, Inputs, PeHeaderEncoder
from fedra.learning.local import Assignment, Contribution, LocalData
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report

Targets = NDArray[np.int64]

CLASS_BALANCE = 0.5
"""Class-balanced sampling: a class is drawn in proportion to this power of its size."""
LABEL_SMOOTHING = 0.02
"""Label smoothing. It keeps logits on one scale across data sets."""
DROPOUT = 0.2
"""Input dropout: the share of inputs that are hidden, in tables other than PE headers."""
DISGUISED = 0.25
"""Augmentation: the share of ransomware that is shown with the marks of a DLL and with a checksum."""
BACKGROUND = 0.04
"""Outlier exposure: the share of rows that are random headers, labelled benign.

Without them, software that resembles nothing in the data would be called ransomware.
"""
BACKGROUND_SCORE = 0.05
STRAY_TOKENS = 0.06
"""The share of buckets set at random in a made-up header, so that a touched one proves nothing."""

_BLOCK_ROWS = 4096
_MOMENTUM = 0.8


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    """All rows that a site trains on in one round of the default recipe, encoded and augmented."""

    inputs: Inputs
    scores: Inputs
    """The probability of ransomware to be learnt for each row."""
    families: Inputs
    """The probability of each family to be learnt for each row. All are zero where there is none to learn."""
    priors: Inputs
    """The logarithm of how often each family is drawn at this site, for logit adjustment."""

    @classmethod
    def of(cls, plan: Plan, values: Values, targets: Targets, rows: int, random: np.random.Generator) -> Self:
        counts = np.bincount(targets + 1, minlength=len(plan.classes.names) + 1)  # unknown comes first
        distinct, places = np.unique(_draw(counts[targets + 1], rows, random), return_inverse=True)
        inputs = plan.encoder.encode(values[distinct])[places]
        drawn = targets[distinct][places]
        ransomware = drawn != BENIGN_TARGET
        batch = cls(
            inputs,
            np.where(ransomware, 1 - LABEL_SMOOTHING, LABEL_SMOOTHING).astype(np.float32),
            (drawn[:, None] == np.arange(1, len(plan.classes.names))).astype(np.float32),
            CLASS_BALANCE * np.log(counts[2:] + 0.01, dtype=np.float32),
        )
        if isinstance(plan.encoder, PeHeaderEncoder):
            centre = np.array(plan.encoder.centre or [0] * plan.encoder.width, dtype=np.float32)
            batch._disguise(ransomware, centre, random)
            batch._add_background(centre, random)
        else:
            batch._drop_inputs(random)
        return batch

    def _drop_inputs(self, random: np.random.Generator) -> None:
        kept = random.integers(256, size=self.inputs.shape, dtype=np.uint8) >= 256 * DROPOUT
        np.multiply(self.inputs, kept * np.float32(1 / (1 - DROPOUT)), out=self.inputs)

    def _disguise(self, ransomware: NDArray[np.bool_], centre: Inputs, random: np.random.Generator) -> None:
        flags = self.inputs[:, -SPOOFABLE_FLAGS:]
        all_at_once = random.random((len(flags), 1)) < DISGUISED
        one_by_one = random.random(flags.shape) < DISGUISED / 2
        cleared = all_at_once | one_by_one
        np.copyto(flags, -centre[-SPOOFABLE_FLAGS:], where=cleared & ransomware[:, None])

    def _add_background(self, centre: Inputs, random: np.random.Generator) -> None:
        """Replace some rows by ones whose inputs are drawn one by one, each as common as it is on average."""
        rows = np.flatnonzero(random.random(len(self.inputs)) < BACKGROUND)
        usual, stray = random.random((2, len(rows), len(centre)), dtype=np.float32)
        tokens = (usual < np.abs(centre)) * np.sign(centre) + (stray < STRAY_TOKENS / 2)
        self.inputs[rows] = tokens - (stray > 1 - STRAY_TOKENS / 2) - centre
        self.scores[rows] = BACKGROUND_SCORE
        self.families[rows] = np.exp(self.priors) / np.exp(self.priors).sum()  # no family stands out


def _draw(class_sizes: NDArray[np.int64], rows: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Systematic sampling: each sample comes up as often as its weight says, give or take one."""
    bounds = np.cumsum(class_sizes ** (CLASS_BALANCE - 1.0))
    places = (np.arange(rows) + random.random()) / rows * bounds[-1]
    return random.permutation(np.searchsorted(bounds[:-1], places, side="right"))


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
        method(plan, tensors, values, targets, np.random.default_rng(seed))
    return trained


def _plain(plan: Plan, tensors: list[Tensor], values: Values, targets: Targets, random: Generator) -> None:
    """Adam over whole epochs, as in both papers."""
    optimiser = Adam(tensors, plan.training.learning_rate)
    size = plan.training.batch_size
    block = size * math.ceil(_BLOCK_ROWS / size)
    for _ in range(plan.training.epochs):
        order = random.permutation(len(targets))
        for rows in np.split(order, range(block, len(order), block)):
            inputs = torch.from_numpy(plan.encoder.encode(values[rows]))
            labels = torch.from_numpy(targets[rows])
            for batch, wanted in zip(inputs.split(size), labels.split(size), strict=True):
                optimiser.step(loss(plan, plan.network.forward(tensors, batch), wanted))


def _balanced(plan: Plan, tensors: list[Tensor], values: Values, targets: Targets, random: Generator) -> None:
    """Clipped SGD over one class-balanced draw."""
    steps, size = plan.training.schedule(len(targets))
    batch = TrainingBatch.of(plan, values, targets, steps * size, random)
    optimiser = _ClippedSgd(tensors, plan.training.learning_rate)
    priors = torch.from_numpy(batch.priors)
    parts = (torch.from_numpy(part).split(size) for part in (batch.inputs, batch.scores, batch.families))
    for inputs, scores, families in zip(*parts, strict=True):
        outputs = plan.network.forward(tensors, inputs)
        detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], scores)
        # Logit adjustment: a site need not unlearn the families that it lacks.
        naming = functional.cross_entropy(outputs[:, 1:] + priors, families)
        optimiser.step(detection + naming)


def train_locally(assignment: Assignment, data: LocalData) -> Contribution:
    """What an honest site does: score the current model on its held-out samples, then train it."""
    model, rows = assignment.model, data.training
    report = Report.of(model, data.held_out)
    if not assignment.trains:
        return Contribution(report, len(rows), None)
    targets = model.plan.classes.targets(rows.labels)
    weights = train(model.plan, model.weights, rows.values, targets, assignment.seed)
    return Contribution(report, len(rows), weights)
