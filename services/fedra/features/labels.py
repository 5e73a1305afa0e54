"""Labels as people write them, and the classes of a run."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.errors import DataError

BENIGN = "benign"
UNKNOWN = "unknown"
"""Ransomware of no known family."""
SYNTHETIC_PREFIX = "synthetic-"

BENIGN_TARGET = 0
UNKNOWN_TARGET = -1
UNMAPPED_TARGET = -2

_BENIGN_NAMES = frozenset({"benign", "goodware", "clean", "normal", "0"})


def normalise(label: str) -> str:
    """The spelling under which a label is stored and compared."""
    name = label.strip().casefold()
    return BENIGN if name in _BENIGN_NAMES else name


class Classes(BaseModel):
    """The families of a run. Target 0 is benign, and target i is `families[i - 1]`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    families: tuple[str, ...] = Field(min_length=1, max_length=1000)
    aliases: dict[str, str] = {}

    @classmethod
    def of(cls, labels: Iterable[str]) -> Self:
        """The classes that occur among normalised labels."""
        names = set(labels)
        if BENIGN not in names:
            raise DataError(f"the data has no benign class: label it {', '.join(sorted(_BENIGN_NAMES))}")
        if names == {BENIGN}:
            raise DataError("the data has only benign samples")
        return cls(families=tuple(sorted(names - {BENIGN, UNKNOWN})) or (UNKNOWN,))

    @property
    def names(self) -> tuple[str, ...]:
        return (BENIGN, *self.families)

    @property
    def synthetic(self) -> bool:
        return any(family.startswith(SYNTHETIC_PREFIX) for family in self.families)

    def targets(self, labels: NDArray[np.str_]) -> NDArray[np.int64]:
        """Each normalised label's class, `UNKNOWN_TARGET` or `UNMAPPED_TARGET`."""
        index = {UNKNOWN: UNKNOWN_TARGET} | {name: target for target, name in enumerate(self.names)}
        distinct, position = np.unique(labels, return_inverse=True)
        found = [index.get(self.aliases.get(label, label), UNMAPPED_TARGET) for label in distinct.tolist()]
        return np.array(found, dtype=np.int64)[position]
