"""Labels as people write them, the classes of a run, and the operator's list of families."""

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
MAX_LIST_BYTES = 1 << 20
LABEL_COLUMNS = ("family", "label", "class")
"""Where a table has its labels, in order of preference."""

BENIGN_TARGET = 0
UNKNOWN_TARGET = -1
UNMAPPED_TARGET = -2

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\\n")
"""How tables say that a cell has no value."""

_BENIGN_NAMES = frozenset({"benign", "goodware", "clean", "normal", "0"})

_LIST_HEADERS = frozenset({"family", "families", "label", "class", "name"})


def normalise(label: str) -> str:
    """The spelling under which a label is stored and compared."""
    name = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    name = re.sub(r"^(\d+)[.,]0+$", r"\1", name)  # a numbered class that was saved as a float
    return BENIGN if name in _BENIGN_NAMES else name


def checked_label(written: str) -> str:
    """A normalised label, if the text can be one."""
    label = normalise(written)
    if not 0 < len(label) <= MAX_LABEL_LENGTH or not label.isprintable():
        raise DataError(f"{written!r} is not a label of 1 to {MAX_LABEL_LENGTH} printable characters")
    return label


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
        entries = []
        for classes in (self, more):
            entries += [(self.resolve(family), family) for family in classes.families]
            entries += [(self.resolve(meaning), alias) for alias, meaning in classes.aliases.items()]
        return self.listed(entries)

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
        found = [index.get(self.resolve(label), UNMAPPED_TARGET) for label in distinct.tolist()]
        return np.array(found, dtype=np.int64)[position]

    def resolve(self, label: str) -> str:
        """The class that a normalised label stands for. Only that can be compared with `BENIGN`."""
        return self.aliases.get(label, label)

    def resolve_aliases(self, labels: NDArray[np.str_]) -> NDArray[np.str_]:
        """`resolve` for many labels."""
        distinct, position = np.unique(labels, return_inverse=True)
        return np.array([self.resolve(label) for label in distinct.tolist()], dtype=str)[position]

    def labels_of(self, targets: NDArray[np.int64]) -> NDArray[np.str_]:
        """The reverse of `targets`, for targets that are mapped."""
        return np.array([*self.names, UNKNOWN])[targets]  # `UNKNOWN_TARGET` picks the last


def read_classes(path: Path) -> Classes:
    """Read a text file with a family on each line, then its aliases: `Sodinokibi, REvil, Sodin`."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise DataError(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a class list")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as such") from error
    entries = [names for names in map(_names_on, lines) if names]
    entries = _below_header(entries, path)
    if not entries:
        raise DataError(f"{path} lists no family: write one on each line, followed by its aliases")
    return Classes.listed(entries)


def _names_on(line: str) -> list[str]:
    if line.lstrip().startswith("#"):
        return []
    cells = (cell.strip('" ') for cell in re.split(r"[,;|\t=]", line))
    return [name for name in cells if name]


def _below_header(entries: list[list[str]], path: Path) -> list[list[str]]:
    """The entries after the header, if there is one. Whatever is above it is a title."""
    for position, names in enumerate(entries):
        if not _LIST_HEADERS.isdisjoint(map(normalise, names)):
            if normalise(names[0]) not in _LIST_HEADERS:
                raise DataError(f"{path} has {names[0]} as its first column: put the family first")
            return entries[position + 1 :]
    return entries
