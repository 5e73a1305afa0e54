"""The default recipe's encoder for PE files. Each field has a block of inputs of its own."""

import re
import zlib
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from fedra.data.listings import NO_LISTINGS, Listings, unpack
from fedra.data.samples import Samples, Values, mix
from fedra.data.schema import DLL_FLAG, DLLS, DOS_HEADER, FUNCTIONS, LIST_FIELDS, SECTIONS

Inputs = NDArray[np.float32]

COSMETIC_FIELDS = frozenset(
    {*DOS_HEADER, "TimeDateStamp", "PointerToSymbolTable", "NumberOfSymbols", "MajorLinkerVersion",
     "MinorLinkerVersion", "ImageBase", "MajorOperatingSystemVersion", "MinorOperatingSystemVersion",
     "MajorImageVersion", "MinorImageVersion", "MajorSubsystemVersion", "MinorSubsystemVersion", "CheckSum",
     "SizeOfStackReserve", "SizeOfStackCommit", "SizeOfHeapReserve", "SizeOfHeapCommit", "LoaderFlags",
     "NumberOfRvaAndSizes",
     *(f"{directory}_{part}" for part in ("VA", "Size")
       for directory in ("EXPORT", "SECURITY", "COPYRIGHT", "GLOBALPTR", "BOUND_IMPORT", "COM_DESCRIPTOR"))}
)  # fmt: skip
"""What an author sets at no cost. None of it is an input, and nor is the DLL flag."""
_CODES = frozenset(
    {"Machine", "Magic", "NumberOfSections", "SizeOfOptionalHeader", "Characteristics", "DllCharacteristics",
     "Subsystem", "SectionAlignment", "FileAlignment", "SizeOfHeaders", "IMPORT_Size", "LOAD_CONFIG_Size",
     "DEBUG_Size", "TLS_Size", "ExecutableSections", "WritableSections", "WritableExecutableSections",
     "EmptySections", "EntryPointSection", "NumberOfDLLs"}
)  # fmt: skip
"""Fields whose exact value counts. The others are sizes, which are binned: one's value is a fingerprint."""

COARSE, FINE = 24, 8
"""A number sets two inputs: its octave and its quarter of an octave, or two hashes of a code."""
BLOCK = COARSE + FINE

ENTROPY = "entropy"


class NameBlock(NamedTuple):
    """The buckets into which one list's names are hashed."""

    field: str
    buckets: int
    value: float
    """What a name sets its bucket to. It is small where a file has many."""


NAME_BLOCKS = {
    DLLS: NameBlock(DLLS, 128, 1),
    FUNCTIONS: NameBlock(FUNCTIONS, 1024, 0.25),
    SECTIONS: NameBlock(SECTIONS, 96, 1),
    ENTROPY: NameBlock(SECTIONS, 96, 1),
}

_ORDINAL = re.compile(r"(?:ord(?:inal)?|#)\W?\d+\W?|\d+")
"""Tools spell an ordinal in several ways, or leave it out. As an input it would tell a record's source."""
_USUAL_SECTIONS = (".text", "CODE", ".rdata", ".data", ".rsrc")
_ENTROPY_STEPS = (5, 6, 6.5, 6.8, 7, 7.3, 7.6, 7.9)
_CENTRE_ROWS = 1000


class Layout(NamedTuple):
    """Where each field's inputs are. The numbers' blocks come first."""

    columns: list[int]
    """The positions of the numbers among the fields."""
    numbers: tuple[str, ...]
    names: dict[str, slice]
    """By the keys of `NAME_BLOCKS`."""
    width: int


class RecordEncoder(BaseModel):
    """One-hot bins of numbers, and hashed names from lists. A missing value sets no input."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["records"] = "records"
    fields: tuple[str, ...]
    centre: tuple[float, ...] = ()
    """The mean input, which is subtracted: without that, what all rows share slows training down."""

    @property
    def layout(self) -> Layout:
        return _layout(self.fields)

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def offset(self) -> Inputs:
        return np.array(self.centre, np.float32) if self.centre else np.zeros(self.width, np.float32)

    def encode(self, values: Values, listings: Listings = NO_LISTINGS) -> Inputs:
        inputs = self.uncentred(values, listings)
        inputs -= self.offset
        return inputs

    def uncentred(self, values: Values, listings: Listings) -> Inputs:
        layout = self.layout
        inputs = np.zeros((len(values), layout.width), np.float32)
        numbers = values[:, layout.columns]
        coarse, fine = _bins(layout.numbers, np.nan_to_num(numbers).clip(0, 2.0**62))
        rows, starts = np.arange(len(values))[:, None], BLOCK * np.arange(len(layout.columns))
        inputs[rows, starts + coarse] = ~np.isnan(numbers)
        inputs[rows, starts + COARSE + fine] = ~np.isnan(numbers)
        for name, place in layout.names.items():
            block = NAME_BLOCKS[name]
            keys = values[:, self.fields.index(block.field)]
            listed = np.flatnonzero(~np.isnan(keys))
            if len(listed):
                buckets = [_buckets(name, listings[key]) for key in keys[listed].astype(int).tolist()]
                inputs[:, place][listed.repeat(list(map(len, buckets))), np.concatenate(buckets)] = (
                    block.value
                )
        return inputs

    def centred_on(self, *classes: Samples) -> Self:
        """Centred on the mean of these classes' means."""
        thinned = (rows.take(np.arange(0, len(rows), 1 + len(rows) // _CENTRE_ROWS)) for rows in classes)
        means = [
            self.uncentred(rows.padded(self.fields).values, rows.listings).mean(axis=0, dtype=float)
            for rows in thinned
            if len(rows)
        ]
        centre = np.mean(means, axis=0).round(2).tolist() if means else []
        return self.model_copy(update={"centre": tuple(centre)})


@cache
def _layout(fields: tuple[str, ...]) -> Layout:
    numbers = tuple(name for name in fields if name not in COSMETIC_FIELDS and name not in LIST_FIELDS)
    names, end = {}, BLOCK * len(numbers)
    for name, block in NAME_BLOCKS.items():
        if block.field in fields:
            names[name] = slice(end, end + block.buckets)
            end += block.buckets
    return Layout(list(map(fields.index, numbers)), numbers, names, end)


def _bins(names: tuple[str, ...], numbers: Values) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each number's coarse and fine bin."""
    ignored = np.array([DLL_FLAG * (name == "Characteristics") for name in names], np.uint64)
    hashes = mix(numbers.astype(np.uint64) & ~ignored) >> np.uint64(1)
    hashed_coarse, hashed_fine = np.divmod(hashes.astype(np.intp) % (COARSE * FINE), FINE)
    octaves = np.log2(1 + numbers)
    coarse = np.where(numbers > 0, (octaves - 2).clip(1, COARSE - 1), 0).astype(np.intp)
    fine = (4 * octaves).astype(np.intp) % FINE
    is_code = np.array([name in _CODES for name in names], bool)
    return np.where(is_code, hashed_coarse, coarse), np.where(is_code, hashed_fine, fine)


@lru_cache(maxsize=1 << 15)
def _buckets(block: str, packed: bytes) -> NDArray[np.int16]:
    items = unpack(packed)
    if block == ENTROPY:
        names = _entropy_words(items)
    elif block == SECTIONS:
        names = [section.get("Name", "") for section in items]
    else:
        names = items
    hashes = np.fromiter(map(_hash, names), np.int64, len(names))
    return (hashes[hashes >= 0] % NAME_BLOCKS[block].buckets).astype(np.int16)


@lru_cache(maxsize=1 << 16)
def _hash(name: str) -> int:
    """-1 for a name that is no input."""
    spelling = name.strip("\0 ").lower()
    return -1 if _ORDINAL.fullmatch(spelling) else zlib.crc32(spelling.encode(errors="replace"))


def _entropy_words(sections: list[dict[str, Any]]) -> list[str]:
    """The entropy of the first section and of the usual ones in whole bits, and how high the highest is."""
    measured = [(section.get("Name"), section[ENTROPY]) for section in sections if ENTROPY in section]
    if not measured:
        return []
    highest = max(entropy for _, entropy in measured)
    return [
        f"first {int(2 * measured[0][1])}",
        *(f"{name} {int(entropy)}" for name, entropy in measured if name in _USUAL_SECTIONS),
        *(f"highest over {step}" for step in _ENTROPY_STEPS if highest > step),
    ]
