"""Raw fields to a network's inputs. An encoder is part of its model."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, model_validator

from fedra.data.listings import NO_LISTINGS, Listings
from fedra.data.samples import Samples, Values, flag_bits, mix
from fedra.data.schema import DIRECTORY_FIELDS, DLL_FLAG, IMPORT_SUMMARY
from fedra.learning.record_encoder import Inputs, RecordEncoder

_CENTRE_ROWS = 2000
_BLOCK_ROWS = 256
"""Few enough for the intermediate arrays to stay in the processor's cache."""


class HashingEncoder(BaseModel, ABC):
    """A base for encoders that use feature hashing, and that centre their inputs.

    The buckets come first among the inputs. They are few, so that none stands for one file.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    buckets: int = Field(ge=0, le=1 << 16)
    centre: tuple[float, ...] = ()
    """The mean input, which is subtracted: without that, what all rows share slows training down."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def uncentred(self, values: Values) -> Inputs: ...

    def encode(self, values: Values, listings: Listings = NO_LISTINGS) -> Inputs:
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
        clean = reference.benign
        means = []
        for rows in (np.flatnonzero(clean), np.flatnonzero(~clean)):
            if len(rows):
                thinned = rows[:: 1 + len(rows) // _CENTRE_ROWS]
                means.append(self.uncentred(reference.values[thinned]).mean(axis=0, dtype=float))
        return self.model_copy(update={"centre": tuple(np.mean(means, axis=0).round(3).tolist())})

    def hashed(self, tokens: Values) -> Inputs:
        """Signed feature hashing: each token adds +1 or -1 to a bucket. NaN is no token."""
        salts = mix(np.arange(tokens.shape[1], dtype=np.uint64))
        hashes = mix((tokens + 0.0).view(np.uint64) ^ salts)
        signs = np.where(np.isnan(tokens), 0, 1 - 2 * (hashes >> np.uint64(63)).astype(np.int8))
        buckets = (hashes % max(self.buckets, 1)).astype(np.intp)
        row_starts = np.arange(len(tokens))[:, None] * self.buckets
        places = row_starts + buckets
        sums = np.bincount(places.ravel(), signs.ravel(), len(tokens) * self.buckets)
        return sums.astype(np.float32).clip(-1, 1).reshape(len(tokens), self.buckets)


def signed_log(values: Values) -> Values:
    logs: Values = np.sign(values) * np.log2(1 + np.abs(values))
    return logs


_SPOOFABLE_FIELDS = frozenset(
    {"EXPORT_VA", "EXPORT_Size", "SECURITY_VA", "SECURITY_Size", "COM_DESCRIPTOR_VA", "COM_DESCRIPTOR_Size",
     "ImageBase", "CheckSum", "TimeDateStamp"}
)  # fmt: skip
"""Fields that any author can set to look respectable. At most a yes or no about them reaches the network."""
_SIZES = frozenset(
    {"SizeOfCode", "SizeOfInitializedData", "SizeOfUninitializedData", "SizeOfImage", "AddressOfEntryPoint",
     "BaseOfCode", "BaseOfData", "PointerToSymbolTable", "NumberOfSymbols", "SectionsMinRawSize",
     "SectionsMaxRawSize", "SectionsMinVirtualSize", "SectionsMaxVirtualSize", *DIRECTORY_FIELDS,
     *IMPORT_SUMMARY}
)  # fmt: skip
"""Fields whose exact value is close to a fingerprint of one file. They are binned; all others are codes."""
_FLAG_WORDS = ("Characteristics", "DllCharacteristics")
_BINS_PER_OCTAVE = (1, 4)
_EXE_BASES = (0x400000, 0x140000000)
_DLL_BASES = (0x10000000, 0x180000000)

SPOOFABLE_FLAGS = 5
"""The number of yes-or-no inputs at the end, such as "has no exports"."""


class _Columns(NamedTuple):
    """The positions of the fields of each kind."""

    sizes: list[int]
    codes: list[int]
    flags: list[int]


class PeHeaderEncoder(HashingEncoder):
    """The encoder of the PE models that 0.1.0 made.

    It gives hashed tokens for codes and for bins of sizes, then logarithms, flag bits and spoofable flags.
    """

    kind: Literal["headers"] = "headers"
    fields: tuple[str, ...]

    @property
    def width(self) -> int:
        sizes, codes, flags = _columns(self.fields)
        return self.buckets + len(sizes) + len(codes) + 16 * len(flags) + SPOOFABLE_FLAGS

    def uncentred(self, values: Values) -> Inputs:
        sizes, codes, flags = _columns(self.fields)
        spoofable = self._spoofable_flags(values)
        values = values.copy()
        if "Characteristics" in self.fields:
            word = values[:, self.fields.index("Characteristics")]
            word -= flag_bits(word) & DLL_FLAG
        logs = signed_log(values)
        coarse, *finer = (np.floor(logs[:, sizes] * bins) for bins in _BINS_PER_OCTAVE)
        tokens = [values[:, codes], coarse, *(np.where(bins == 0, np.nan, bins) for bins in finer)]
        bits = (flag_bits(values[:, flags, None]) >> np.arange(16) & 1).reshape(len(values), 16 * len(flags))
        dense = np.nan_to_num(logs[:, sizes + codes] / 16).clip(-4, 4)
        return np.hstack([self.hashed(np.hstack(tokens)), dense, bits, spoofable], dtype=np.float32)

    def _spoofable_flags(self, values: Values) -> Inputs:
        def field(name: str) -> Values:
            return values[:, self.fields.index(name)] if name in self.fields else np.full(len(values), np.nan)

        flags = (
            flag_bits(field("Characteristics")) & DLL_FLAG == 0,
            field("EXPORT_Size") == 0,
            field("CheckSum") == 0,
            np.isin(field("ImageBase"), _EXE_BASES),
            np.isin(field("ImageBase"), _EXE_BASES + _DLL_BASES),
        )
        return np.column_stack(flags).astype(np.float32)


@cache
def _columns(fields: tuple[str, ...]) -> _Columns:
    used = {name: column for column, name in enumerate(fields) if name not in _SPOOFABLE_FIELDS}
    return _Columns(
        [column for name, column in used.items() if name in _SIZES],
        [column for name, column in used.items() if name not in _SIZES],
        [column for name, column in used.items() if name in _FLAG_WORDS],
    )


_BUCKETS_PER_FIELD = 16
_MAX_BUCKETS = 512
_BINS_PER_DEVIATION = (1, 4)
_DEVIATIONS = 6
"""Values further from the mean than this count as this far."""
_SPREAD = 0.5
"""The standard deviation of a measurement's input: that of a flag which is set half of the time."""
_UNSEEN_DEVIATION = 2.0
"""In octaves, for a field about which there is no reference set."""


class NumericEncoder(HashingEncoder):
    """The default recipe's encoder for any numeric table.

    It gives hashed tokens for bins, then standardised logarithms. A missing value is the mean, and a token.
    """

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
            offset = logs.mean(axis=0).filled(0)
            deviation = logs.std(axis=0).filled(0)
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


class ScalingEncoder(BaseModel):
    """The papers' encoder: each field shifted and scaled. A missing value becomes the offset."""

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

    def encode(self, values: Values, listings: Listings = NO_LISTINGS) -> Inputs:
        inputs: Inputs = np.nan_to_num((values - self.offset) / self.scale).clip(-1e4, 1e4).astype(np.float32)
        return inputs


Encoder = Annotated[
    RecordEncoder | NumericEncoder | ScalingEncoder | PeHeaderEncoder, Field(discriminator="kind")
]
