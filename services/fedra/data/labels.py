"""Labels as people write them, and the classes of a run."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.errors import DataError

BENIGN = "benign"
UNKNOWN = "unknown"
"""Ransomware of no known family."""
SYNTHETIC_PREFIX = "synthetic-"
MAX_FAMILIES = 1000
MAX_LABEL_LENGTH = 64

BENIGN_TARGET = 0
UNKNOWN_TARGET = -1
UNMAPPED_TARGET = -2

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\\n")
"""How tables say that a cell has no value."""

_BENIGN_NAMES = frozenset({"benign", "goodware", "clean", "normal", "0"})


def normalise(label: str) -> str:
    """The spelling under which a label is stored and compared."""
    name = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    name = re.sub(r"^(\d+)[.,]0+$", r"\1", name)  # a numbered class that was saved as a float
    return BENIGN if name in _BENIGN_NAMES else name


class Classes(BaseModel):
    """The families of a run. Target 0 is benign, and target i is `families[i - 1]`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    families: tuple[str, ...] = Field(min_length=1, max_length=MAX_FAMILIES)
    aliases: dict[str, str] = {}
    """Other normalised names of a family, of `benign` or of `unknown`."""

    @classmethod
    def of(cls, labels: Iterable[str]) -> Self:
        """The classes that occur among normalised labels."""
        names = set(labels)
        if BENIGN not in names:
            raise DataError(f"the data has no benign class: label it {', '.join(sorted(_BENIGN_NAMES))}")
        if names == {BENIGN}:
            raise DataError("the data has only benign samples")
        return cls.listed([name] for name in sorted(names))

    @classmethod
    def listed(cls, entries: Iterable[Sequence[str]]) -> Self:
        """The classes of an operator's list, in which each entry is a name followed by its aliases."""
        meanings = {BENIGN: BENIGN, UNKNOWN: UNKNOWN}
        for entry in entries:
            names = [normalise(name) for name in entry if name.strip()]
            for name in names:
                if meanings.setdefault(name, names[0]) != names[0]:
                    raise DataError(f"the class list gives {name} to both {meanings[name]} and {names[0]}")
        families = tuple(name for name in dict.fromkeys(meanings.values()) if name not in (BENIGN, UNKNOWN))
        if len(families) > MAX_FAMILIES:
            raise DataError(
                f"there are {len(families):,} families, and the limit is {MAX_FAMILIES:,}: check the labels"
            )
        aliases = {name: meaning for name, meaning in meanings.items() if name != meaning}
        return cls(families=families or (UNKNOWN,), aliases=aliases)

    def extended(self, more: "Classes") -> Self:
        """These classes in their places, followed by the families that only `more` has."""
        pairs = [
            (self.aliases.get(meaning, meaning), name)
            for classes in (self, more)
            for name, meaning in ({family: family for family in classes.families} | classes.aliases).items()
        ]
        return self.listed(pairs)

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

    def spell(self, labels: NDArray[np.str_]) -> NDArray[np.str_]:
        """Normalised labels with each alias replaced by its class's name."""
        distinct, position = np.unique(labels, return_inverse=True)
        return np.array([self.aliases.get(label, label) for label in distinct.tolist()], dtype=str)[position]


MAX_LIST_BYTES = 1 << 20

_HEADERS = frozenset({"family", "families", "label", "class", "name"})


def read_classes(path: Path) -> Classes:
    """Read a text file with a family on each line, then its aliases: `Sodinokibi, REvil, Sodin`."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise DataError(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a class list")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as such") from error
    rows = (re.split(r"[,;|\t=]", line) for line in lines if not line.lstrip().startswith("#"))
    entries = [names for row in rows if (names := [name for cell in row if (name := cell.strip('" '))])]
    if headers := [names for names in entries if not _HEADERS.isdisjoint(map(normalise, names))]:
        if normalise(headers[0][0]) not in _HEADERS:
            raise DataError(f"{path} has {headers[0][0]} as its first column: put the family first")
        entries = entries[entries.index(headers[0]) + 1 :]  # whatever is above a header is a title
    if not entries:
        raise DataError(f"{path} lists no family: write one on each line, followed by its aliases")
    return Classes.listed(entries)


def checked_label(written: str) -> str:
    if not 0 < len(label := normalise(written)) <= MAX_LABEL_LENGTH or not label.isprintable():
        raise DataError(f"{written!r} is not a label of 1 to {MAX_LABEL_LENGTH} printable characters")
    return label
