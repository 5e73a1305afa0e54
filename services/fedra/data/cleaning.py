"""What must be taken out of data before it can be trusted to train or to test."""

import re
import shlex
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN, MISSING
from fedra.data.samples import Samples, row_hashes
from fedra.errors import DataError

_ID_WORDS = frozenset({"id", "idx", "index", "key", "no", "nr", "row", "serial", "uid", "unnamed"})
_LABEL_WORDS = frozenset(
    {"attack", "benign", "category", "class", "family", "label", "malicious", "malware", "ransomware",
     "target", "type", "verdict", "y"}
)  # fmt: skip
_UNHEADED_FIRST = "column 1"
"""What a first column without a header is called. pandas and R put their row numbers there."""
_ENOUGH_ROWS = 50
"""With fewer benign or ransomware rows than this, an honest feature can part the two by chance."""
_NEARLY_ALL = 0.99


def distinct(samples: Samples, say: Callable[[str], None]) -> Samples:
    """Each row once, in order. Equal rows under different labels are reported and stay, once per label."""
    names, label = np.unique(samples.labels, return_inverse=True)
    _, row = np.unique(row_hashes(samples.values), return_inverse=True)
    first = np.sort(np.unique(row * len(names) + label, return_index=True)[1])
    if repeats := len(samples) - len(first):
        say(f"{repeats:,} of {len(samples):,} samples repeat another and count once")
    if len(conflicts := np.flatnonzero(np.bincount(row[first]) > 1)):
        examples = (np.flatnonzero(row == conflict) for conflict in conflicts[:3])
        shown = "; ".join(
            f"sample {at[0] + 1} is {' and '.join(np.unique(samples.labels[at]))}" for at in examples
        )
        say(f"{len(conflicts):,} samples have conflicting labels and count once under each: {shown}")
    return samples.take(first) if repeats else samples


def refuse_unlabelled(labels: NDArray[np.str_]) -> None:
    """Stop at labels such as N/A, which would otherwise pass for a family of ransomware."""
    if len(rows := np.flatnonzero(np.isin(labels, MISSING))):
        raise DataError(
            f"{len(rows):,} samples have no label, such as sample {rows[0] + 1} with '{labels[rows[0]]}': "
            "remove them, or label them benign, with a family, or unknown for ransomware of no known family"
        )


def refuse_leaks(samples: Samples) -> None:
    """Stop at columns that are an id or give the label away. A PE table has none: its fields are known."""
    if samples.is_pe:
        return
    clean, label = samples.labels == BENIGN, np.unique(samples.labels, return_inverse=True)[1]
    leaks = {}
    for name, column in zip(samples.fields, samples.values.T, strict=True):
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        values = np.nan_to_num(column, nan=-1)  # a gap gives a label away as well as a code does
        if _is_id(values, named=not _ID_WORDS.isdisjoint(words[-1:]), headed=name != _UNHEADED_FIRST):
            leaks[name] = "is an id"
        elif _tells_label(values, clean, label, named=not _LABEL_WORDS.isdisjoint(words)):
            leaks[name] = "gives the label away"
    if leaks:
        causes = ", ".join(f"column {name} {cause}" for name, cause in leaks.items())
        fix = " ".join(f"--ignore-column {shlex.quote(name)}" for name in leaks)
        raise DataError(f"a model would learn nothing real, since {causes}: add {fix}")


def _is_id(values: NDArray[np.float64], named: bool, headed: bool) -> bool:
    """Whole numbers that hardly repeat, and are either called an id or count upwards in small steps."""
    if len(values) < 10 or (values != np.floor(values)).any():
        return False
    steps = np.diff(np.unique(values))
    if named:
        return len(steps) + 1 >= 0.9 * len(values)
    counts = (len(values) >= _ENOUGH_ROWS or not headed) and len(steps) + 1 >= _NEARLY_ALL * len(values)
    return bool(counts and np.median(steps) <= 2)


def _tells_label(
    values: NDArray[np.float64], clean: NDArray[np.bool_], label: NDArray[np.intp], named: bool
) -> bool:
    """One value means benign and no other does, and the column looks like a code, not like a measurement."""
    if clean.all() or not clean.any():
        return False
    code = np.median(values[clean])
    if min((values[clean] == code).mean(), (values[~clean] != code).mean()) < _NEARLY_ALL:
        return False
    if named or min(clean.sum(), (~clean).sum()) < _ENOUGH_ROWS:
        return named
    of_label = np.zeros(label.max() + 1)
    of_label[label] = values
    follows_label = (of_label[label] == values).mean() >= _NEARLY_ALL
    codes = np.unique(values)
    numbered = (np.diff(codes) == 1).all() and len(codes) <= (~clean).sum() / 10
    return bool(follows_label or numbered)
