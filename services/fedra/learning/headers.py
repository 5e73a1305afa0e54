"""The default recipe's encoder for PE fields."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedra.features.fields import DIRECTORY_FIELDS, IMPORT_SUMMARY
from fedra.features.samples import Values
from fedra.learning.hashing import Hashing, Inputs, signed_log

DLL_FLAG = 0x2000

_SHORTCUTS = ("EXPORT_", "SECURITY_", "COM_DESCRIPTOR_", "ImageBase", "CheckSum", "TimeDateStamp")
"""Fields that any author can set to look respectable. At most a plain trait of them reaches the network."""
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

PLAIN_TRAITS = 5
"""The last inputs say what a file lacks, such as exports. Training clears them on ransomware."""


class _Columns(NamedTuple):
    sizes: list[int]
    codes: list[int]
    flags: list[int]


class Headers(Hashing):
    """Tokens for codes and for bins of sizes, then logarithms, flag bits and the plain traits."""

    kind: Literal["headers"] = "headers"
    fields: tuple[str, ...]

    @property
    def width(self) -> int:
        sizes, codes, flags = _columns(self.fields)
        return self.buckets + len(sizes) + len(codes) + 16 * len(flags) + PLAIN_TRAITS

    def uncentred(self, values: Values) -> Inputs:
        sizes, codes, flags = _columns(self.fields)
        traits, values = self._plain_traits(values), values.copy()
        if "Characteristics" in self.fields:
            word = values[:, self.fields.index("Characteristics")]
            word -= flag_bits(word) & DLL_FLAG
        logs = signed_log(values)
        coarse, *finer = (np.floor(logs[:, sizes] * bins) for bins in _BINS_PER_OCTAVE)
        tokens = [values[:, codes], coarse, *(np.where(bins == 0, np.nan, bins) for bins in finer)]
        bits = (flag_bits(values[:, flags, None]) >> np.arange(16) & 1).reshape(len(values), 16 * len(flags))
        dense = np.nan_to_num(logs[:, sizes + codes] / 16).clip(-4, 4)
        return np.hstack([self.hashed(np.hstack(tokens)), dense, bits, traits], dtype=np.float32)

    def _plain_traits(self, values: Values) -> Inputs:
        def field(name: str) -> Values:
            return values[:, self.fields.index(name)] if name in self.fields else np.full(len(values), np.nan)

        traits = (
            flag_bits(field("Characteristics")) & DLL_FLAG == 0,
            field("EXPORT_Size") == 0,
            field("CheckSum") == 0,
            np.isin(field("ImageBase"), _EXE_BASES),
            np.isin(field("ImageBase"), _EXE_BASES + _DLL_BASES),
        )
        return np.column_stack(traits).astype(np.float32)


def flag_bits(values: Values) -> NDArray[np.int64]:
    """A 16-bit word of flags, with none set where it is missing."""
    return np.nan_to_num(values).clip(0, 0xFFFF).astype(np.int64)


@cache
def _columns(fields: tuple[str, ...]) -> _Columns:
    used = {name: column for column, name in enumerate(fields) if not name.startswith(_SHORTCUTS)}
    return _Columns(
        [column for name, column in used.items() if name in _SIZES],
        [column for name, column in used.items() if name not in _SIZES],
        [column for name, column in used.items() if name in _FLAG_WORDS],
    )
