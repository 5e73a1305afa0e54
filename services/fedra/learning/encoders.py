"""Raw fields to a network's inputs. An encoder is part of its model."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fedra.features.samples import Values
from fedra.learning.hashing import Inputs as Inputs
from fedra.learning.headers import Headers
from fedra.learning.measures import Measures


class Scaled(BaseModel):
    """Each field shifted and scaled, as both papers do. A missing value becomes the offset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["scaled"] = "scaled"
    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def standard(cls, values: Values) -> Self:
        values = values if len(values) else np.zeros((1, values.shape[1]))
        values = np.where(np.isnan(values).all(axis=0), 0, values)
        unit = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(values), axis=0))[1])  # so that no square overflows
        values = values / unit
        return cls._of(np.nanmean(values, axis=0) * unit, np.nanstd(values, axis=0) * unit)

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


Encoder = Annotated[Scaled | Headers | Measures, Field(discriminator="kind")]
