"""Kinds of PE file about which a model may know nothing, because it met no ransomware of the kind."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples, Values
from fedra.learning.headers import DLL_FLAG, flag_bits

Mask = NDArray[np.bool_]

_KINDS: dict[str, tuple[str, Callable[[Values], Mask]]] = {
    "dll": ("Characteristics", lambda word: flag_bits(word) & DLL_FLAG != 0),
    "dotnet": ("COM_DESCRIPTOR_Size", lambda size: size > 0),
    "driver-or-firmware": ("Subsystem", lambda subsystem: ~np.isin(subsystem, (2, 3))),
    "other-processor": ("Machine", lambda machine: ~np.isin(machine, (0x14C, 0x8664))),
}
"""What sets a file apart from a native x86 or x64 program, and the field that shows it."""


def covered_kinds(reference: Samples | None) -> tuple[str, ...]:
    """The kinds of the reference set's ransomware. A site's word would let a liar lift the caveat."""
    if not reference:
        return ()
    ransomware = reference.values[reference.labels != BENIGN]
    return tuple(kind for kind, rows in _kinds(reference.fields, ransomware).items() if rows.any())


def outside(covered: Collection[str], fields: Sequence[str], values: Values) -> Mask:
    """The rows that are of a kind which is not covered."""
    found = np.zeros(len(values), dtype=bool)
    for kind, rows in _kinds(fields, values).items():
        if kind not in covered:
            found |= rows
    return found


def _kinds(fields: Sequence[str], values: Values) -> dict[str, Mask]:
    columns = dict(zip(fields, values.T, strict=True))
    return {
        kind: test(columns[field]) & ~np.isnan(columns[field])
        for kind, (field, test) in _KINDS.items()
        if field in columns
    }
