"""What sites report about a model, and what can be concluded when some of them lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import UNKNOWN
from fedra.data.samples import Samples
from fedra.errors import ModelError
from fedra.learning.model import Model, probability

EDGES = np.linspace(-16, 16, 129)
"""The margins at which histogram bins meet. The first and the last bin are open-ended."""

Histogram = NDArray[np.int64]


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
        bins = np.digitize(predictions.margins, EDGES)
        clean = held_out.benign
        unnamed = held_out.labels == UNKNOWN  # for these, any family is right
        correct = np.where(unnamed, predictions.flagged, predictions.labels == held_out.labels)
        return cls(
            np.bincount(bins[clean], minlength=len(EDGES) + 1),
            np.bincount(bins[~clean], minlength=len(EDGES) + 1),
            int(correct.sum()),
        )


def choose_threshold(model: Model, reports: Sequence[Report]) -> float:
    """The median of the thresholds that the sites need for the plan's false-alarm rate.

    Every site has one vote, whatever its counts, and a site without clean samples votes for the lowest
    threshold. While fewer than half lie, the result lies between two honest votes.
    """
    plan = model.plan
    if plan.false_alarms is None or not reports:
        return plan.lowest_threshold
    votes = [_needed(report.clean, plan.false_alarms) for report in reports]
    return max(float(np.quantile(votes, 0.5, method="lower")), plan.lowest_threshold)


def combine(reports: Sequence[Report], threshold: float) -> dict[str, float]:
    """Accuracy, RDR and BDR as medians over the sites. A figure that most sites cannot give is left out."""
    edge = int(np.abs(probability(EDGES) - threshold).argmin())
    figures = {
        "accuracy": [report.correct / report.samples for report in reports if report.samples],
        "rdr": [_share_above(report.ransomware, edge) for report in reports if report.ransomware.any()],
        "bdr": [1 - _share_above(report.clean, edge) for report in reports if report.clean.any()],
    }
    return {name: float(np.median(rates)) for name, rates in figures.items() if 2 * len(rates) > len(reports)}


def _needed(clean: Histogram, false_alarms: float) -> float:
    """The lowest score that a site's share of false alarms, and one stray sample more, lie above."""
    counts = clean.astype(np.float64)
    too_many = counts.sum() - counts.cumsum()[:-1] > false_alarms * counts.sum() + 1
    return float(probability(EDGES)[min(too_many.sum(), len(EDGES) - 1)])


def _share_above(counts: Histogram, edge: int) -> float:
    return float(counts[edge + 1 :].sum(dtype=np.float64) / counts.sum(dtype=np.float64))
