"""A network's shape, and its weights as one flat vector."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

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

    @property
    def max_bytes(self) -> int:
        """The most that the weights may take as safetensors."""
        return 4 * self.size + (1 << 16)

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
        tensors = []
        start = 0
        for shape in self.shapes.values():
            end = start + math.prod(shape)
            tensors.append(weights[start:end].reshape(shape))
            start = end
        return tensors

    def forward(self, tensors: list[Array], inputs: Array) -> Array:
        """The outputs for encoded rows, given the tensors of `split`."""
        for matrix, bias in zip(tensors[:-2:2], tensors[1:-2:2], strict=True):
            inputs = (inputs @ matrix.T + bias).clip(min=0)
        outputs: Array = inputs @ tensors[-2].T + tensors[-1]
        return outputs

    def checked(self, weights: object) -> Vector:
        """Weights from anyone as 32-bit floats, if they have this network's size and finite values."""
        array = np.asarray(weights)
        if array.shape != (self.size,) or array.dtype.kind not in "fiu":
            raise self._wrong_shape()
        with np.errstate(over="ignore"):
            vector = array.astype(np.float32, copy=False)
        if not np.isfinite(vector).all():
            raise ModelError("the weights hold NaN or infinity")
        return vector

    def dump(self, weights: Vector) -> bytes:
        """The weights as safetensors with one tensor."""
        return _safetensors_header(self.size) + np.ascontiguousarray(weights, "<f4").data

    def load(self, content: bytes | memoryview) -> Vector:
        """The `checked` weights in safetensors from anyone. What `dump` made is not copied."""
        header = _safetensors_header(self.size)
        if content[: len(header)] == header and len(content) == len(header) + 4 * self.size:
            return self.checked(np.frombuffer(content, "<f4", offset=len(header)))
        try:
            tensors = dict(safetensors.deserialize(bytes(content)))
        except safetensors.SafetensorError as error:
            raise ModelError("the weights are not valid safetensors") from error
        if tensors.keys() != {"weights"} or tensors["weights"]["dtype"] != "F32":
            raise self._wrong_shape()
        return self.checked(
            np.frombuffer(tensors["weights"]["data"], "<f4").reshape(tensors["weights"]["shape"])
        )

    def _wrong_shape(self) -> ModelError:
        return ModelError(f"the weights do not have the network's shape: {self.size:,} 32-bit floats")


@lru_cache(maxsize=8)
def _safetensors_header(size: int) -> bytes:
    """What the library writes before this many weights.

    With it, weights pass through in a quarter of the time: the library itself copies them twice each way.
    """
    return safetensors.numpy.save({"weights": np.zeros(size, "<f4")})[: -4 * size]
