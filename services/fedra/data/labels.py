"""Labels as people write them, and the classes of a run."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedra.errors import DataError

BENIGN = "benign"
UNKNOWN = "unknown"
"""Ransomware of no known family."""
UNLABELLED = "unlabelled"
"""Not known to be either. Such a sample is left out."""
SYNTHETIC_PREFIX = "synthetic-"
MAX_FAMILIES = 1000
MAX_LABEL_LENGTH = 64
LABEL_COLUMNS = ("family", "label", "class")
"""Where a table has its labels, in order of preference."""

BENIGN_TARGET = 0
UNKNOWN_TARGET = -1
UNMAPPED_TARGET = -2

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\\n")
"""How tables say that a cell has no value."""

TRUE_WORDS = ("true", "yes")
FALSE_WORDS = ("false", "no")
CLEAN_WORDS = (
    "benign", "benignware", "clean", "cleanware", "good", "goodware", "harmless", "legit", "legitimate",
    "normal", "safe",
)  # fmt: skip
THREAT_WORDS = ("attack", "infected", "malicious", "malware", "ransomware")
SAMPLE_WORDS = (
    "app", "apps", "data", "exe", "exes", "file", "files", "pe", "program", "programs", "sample", "samples",
    "software", "traffic",
)  # fmt: skip
"""Words that add nothing to a label, as in `clean files`."""

_GAP = "[ _-]?"
_CLEAN = "|".join(CLEAN_WORDS)
_NO_THREAT = f"no[nt]{_GAP}(?:{'|'.join(THREAT_WORDS)})"
_BENIGN_NAME = re.compile(f"(?:{_CLEAN}|{_NO_THREAT})(?:{_GAP}(?:{'|'.join(SAMPLE_WORDS)}))?")
_KIND_OF_BENIGN = re.compile(r"(?:benign|benignware|cleanware|goodware|legitimate)[ _.:/\d-].*")
"""Such as `benign_windows`. The plainer words start families' names too, as in `safe-pay`."""
_MEANINGS = {
    **dict.fromkeys(("0", *FALSE_WORDS), BENIGN),
    **dict.fromkeys(TRUE_WORDS, UNKNOWN),
    **dict.fromkeys(("-1", "unlabeled", *filter(None, MISSING)), UNLABELLED),
}
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_DECORATION = " \"'`*\u2018\u2019\u201c\u201d"


def label_names(label_column: str | None) -> tuple[str, ...]:
    """Where records and lists of hashes have their labels, in order of preference."""
    return (label_column, *LABEL_COLUMNS) if label_column else LABEL_COLUMNS


def spelling(written: str) -> str:
    """A word without its letter case, its quotes and a final full stop."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", written)).casefold().replace("\u2212", "-")
    word = " ".join(text.split()).lstrip(_DECORATION).rstrip(_DECORATION + ".")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", word)  # a numbered class that was saved as a float


@lru_cache(maxsize=4096)
def normalise(label: str) -> str:
    """What a label means: `BENIGN`, `UNKNOWN`, `UNLABELLED`, or a family in the spelling that is stored."""
    word = spelling(label)
    is_benign = _BENIGN_NAME.fullmatch(word) or _KIND_OF_BENIGN.fullmatch(word)
    return BENIGN if is_benign else _MEANINGS.get(word, word)


def checked_label(written: str) -> str:
    """A normalised label, if the text can be one."""
    label = normalise(written)
    if not 0 < len(label) <= MAX_LABEL_LENGTH or not label.isprintable():
        raise DataError(f"{written[:80]!r} is not a label of 1 to {MAX_LABEL_LENGTH} printable characters")
    return label


def is_boolean(word: str) -> bool:
    return word in TRUE_WORDS or word in FALSE_WORDS


def stored_meaning(label: str) -> str:
    """What a label in a store, a reference set or a model means. It may have been stored as a family.

    A stored `true` or `false` says nothing, since its column may have been named for either class.
    """
    return UNLABELLED if is_boolean(label) else normalise(label) or UNLABELLED


def describe_counts(counts: Mapping[str, int]) -> str:
    """The clean and ransomware samples among counts by resolved label. A label that is turned round shows."""
    clean, unlabelled = counts.get(BENIGN, 0), counts.get(UNLABELLED, 0)
    ransomware = sum(counts.values()) - clean - unlabelled
    line = f"Labels: {clean:,} clean, {ransomware:,} ransomware"
    return f"{line}; {unlabelled:,} unlabelled are left out" if unlabelled else line


class Classes(BaseModel):
    """The families of a run. Target 0 is benign, and target i is `families[i - 1]`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    families: tuple[str, ...] = Field(min_length=1, max_length=MAX_FAMILIES)
    aliases: dict[str, str] = {}
    """Other normalised names of a family, of `benign` or of `unknown`."""

    @classmethod
    def of(cls, labels: Iterable[str], needs_benign: bool = True) -> Self:
        """The classes that occur among normalised labels. Beside a baseline, none need be benign."""
        names = set(map(stored_meaning, set(labels))) - {UNLABELLED}
        if needs_benign and BENIGN not in names:
            raise DataError("the data has no benign class: label it benign, goodware, clean, legitimate or 0")
        if names <= {BENIGN}:
            raise DataError("the data has only benign samples")
        return cls.listed([name] for name in sorted(names))

    @classmethod
    def listed(cls, entries: Iterable[Sequence[str]]) -> Self:
        """The classes of an operator's list, in which each entry is a name followed by its aliases."""
        return cls._of_names([normalise(name) for name in entry if name.strip()] for entry in entries)

    @classmethod
    def _of_names(cls, entries: Iterable[Sequence[str]]) -> Self:
        meanings = {BENIGN: BENIGN, UNKNOWN: UNKNOWN}
        for names in entries:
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
        own = {stored_meaning(family): family for family in self.families} | {BENIGN: BENIGN}

        def own_name(name: str) -> str:
            return own.get(self.resolve(name), self.resolve(name))

        entries: list[Sequence[str]] = [[family] for family in self.families]
        entries += [(meaning, alias) for alias, meaning in self.aliases.items()]
        entries += [[own_name(family)] for family in more.families]
        entries += [(own_name(meaning), alias) for alias, meaning in more.aliases.items()]
        return self._of_names(entries)

    @property
    def names(self) -> tuple[str, ...]:
        return (BENIGN, *self.families)

    @property
    def synthetic(self) -> bool:
        return any(family.startswith(SYNTHETIC_PREFIX) for family in self.families)

    def targets(self, labels: NDArray[np.str_]) -> NDArray[np.int64]:
        """Each normalised label's class, `UNKNOWN_TARGET` or `UNMAPPED_TARGET`."""
        index = {stored_meaning(name): target for target, name in enumerate(self.names)}
        index = {UNKNOWN: UNKNOWN_TARGET} | index | {BENIGN: BENIGN_TARGET, UNLABELLED: UNMAPPED_TARGET}
        distinct, position = np.unique(labels, return_inverse=True)
        found = [index.get(self.resolve(label), UNMAPPED_TARGET) for label in distinct.tolist()]
        return np.array(found, dtype=np.int64)[position]

    def resolve(self, label: str) -> str:
        """The class that a normalised label stands for. Only that can be compared with `BENIGN`."""
        name = label if label in self.aliases else stored_meaning(label)
        return stored_meaning(self.aliases.get(name, name))

    def resolve_aliases(self, labels: NDArray[np.str_]) -> NDArray[np.str_]:
        """`resolve` for many labels."""
        distinct, position = np.unique(labels, return_inverse=True)
        return np.array([self.resolve(label) for label in distinct.tolist()], dtype=str)[position]

    def resolve_counts(self, counts: Mapping[str, int]) -> Counter[str]:
        resolved = Counter[str]()
        for label, count in counts.items():
            resolved[self.resolve(label)] += count
        return resolved

    def labels_of(self, targets: NDArray[np.int64]) -> NDArray[np.str_]:
        """The reverse of `targets`, for targets that are mapped.

        A model may have a family such as `legitimate` or `-1`. That is benign, and this names no family.
        """
        meanings = [*map(stored_meaning, self.names), UNKNOWN]  # `UNKNOWN_TARGET` picks the last
        return np.array([UNKNOWN if meaning == UNLABELLED else meaning for meaning in meanings])[targets]

    @property
    def mistaken_families(self) -> list[str]:
        """The families of a stored model that are no ransomware by their names."""
        return [family for family in self.families if stored_meaning(family) in (BENIGN, UNLABELLED)]
