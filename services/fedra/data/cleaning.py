"""What must be taken out of data before it can be trusted to train or to test."""

import shlex
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedra.data.label_columns import name_words
from fedra.data.samples import Samples, first_occurrences, row_hashes
from fedra.data.schema import is_pe
from fedra.errors import DataError

_ID_WORDS = frozenset({"id", "idx", "index", "key", "no", "nr", "row", "serial", "uid", "unnamed"})
_LABEL_WORDS = frozenset(
    {"attack", "benign", "category", "class", "family", "goodware", "label", "legitimate", "malicious",
     "malware", "ransomware", "target", "type", "verdict", "y"}
)  # fmt: skip
_COUNT_WORDS = frozenset({"count", "n", "nb", "num", "number", "total"})
_UNHEADED_FIRST = "column 1"
"""What a first column without a header is called. pandas and R put their row numbers there."""
_ENOUGH_ROWS = 50
"""With fewer benign or ransomware rows than this, an honest feature can part the two by chance."""
_NEARLY_ALL = 0.99


def distinct(
    samples: Samples, say: Callable[[str], None], has_fuller: NDArray[np.bool_] | None = None
) -> Samples:
    """Each row once, in order. Equal rows under different labels are reported and stay, once per label.

    `has_fuller` marks the rows that another row repeats with more fields.
    """
    hashes = row_hashes(samples.values)
    rows = np.arange(len(samples)) if has_fuller is None else np.flatnonzero(~has_fuller)
    kept = rows[first_occurrences(hashes[rows], samples.labels[rows])]
    repeats = len(samples) - len(kept)
    if repeats:
        say(f"{repeats:,} of {len(samples):,} samples repeat another and count once")
    _report_conflicts(samples, hashes, kept, say)
    return samples.take(kept) if repeats else samples


def _report_conflicts(
    samples: Samples, hashes: NDArray[np.uint64], kept: NDArray[np.intp], say: Callable[[str], None]
) -> None:
    _, row_codes = np.unique(hashes, return_inverse=True)
    conflicts = np.flatnonzero(np.bincount(row_codes[kept]) > 1)
    examples = []
    for conflict in conflicts[:3]:
        rows = np.flatnonzero(row_codes == conflict)
        examples.append(f"sample {rows[0] + 1} is {' and '.join(np.unique(samples.labels[rows]))}")
    if shown := "; ".join(examples):
        say(f"{len(conflicts):,} samples have conflicting labels and count once under each: {shown}")


def refuse_leaks(samples: Samples) -> None:
    """Stop at columns that are an id or give the label away. A PE table has none: its fields are known."""
    if is_pe(samples.fields):
        return
    clean = samples.benign
    _, label = np.unique(samples.labels, return_inverse=True)
    leaks = {}
    for name, column in zip(samples.fields, samples.values.T, strict=True):
        words = name_words(name)
        values = np.nan_to_num(column, nan=-1)  # a gap gives a label away as well as a code does
        if _is_id(values, named=not _ID_WORDS.isdisjoint(words[-1:]), headed=name != _UNHEADED_FIRST):
            leaks[name] = "is an id"
        elif _tells_label(values, clean, label, words):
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
    values: NDArray[np.float64], clean: NDArray[np.bool_], label: NDArray[np.intp], words: list[str]
) -> bool:
    """One value means benign and no other does, and the column looks like a code, not like a measurement."""
    if clean.all() or not clean.any() or not _COUNT_WORDS.isdisjoint(words):
        return False
    code = np.median(values[clean])
    if min((values[clean] == code).mean(), (values[~clean] != code).mean()) < _NEARLY_ALL:
        return False
    named = not _LABEL_WORDS.isdisjoint(words)
    if named or min(clean.sum(), (~clean).sum()) < _ENOUGH_ROWS:
        return named
    of_label = np.zeros(label.max() + 1)
    of_label[label] = values
    follows_label = (of_label[label] == values).mean() >= _NEARLY_ALL
    codes = np.unique(values)
    starts_low = abs(codes[0]) <= 1  # classes are numbered from 0 or 1, and a count of 221 is none
    numbered = (np.diff(codes) == 1).all() and len(codes) <= (~clean).sum() / 10
    if len(codes) > 2 and follows_label and label.max() > 1:
        return True
    return bool(starts_low and (follows_label or numbered))
