"""A network's shape, and its weights as one flat vector."""

import json
import math
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.errors import ModelError

Vector = NDArray[np.float32]
"""All weights of a network, in the order of `Network.shapes`."""

Array = TypeVar("Array", bound=Any)
"""A NumPy array or a torch tensor. Code that takes either serves both scanning and training."""

Width = Annotated[int, Field(ge=1, le=1 << 20)]

_MAX_HEADER = 1024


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
        """Safetensors with one tensor. The library would copy it twice each way, which large models feel."""
        header = json.dumps(self._header(), separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        return b"".join(
            (len(header).to_bytes(8, "little"), header, np.ascontiguousarray(weights, "<f4").data)
        )

    def load(self, content: bytes | memoryview) -> Vector:
        """A view of what `dump` made, from anyone: exactly this network's size, and finite values."""
        start = 8 + int.from_bytes(content[:8], "little")
        try:
            header = json.loads(bytes(content[8:start])) if start <= min(len(content), _MAX_HEADER) else None
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):
            raise ModelError("the weights are not valid safetensors")
        if header != self._header() or len(content) != start + 4 * self.size:
            raise ModelError(f"the weights do not have the network's shape: {self.size:,} 32-bit floats")
        weights = np.frombuffer(content, "<f4", offset=start)
        if not np.isfinite(weights).all():
            raise ModelError("the weights hold NaN or infinity")
        return weights

    def _header(self) -> dict[str, object]:
        return {"weights": {"dtype": "F32", "shape": [self.size], "data_offsets": [0, 4 * self.size]}}


def weights_limit(network: Network) -> int:
    """The most bytes that a network's weights take as safetensors."""
    return 4 * network.size + (1 << 16)
