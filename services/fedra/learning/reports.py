"""What sites report about a model, and what can be concluded when some of them lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import UNKNOWN
from fedra.data.samples import Samples
from fedra.errors import ModelError
from fedra.learning import baseline
from fedra.learning.model import Model, probability

EDGES = np.linspace(-16, 16, 129)
"""The margins at which histogram bins meet. The first and the last bin are open-ended."""

_ENOUGH_SAMPLES = 20
"""To extrapolate from."""
_SURE_MARGIN = 3.5
"""About where label smoothing leaves sure ransomware."""

Histogram = NDArray[np.int64]

BASELINE_FALSE_ALARMS = 0.0075
"""The share of the baseline's EXEs, and of its DLLs, that the threshold may flag."""


@dataclass(frozen=True, eq=False)
class Report:
    """A model's results on one site's held-out samples."""

    clean: Histogram
    ransomware: Histogram
    correct: int
    """Samples that were given the right label."""

    def __post_init__(self) -> None:
        if any(counts.shape != (len(EDGES) + 1,) for counts in (self.clean, self.ransomware)):
            raise ModelError("the report's histograms have the wrong number of bins")
        if min(self.clean.min(), self.ransomware.min(), self.correct) < 0:
            raise ModelError("the report has a negative count")
        if self.correct > self.samples:
            raise ModelError("the report counts more correct samples than samples")

    @property
    def samples(self) -> int:
        return int(sum(self.clean.tolist()) + sum(self.ransomware.tolist()))  # a liar's would overflow int64

    @classmethod
    def of(cls, model: Model, held_out: Samples) -> Self:
        predictions = model.predict_samples(held_out)
        clean = held_out.benign
        unnamed = held_out.labels == UNKNOWN  # for these, any family is right
        correct = np.where(unnamed, predictions.flagged, predictions.labels == held_out.labels)
        return cls(
            _histogram(predictions.margins[clean]),
            _histogram(predictions.margins[~clean]),
            int(correct.sum()),
        )


def choose_threshold(model: Model, reports: Sequence[Report]) -> float:
    """The lowest threshold that keeps the plan's false-alarm rate on the baseline, and by the sites' vote.

    Every site has one vote, whatever its counts, and a site without clean samples votes for the lowest
    threshold. While fewer than half lie, the median lies between two honest votes.
    """
    plan = model.plan
    if plan.false_alarms is None:
        return plan.lowest_threshold
    needed = [plan.lowest_threshold]
    if reports:
        votes = [_needed(_without_stray(report.clean), plan.false_alarms) for report in reports]
        needed.append(float(np.quantile(votes, 0.5, method="higher")))
    if plan.baseline:
        clean = baseline.pinned(plan.baseline).calibration
        margins = model.predict_samples(clean.padded(plan.fields)).margins
        # Mail carries EXEs, and many DLLs must not hide the alarms on them.
        needed += [
            _needed(_histogram(margins[rows]), BASELINE_FALSE_ALARMS)
            for rows in clean.program_kinds().values()
        ]
    return max(needed)


def combine(reports: Sequence[Report], threshold: float, reported_at: float = 0.5) -> dict[str, float]:
    """Accuracy, RDR and BDR as medians over the sites. A figure that most sites cannot give is left out."""
    start, edge = (int(np.abs(probability(EDGES) - one).argmin()) for one in (reported_at, threshold))
    figures = {
        "accuracy": [_accuracy(report, start, edge) for report in reports if report.samples],
        "rdr": [_share_above(report.ransomware, edge) for report in reports if report.ransomware.any()],
        "bdr": [1 - _share_above(report.clean, edge) for report in reports if report.clean.any()],
    }
    return {name: float(np.median(rates)) for name, rates in figures.items() if 2 * len(rates) > len(reports)}


def _accuracy(report: Report, start: int, edge: int) -> float:
    """The least that it can be at a higher threshold than the one at which the site counted."""
    gained, lost = (
        sum(counts[start + 1 : edge + 1].tolist()) for counts in (report.clean, report.ransomware)
    )
    return float(np.clip((report.correct + gained - lost) / report.samples, 0, 1))


def _histogram(margins: NDArray[np.float64]) -> Histogram:
    return np.bincount(np.digitize(margins, EDGES), minlength=len(EDGES) + 1)


def _without_stray(clean: Histogram) -> Histogram:
    """One sample that scores like sure ransomware may be mislabelled, and must not blind a model."""
    counts = clean.copy()
    counts[[place for place in np.flatnonzero(counts)[-1:] if place > np.digitize(_SURE_MARGIN, EDGES)]] -= 1
    return counts


def _needed(clean: Histogram, false_alarms: float) -> float:
    """The lowest score above which a new clean sample lies with no more than this chance.

    With k of n samples above a score, that chance is (k + 1) / (n + 1).
    Where even the highest sample leaves too much, the rest is extrapolated: calibrated scores make clean
    samples e times as rare with each unit of log-odds.
    """
    counts = clean.astype(np.float64)
    allowed = max(round(false_alarms * (counts.sum() + 1)) - 1, 0)
    too_many = counts.sum() - counts.cumsum()[:-1] > allowed
    edge = EDGES[min(too_many.sum(), len(EDGES) - 1)]
    shortfall = max(-math.log(false_alarms * (counts.sum() + 1)), 0) if counts.sum() >= _ENOUGH_SAMPLES else 0
    extrapolated = EDGES[np.digitize(min(edge + shortfall, _SURE_MARGIN), EDGES, right=True)]
    return float(probability(np.maximum(edge, extrapolated)))


def _share_above(counts: Histogram, edge: int) -> float:
    return float(counts[edge + 1 :].sum(dtype=np.float64) / counts.sum(dtype=np.float64))
