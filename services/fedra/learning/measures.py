"""The default recipe's encoder for any numeric table."""

from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from fedra.features.samples import Samples, Values
from fedra.learning.hashing import Hashing, Inputs, signed_log

_BUCKETS_PER_FIELD = 16
_MAX_BUCKETS = 512
_BINS_PER_DEVIATION = (1, 4)
_DEVIATIONS = 6
"""Values further from the mean than this count as this far."""
_SPREAD = 0.5
"""The standard deviation of a measurement's input: that of a flag which is set half of the time."""
_UNSEEN_DEVIATION = 2.0
"""In octaves, for a field about which there is no reference set."""


class Measures(Hashing):
    """Standardised logarithms, beside tokens for their bins. A missing value is the mean, and a token."""

    kind: Literal["measures"] = "measures"
    offset: tuple[float, ...]
    scale: tuple[PositiveFloat, ...]
    binned: tuple[NonNegativeInt, ...]
    """The fields that are more than a flag of 0 or 1."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if len(self.offset) != len(self.scale) or any(field >= len(self.scale) for field in self.binned):
            raise ValueError("the encoder's offsets, scales and bins do not fit one another")
        if self.binned and not self.buckets:
            raise ValueError("the encoder has bins but no buckets")
        return self

    @classmethod
    def fitted(cls, fields: int, reference: Samples | None) -> Self:
        offset, scale = np.zeros(fields), np.full(fields, _UNSEEN_DEVIATION)
        flags = np.zeros(fields, dtype=bool)
        if reference:
            logs = np.ma.masked_invalid(signed_log(reference.values))
            flags = np.asarray(np.isin(reference.values, (0, 1)).all(axis=0))
            offset, deviation = logs.mean(axis=0).filled(0), logs.std(axis=0).filled(0)
            scale = np.where(flags | (deviation <= 1e-9 * np.abs(offset)), _SPREAD, deviation)
        binned = np.flatnonzero(~flags).tolist()
        buckets = min(_BUCKETS_PER_FIELD * len(binned), _MAX_BUCKETS)
        encoder = cls(buckets=buckets, offset=offset.tolist(), scale=scale.tolist(), binned=binned)
        return encoder.centred_on(reference)

    @property
    def fields(self) -> int:
        return len(self.offset)

    @property
    def width(self) -> int:
        return self.buckets + self.fields

    def uncentred(self, values: Values) -> Inputs:
        standard = ((signed_log(values) - self.offset) / self.scale).clip(-_DEVIATIONS, _DEVIATIONS)
        bins = [np.floor(standard[:, self.binned] * bins) for bins in _BINS_PER_DEVIATION]
        tokens = np.nan_to_num(np.hstack(bins), nan=np.inf, posinf=np.inf)
        return np.hstack([self.hashed(tokens), np.nan_to_num(standard) * _SPREAD], dtype=np.float32)
