"""Training a network with torch."""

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
from fedra.data.samples import Values
from fedra.learning.encoders import SPOOFABLE_FLAGS, Inputs, PeHeaderEncoder
from fedra.learning.local import Assignment, Contribution, LocalData
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report

Targets = NDArray[np.int64]

CLASS_BALANCE = 0.5
"""A class is drawn in proportion to this power of its size, so rare families are seen more often."""
LABEL_SMOOTHING = 0.02
"""Nothing is taught as certain. That keeps margins on one scale, whatever the data."""
DROPOUT = 0.2
"""The share of inputs that are hidden, in tables other than PE headers."""
DISGUISED = 0.25
"""The share of ransomware that is shown with the marks of a DLL and with a checksum."""
BACKGROUND = 0.04
"""The share of made-up headers. They teach that what resembles nothing is not ransomware for that alone."""
BACKGROUND_SCORE = 0.05
STRAY_TOKENS = 0.06
"""The share of buckets set at random in a made-up header, so that a touched one proves nothing."""


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    inputs: Inputs
    scores: Inputs
    """The probability of ransomware to be learnt for each row."""
    families: Inputs
    """The probability of each family to be learnt for each row. All are zero where there is none to learn."""
    priors: Inputs
    """The logarithm of how often each family is drawn at this site."""

    @classmethod
    def of(cls, plan: Plan, values: Values, targets: Targets, rows: int, random: np.random.Generator) -> Self:
        counts = np.bincount(targets + 1, minlength=len(plan.classes.names) + 1)  # unknown comes first
        distinct, places = np.unique(_draw(counts[targets + 1], rows, random), return_inverse=True)
        inputs, drawn = plan.encoder.encode(values[distinct])[places], targets[distinct][places]
        ransomware = drawn != BENIGN_TARGET
        lesson = cls(
            inputs,
            np.where(ransomware, 1 - LABEL_SMOOTHING, LABEL_SMOOTHING).astype(np.float32),
            (drawn[:, None] == np.arange(1, len(plan.classes.names))).astype(np.float32),
            CLASS_BALANCE * np.log(counts[2:] + 0.01, dtype=np.float32),
        )
        if isinstance(plan.encoder, PeHeaderEncoder):
            centre = np.array(plan.encoder.centre or [0] * plan.encoder.width, dtype=np.float32)
            lesson._disguise(ransomware, centre, random)
            lesson._add_background(centre, random)
        else:
            lesson._drop_inputs(random)
        return lesson

    def _drop_inputs(self, random: np.random.Generator) -> None:
        kept = random.integers(256, size=self.inputs.shape, dtype=np.uint8) >= 256 * DROPOUT
        np.multiply(self.inputs, kept * np.float32(1 / (1 - DROPOUT)), out=self.inputs)

    def _disguise(self, ransomware: NDArray[np.bool_], centre: Inputs, random: np.random.Generator) -> None:
        traits = self.inputs[:, -SPOOFABLE_FLAGS:]
        cleared = (random.random((len(traits), 1)) < DISGUISED) | (
            random.random(traits.shape) < DISGUISED / 2
        )
        np.copyto(traits, -centre[-SPOOFABLE_FLAGS:], where=cleared & ransomware[:, None])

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


class _ClippedSgd:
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
    lesson = TrainingBatch.of(plan, values, targets, steps * size, random)
    optimiser, priors = _ClippedSgd(tensors, plan.training.learning_rate), torch.from_numpy(lesson.priors)
    parts = (torch.from_numpy(part).split(size) for part in (lesson.inputs, lesson.scores, lesson.families))
    for inputs, scores, families in zip(*parts, strict=True):
        outputs = plan.network.forward(tensors, inputs)
        detection = functional.binary_cross_entropy_with_logits(outputs[:, 0], scores)
        # The priors explain why a family is absent here, so the site need not unlearn what others taught.
        optimiser.step(detection + functional.cross_entropy(outputs[:, 1:] + priors, families))


def train_locally(assignment: Assignment, data: LocalData) -> Contribution:
    """What an honest site does: score the current model on its held-out samples, then train it."""
    model, rows = assignment.model, data.training
    report = Report.of(model, data.held_out)
    if not assignment.trains:
        return Contribution(report, len(rows), None)
    targets = model.plan.classes.targets(rows.labels)
    weights = train(model.plan, model.weights, rows.values, targets, assignment.seed)
    return Contribution(report, len(rows), weights)
