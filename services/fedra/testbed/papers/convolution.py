"""The Fed-LSAE paper's detectors: one-dimensional convolutions over a record's features."""

import math
from itertools import pairwise
from typing import Self

import torch
from torch.nn import functional

from fedra.learning.network import Array, Network


class Convolutional(Network):
    """Convolutions, each followed by ReLU and pooling by two, in front of a perceptron."""

    channels: tuple[int, ...]
    kernel: int

    @classmethod
    def cnn(cls, inputs: int) -> Self:
        return cls(inputs=inputs, channels=(8, 16), kernel=3, hidden=(64,), outputs=2)

    @classmethod
    def lenet(cls, inputs: int) -> Self:
        return cls(inputs=inputs, channels=(6, 16), kernel=5, hidden=(120, 84), outputs=2)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (before, after) in enumerate(pairwise((1, *self.channels))):
            shapes |= {f"conv{layer}.weight": (after, before, self.kernel), f"conv{layer}.bias": (after,)}
        flat = self.channels[-1] * math.ceil(self.inputs / 2 ** len(self.channels))
        return shapes | Network(inputs=flat, hidden=self.hidden, outputs=self.outputs).shapes

    def forward(self, tensors: list[Array], inputs: Array) -> Array:
        parts, count = [torch.as_tensor(tensor) for tensor in tensors], 2 * len(self.channels)
        signal = torch.as_tensor(inputs)[:, None, :]
        for kernels, bias in zip(parts[:count:2], parts[1:count:2], strict=True):
            signal = functional.conv1d(signal, kernels, bias, padding=self.kernel // 2)
            signal = functional.max_pool1d(signal, 2, ceil_mode=True).relu()
        scores = super().forward(parts[count:], signal.flatten(1))
        outputs: Array = scores if isinstance(inputs, torch.Tensor) else scores.numpy()  # type: ignore[assignment]
        return outputs
