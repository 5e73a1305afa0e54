"""A column or key of labels. Its name says which way round 0 and 1 are meant."""

import re
from enum import Enum, auto

from fedra.data.labels import (
    BENIGN,
    CLEAN_WORDS,
    FALSE_WORDS,
    LABEL_COLUMNS,
    MISSING,
    SAMPLE_WORDS,
    THREAT_WORDS,
    TRUE_WORDS,
    UNKNOWN,
    UNLABELLED,
    checked_label,
    spelling,
)
from fedra.errors import DataError

_CLEAN_NAMES = frozenset(
    {*CLEAN_WORDS, "allowed", "allowlist", "allowlisted", "genuine", "innocent", "ok", "trusted",
     "uninfected", "whitelist", "whitelisted"}
)  # fmt: skip
_NEGATIONS = frozenset({"free", "no", "non", "not", "without"})
_FILLERS = frozenset({*SAMPLE_WORDS, "flag", "is", "known"})
_RUN_TOGETHER = re.compile(
    f"(is|known)?(no[nt]?)?({'|'.join(sorted({*_CLEAN_NAMES, *THREAT_WORDS}))})"
    f"({'|'.join(sorted({*_FILLERS, 'free', 'label'}))})?"
)
_FLAGS = dict.fromkeys(("1", *TRUE_WORDS), True) | dict.fromkeys(("0", *FALSE_WORDS), False)
_NUMBER = re.compile(r"[-+]?[\d.,]+")


class _OneMeans(Enum):
    RANSOMWARE = auto()
    CLEAN = auto()
    EITHER = auto()


def name_words(name: str) -> list[str]:
    """The words of a column's name, in lower case: `isClean` and `IS_CLEAN` have the same."""
    words: list[str] = []
    for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        parts = _RUN_TOGETHER.fullmatch(word)
        words += filter(None, parts.groups()) if parts else [word]
    return words


def _one_means(name: str) -> _OneMeans:
    words = set(name_words(name)) - _FILLERS
    negated = not words.isdisjoint(_NEGATIONS)
    words -= _NEGATIONS
    if words and words <= _CLEAN_NAMES:
        return _OneMeans.RANSOMWARE if negated else _OneMeans.CLEAN
    if words and words <= set(THREAT_WORDS):
        return _OneMeans.CLEAN if negated else _OneMeans.RANSOMWARE
    # `clean_label` may hold labels that were cleaned, and `malware_or_not` may be either way round.
    return _OneMeans.EITHER if negated or words & _CLEAN_NAMES else _OneMeans.RANSOMWARE


def may_hold_labels(name: str) -> bool:
    """Whether a column is named like one of labels, or for one of the classes."""
    words = set(name_words(name)) - _FILLERS - _NEGATIONS
    return bool(words) and words <= {*LABEL_COLUMNS, *_CLEAN_NAMES, *THREAT_WORDS}


def disagreement(first: str, other: str) -> str:
    """The refusal of a clean sample whose family is given as `unknown`."""
    return f"its {first} means ransomware, but its {other} says clean: choose one with --label-column"


class LabelColumn:
    """Reads the cells of one column of a table or a list, or the values of one key of records."""

    def __init__(self, name: str, allows_gaps: bool = False) -> None:
        """With `allows_gaps`, a missing value is `UNLABELLED`. Without, it is refused."""
        self.name = name
        self._one_means = _one_means(name)
        self._allows_gaps = allows_gaps
        self._labels: dict[str, str] = {}

    def label(self, cell: str) -> str:
        if cell not in self._labels:
            self._labels[cell] = self._read(cell)
        return self._labels[cell]

    def check_whole(self, source: object) -> None:
        """Refuse what only all cells together show: beside 1 alone, -1 is often the other class."""
        if set(map(spelling, self._labels)) in ({"-1", "1"}, {"-1", "+1"}):
            raise DataError(
                f"{source}: {self.name} has only 1 and -1, so -1 may mean clean, ransomware or unlabelled: "
                "write benign, unknown or unlabelled in place of the numbers"
            )

    def _read(self, cell: str) -> str:
        word = spelling(cell)
        if word in MISSING:
            if self._allows_gaps:
                return UNLABELLED
            raise DataError(
                f"{cell!r} is no label: write benign, a family, unknown for ransomware of no known family, "
                "or unlabelled"
            )
        label = checked_label(cell)
        if self._one_means is _OneMeans.RANSOMWARE or label == UNLABELLED:
            return label
        if self._one_means is _OneMeans.CLEAN and word in _FLAGS:
            return BENIGN if _FLAGS[word] else UNKNOWN
        if word in _FLAGS or _NUMBER.fullmatch(word):
            raise DataError(
                f"{cell!r} may mean clean or ransomware under the name {self.name}: name the column "
                "is_benign if it has 1 for clean and 0 for ransomware, or label if 0 is clean"
            )
        return label
