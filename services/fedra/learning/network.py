"""A network's shape, and its weights as one flat vector."""

import math
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError

from fedra.errors import ModelError

Vector = NDArray[np.float32]
"""All weights of a network, in the order of `Network.shapes`."""

Array = TypeVar("Array", bound=Any)
"""A NumPy array or a torch tensor. Code that takes either serves both scanning and training."""

Width = Annotated[int, Field(ge=1, le=1 << 20)]


class Network(BaseModel):
    """A perceptron with ReLU between its layers."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    inputs: Width
    hidden: tuple[Width, ...] = Field(min_length=1, max_length=16)
    outputs: Width

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise((self.inputs, *self.hidden, self.outputs))):
            shapes |= {f"{layer}.weight": (fan_out, fan_in), f"{layer}.bias": (fan_out,)}
        return shapes

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def initial(self, seed: int) -> Vector:
        """Small random weights, scaled by each layer's number of inputs, and biases of zero."""
        random = np.random.default_rng(seed)
        weights = np.zeros(self.size, dtype=np.float32)
        for tensor in self.split(weights):
            if tensor.ndim > 1:
                tensor[...] = random.uniform(-1, 1, tensor.shape) / math.sqrt(tensor[0].size)
        return weights

    def split(self, weights: Array) -> list[Array]:
        """Views of the vector, one per tensor: each layer's matrix and then its bias."""
        tensors, start = [], 0
        for shape in self.shapes.values():
            tensors.append(weights[start : (start := start + math.prod(shape))].reshape(shape))
        return tensors

    def forward(self, tensors: list[Array], inputs: Array) -> Array:
        """The outputs for encoded rows, given the tensors of `split`."""
        for matrix, bias in zip(tensors[:-2:2], tensors[1:-2:2], strict=True):
            inputs = (inputs @ matrix.T + bias).clip(min=0)
        outputs: Array = inputs @ tensors[-2].T + tensors[-1]
        return outputs

    def dump(self, weights: Vector) -> bytes:
        return safetensors.numpy.save(dict(zip(self.shapes, self.split(weights), strict=True)))

    def load(self, content: bytes) -> Vector:
        """Read safetensors from anyone: exactly this network's tensors, as finite 32-bit floats."""
        try:
            tensors = dict(safetensors.deserialize(content))
        except SafetensorError as error:
            raise ModelError("the weights are not valid safetensors") from error
        shapes = self.shapes
        if tensors.keys() != shapes.keys():
            raise ModelError("the weights do not have the network's tensors")
        for name, shape in shapes.items():
            if tuple(tensors[name]["shape"]) != shape or tensors[name]["dtype"] != "F32":
                raise ModelError(f"tensor {name} does not have the shape {shape} in 32-bit floats")
        weights = np.concatenate([np.frombuffer(tensors[name]["data"], np.float32) for name in shapes])
        if not np.isfinite(weights).all():
            raise ModelError("the weights hold NaN or infinity")
        return weights
