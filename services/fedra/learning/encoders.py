"""Raw fields to a network's inputs. An encoder is part of its model."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.features.samples import Values, mix

Inputs = NDArray[np.float32]


class Scaled(BaseModel):
    """Each field shifted and scaled, as both papers do. A missing value becomes the offset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["scaled"] = "scaled"
    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def standard(cls, values: Values) -> Self:
        return cls._of(np.nanmean(values, axis=0), np.nanstd(values, axis=0))

    @classmethod
    def min_max(cls, values: Values) -> Self:
        return cls._of(np.nanmin(values, axis=0), np.nanmax(values, axis=0) - np.nanmin(values, axis=0))

    @classmethod
    def _of(cls, offset: Values, scale: Values) -> Self:
        return cls(offset=np.nan_to_num(offset).tolist(), scale=np.where(scale > 0, scale, 1).tolist())

    @property
    def width(self) -> int:
        return len(self.offset)

    def encode(self, values: Values) -> Inputs:
        inputs: Inputs = np.nan_to_num((values - self.offset) / self.scale).clip(-1e4, 1e4).astype(np.float32)
        return inputs


class Tokens(BaseModel):
    """Log-scaled values beside hashed bins of them. It needs no statistics from any site."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["tokens"] = "tokens"
    fields: int
    buckets: int

    @property
    def width(self) -> int:
        return self.fields + self.buckets

    def encode(self, values: Values) -> Inputs:
        logs = np.nan_to_num(np.sign(values) * np.log2(1 + np.abs(values)))
        inputs = np.zeros((len(values), self.width), dtype=np.float32)
        inputs[:, : self.fields] = logs / 16
        for level, bins_per_octave in enumerate((1, 8) if self.buckets else ()):
            salt = mix(np.arange(self.fields, dtype=np.uint64) * np.uint64(8) + np.uint64(level))
            tokens = mix(np.floor(logs * bins_per_octave).astype(np.int64).view(np.uint64) ^ salt)
            np.put_along_axis(inputs[:, self.fields :], (tokens % self.buckets).astype(np.intp), 1, axis=1)
        return inputs


Encoder = Annotated[Scaled | Tokens, Field(discriminator="kind")]
