"""Inert synthetic PE files in nine made-up families and a benign class.

A family is a few strains that share some habits: headers, imports and sections. A file keeps most habits
of its strain.
One site sees too few files to learn every strain, so pooling helps. None of this resembles real ransomware:
the files exercise the system, and support no claim about detection.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedra.data.labels import BENIGN, SYNTHETIC_PREFIX
from fedra.data.samples import Samples
from fedra.data.schema import RECORD_FIELDS
from fedra.extractor.parser import parse_bytes
from fedra.testbed.synthetic_pe import AMD64, ARM64, I386, Blueprint, build

FAMILIES = tuple(
    SYNTHETIC_PREFIX + name
    for name in ("amber", "basalt", "cobalt", "dune", "ember", "flint", "garnet", "heath", "indigo")
)

_LIBRARIES = tuple(f"library {place}" for place in range(6))
"""Each DLL of the import table is a habit of its own."""
_HABITS: dict[str, tuple[Any, ...]] = {
    "machine": (I386, AMD64, ARM64),
    "header_offset": tuple(range(0x80, 0x130, 8)),
    "characteristics": (0x102, 0x103, 0x10F, 0x122, 0x22, 0x23, 0x2F, 0x30E),
    "linker": tuple((major, minor) for major in (2, 6, 9, 12, 14) for minor in (0, 10, 16, 25, 29, 36)),
    "system": ((4, 0), (5, 0), (5, 1), (5, 2), (6, 0), (6, 1), (6, 2), (10, 0)),
    "image_version": tuple(range(12)),
    "subsystem": (2, 3),
    "dll_characteristics": (0, 0x100, 0x140, 0x400, 0x8000, 0x8100, 0x8140, 0x8160, 0x8540, 0xC140),
    "stack_reserve": tuple(0x40000 * step for step in range(1, 13)),
    "stack_commit": tuple(0x1000 * step for step in range(1, 9)),
    "code_size": tuple(0x4000 << step for step in range(8)),
    "data_size": tuple(0x1000 << step for step in range(8)),
    "resource_size": (0, 0x200, 0x1000, 0x8000, 0x40000),
    "extra_sections": tuple(range(5)),
    "writable_code": (False, False, False, True),
    "imports": (
        (2, 1, 1),
        (12, 2, 2),
        (6, 3, 3, 1),
        (20, 9, 2, 2, 1),
        (8, 8, 4),
        (16, 10, 5, 2),
        (9, 7, 5, 3, 2, 1),
    ),
    **{name: tuple(range(16 * place, 16 * place + 16)) for place, name in enumerate(_LIBRARIES)},
    "first_function": tuple(range(0, 80, 10)),
    "code_name": (b".text", b".text", b".code", b"CODE", b".main", b".text0", b".body", b".boot"),
    "extra_name": (b".pad", b".gap", b".spare", b".void", b".blank", b".room", b".hole", b".idle"),
    "data_entropy": tuple(range(9)),
    "resource_entropy": tuple(range(9)),
}
_STRAINS_PER_FAMILY = 4
_BENIGN_STRAINS = 16
_FAMILY_SIMILARITY = 0.45
"""The share of its family's habits that a strain keeps."""
_STRAIN_SIMILARITY = 0.85
"""The share of its strain's habits that a file keeps."""


def generate(seed: int, per_family: int, benign: int) -> Iterator[tuple[str, bytes]]:
    """Labels and contents. Another seed gives other files of the same families."""
    for label, count in [(BENIGN, benign), *((family, per_family) for family in FAMILIES)]:
        strains = _strains(label)
        chance = random.Random(f"{label} {seed}")
        for _ in range(count):
            yield label, build(_blueprint(_vary(chance.choice(strains), _STRAIN_SIMILARITY, chance), chance))


def write_folder(folder: Path, seed: int, per_family: int, benign: int) -> None:
    """Write the files into one subfolder per label."""
    for number, (label, content) in enumerate(generate(seed, per_family, benign)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{seed}-{number:05d}.exe").write_bytes(content)


def samples(seed: int, per_family: int, benign: int) -> Samples:
    files = [(label, parse_bytes(content)) for label, content in generate(seed, per_family, benign)]
    labels = np.array([label for label, _ in files], dtype=np.str_)
    return replace(Samples.of_files([found for _, found in files], RECORD_FIELDS), labels=labels)


def _strains(label: str) -> list[dict[str, Any]]:
    chance = random.Random(label)
    family = {name: chance.choice(choices) for name, choices in _HABITS.items()}
    if label == BENIGN:
        return [_vary(family, 0, chance) for _ in range(_BENIGN_STRAINS)]
    return [_vary(family, _FAMILY_SIMILARITY, chance) for _ in range(_STRAINS_PER_FAMILY)]


def _vary(habits: dict[str, Any], similarity: float, chance: random.Random) -> dict[str, Any]:
    return {
        name: habit if chance.random() < similarity else chance.choice(_HABITS[name])
        for name, habit in habits.items()
    }


def _as_arguments(habits: dict[str, Any]) -> dict[str, Any]:
    """Habits as `Blueprint` takes them."""
    arguments = {name: habit for name, habit in habits.items() if name not in _LIBRARIES}
    return arguments | {"libraries": tuple(habits[name] for name in _LIBRARIES)}


def _blueprint(habits: dict[str, Any], chance: random.Random) -> Blueprint:
    """One build: sizes drift, and the time and the entry point are its own."""
    sizes = ("code_size", "data_size", "resource_size")
    drifted: dict[str, Any] = {name: int(habits[name] * chance.uniform(0.8, 1.25)) for name in sizes}
    drifted["imports"] = tuple(count + chance.randrange(3) for count in habits["imports"])
    return Blueprint(
        **_as_arguments(habits | drifted),
        timestamp=chance.randrange(1_500_000_000, 1_700_000_000),
        entry_offset=chance.randrange(0x200),
        serial=chance.randbytes(16),
    )
