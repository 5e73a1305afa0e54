"""What the default recipe's encoders share: tokens hashed into few buckets, and a centre."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples, Values, mix

Inputs = NDArray[np.float32]

_CENTRE_ROWS = 2000
_BLOCK_ROWS = 256
"""Few enough for the intermediate arrays to stay in the processor's cache."""


class Hashing(BaseModel, ABC):
    """The buckets come first among the inputs. They are few, so that none stands for one file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    buckets: int = Field(ge=0, le=1 << 16)
    centre: tuple[float, ...] = ()
    """The mean input, which is subtracted: without that, what all rows share slows training down."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def uncentred(self, values: Values) -> Inputs: ...

    def encode(self, values: Values) -> Inputs:
        inputs = np.empty((len(values), self.width), dtype=np.float32)
        for start in range(0, len(values), _BLOCK_ROWS):
            inputs[start : start + _BLOCK_ROWS] = self.uncentred(values[start : start + _BLOCK_ROWS])
        if self.centre:
            inputs -= np.array(self.centre, dtype=np.float32)
        return inputs

    def centred_on(self, reference: Samples | None) -> Self:
        """Centred halfway between the reference set's benign and ransomware samples."""
        if not reference:
            return self
        clean = reference.labels == BENIGN
        kinds = [rows for rows in (np.flatnonzero(clean), np.flatnonzero(~clean)) if len(rows)]
        means = [
            self.uncentred(reference.values[rows[:: 1 + len(rows) // _CENTRE_ROWS]]).mean(axis=0, dtype=float)
            for rows in kinds
        ]
        return self.model_copy(update={"centre": tuple(np.mean(means, axis=0).round(3).tolist())})

    def hashed(self, tokens: Values) -> Inputs:
        """Each token adds +1 or -1 to a bucket, so that collisions cancel out on average. NaN is no token."""
        salts = mix(np.arange(tokens.shape[1], dtype=np.uint64))
        hashes = mix((tokens + 0.0).view(np.uint64) ^ salts)
        signs = np.where(np.isnan(tokens), 0, 1 - 2 * (hashes >> np.uint64(63)).astype(np.int8))
        places = (hashes % max(self.buckets, 1)).astype(np.intp) + np.arange(len(tokens))[
            :, None
        ] * self.buckets
        sums = np.bincount(places.ravel(), signs.ravel(), len(tokens) * self.buckets)
        return sums.astype(np.float32).clip(-1, 1).reshape(len(tokens), self.buckets)


def signed_log(values: Values) -> Values:
    logs: Values = np.sign(values) * np.log2(1 + np.abs(values))
    return logs
