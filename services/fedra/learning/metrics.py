"""A model's quality on labelled samples."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import BENIGN, UNKNOWN
from fedra.data.samples import Samples
from fedra.data.schema import is_pe
from fedra.learning.model import Model

Labels = NDArray[np.str_]

FALSE_ALARM_RATES = (0.01, 0.001)
TOO_FEW = "too few samples"


@dataclass(frozen=True)
class Rate:
    """A share, with the counts behind it."""

    count: int
    total: int

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix: `counts[i][j]` samples of `labels[i]` were given `labels[j]`. Benign is first."""

    labels: tuple[str, ...]
    counts: list[list[int]]

    def __post_init__(self) -> None:
        if {len(self.counts), *map(len, self.counts)} != {len(self.labels)}:
            raise ValueError("must have one row and one column per label")
        if any(min(row) < 0 for row in self.counts):
            raise ValueError("must have no negative count")

    @classmethod
    def of(cls, truth: Labels, said: Labels) -> Self:
        """Ransomware that is labelled `unknown` has no wrong family: any counts as `unknown`."""
        said = np.where((truth == UNKNOWN) & (said != BENIGN), UNKNOWN, said)
        labels, places = np.unique(np.concatenate([[BENIGN], truth, said]), return_inverse=True)
        rows, columns = np.split(places[1:], 2)
        cells = np.bincount(rows * len(labels) + columns, minlength=len(labels) ** 2)
        counts = cells.reshape(len(labels), -1)
        order = np.argsort(labels != BENIGN, kind="stable")
        return cls(tuple(labels[order].tolist()), counts[np.ix_(order, order)].tolist())

    def rates(self) -> dict[str, Rate]:
        """Accuracy, and the DRA paper's ransomware and benign detection rates."""
        counts = np.array(self.counts)
        return {
            "accuracy": Rate(int(counts.trace()), int(counts.sum())),
            "rdr": Rate(int(counts[1:, 1:].sum()), int(counts[1:].sum())),
            "bdr": Rate(int(counts[0, 0]), int(counts[0].sum())),
        }

    def by_class(self) -> dict[str, dict[str, Rate]]:
        """For each class that has samples. F1 is a rate too: twice the hits, of samples plus verdicts."""
        verdict_counts = np.sum(self.counts, axis=0).tolist()
        rates = {}
        for place, (label, row) in enumerate(zip(self.labels, self.counts, strict=True)):
            hits, samples, verdicts = row[place], sum(row), verdict_counts[place]
            if samples:
                rates[label] = {
                    "precision": Rate(hits, verdicts),
                    "recall": Rate(hits, samples),
                    "f1": Rate(2 * hits, samples + verdicts),
                    "flagged": Rate(sum(row[1:]), samples),
                }
        return rates

    def metrics(self) -> dict[str, float]:
        """The rates, and averages over the classes. A figure with no samples behind it is left out."""
        figures = {name: rate.value for name, rate in self.rates().items() if rate.value is not None}
        if classes := self.by_class().values():
            values = {name: [c[name].value or 0 for c in classes] for name in ("precision", "recall", "f1")}
            figures |= {f"macro_{name}": float(np.mean(each)) for name, each in values.items()}
            sizes = [rates["recall"].total for rates in classes]
            figures["weighted_f1"] = float(np.average(values["f1"], weights=sizes))
        return figures


def confusion(model: Model, samples: Samples) -> Confusion:
    truth = samples.resolved(model.plan.classes).labels
    return Confusion.of(truth, model.predict_samples(samples).labels)


def headline(model: Model, samples: Samples) -> dict[str, float]:
    """Accuracy, macro F1, RDR and BDR. A rate with no samples behind it is left out."""
    figures = confusion(model, samples).metrics()
    return {name: figures[name] for name in ("accuracy", "macro_f1", "rdr", "bdr") if name in figures}


def false_alarms_by_kind(samples: Samples, flagged: NDArray[np.bool_]) -> dict[str, Rate]:
    """The clean EXEs and DLLs that are flagged. It is empty unless a clean row tells which it is."""
    clean = {kind: rows & samples.benign for kind, rows in samples.program_kinds().items()}
    if not is_pe(samples.fields) or not any(rows.any() for rows in clean.values()):
        return {}
    return {kind: Rate(int(flagged[rows].sum()), int(rows.sum())) for kind, rows in clean.items()}


def detection_at(false_alarms: float, clean: NDArray[np.float64], ransomware: NDArray[np.float64]) -> Rate:
    """The ransomware that scores above all but this share of the clean samples.

    If the share is less than one clean sample, it cannot be resolved, and the rate has no value.
    """
    allowed = math.floor(false_alarms * len(clean) + 1e-9)
    if not allowed:
        return Rate(0, 0)
    return Rate(int((ransomware > np.sort(clean)[-allowed - 1]).sum()), len(ransomware))


def evaluate(model: Model, samples: Samples) -> dict[str, Any]:
    """All that `fedra evaluate` finds, as plain values that are ready for JSON."""
    classes = model.plan.classes
    samples = samples.resolved(classes)
    found = model.predict_samples(samples)
    matrix = Confusion.of(samples.labels, found.labels)
    clean_margins, ransomware_margins = found.margins[samples.benign], found.margins[~samples.benign]
    by_kind = false_alarms_by_kind(samples, found.flagged)
    by_class = {
        label: {"in_model": label in classes.names} | {name: _plain(rate) for name, rate in rates.items()}
        for label, rates in matrix.by_class().items()
    }
    return {
        **dict.fromkeys(matrix.rates()),
        **matrix.metrics(),
        "samples": len(samples),
        "threshold": model.threshold,
        "counts": {name: _plain(rate) for name, rate in matrix.rates().items()},
        "false_alarms": {kind: _plain(rate) for kind, rate in by_kind.items()},
        "detection_at_false_alarms": {
            str(share): _plain(detection_at(share, clean_margins, ransomware_margins))
            for share in FALSE_ALARM_RATES
        },
        "classes": by_class,
        "confusion": vars(matrix),
        "flags": {name: int(rows.sum()) for name, rows in found.flags.items()},
    }


def _plain(rate: Rate) -> dict[str, Any]:
    if rate.value is None:
        return {"rate": None, "note": TOO_FEW}
    return {"rate": rate.value, "count": rate.count, "total": rate.total}
