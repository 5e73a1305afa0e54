"""What sites report about a model, and what can be concluded when some of them lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.errors import ModelError
from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
from fedra.learning.model import Model, probability
from fedra.learning.plan import Plan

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
        if self.correct > self.samples:
            raise ModelError("the report counts more correct samples than samples")

    @property
    def samples(self) -> int:
        return int(self.clean.sum() + self.ransomware.sum())

    @classmethod
    def of(cls, model: Model, held_out: Samples) -> Self:
        predictions = model.predict(held_out.values)
        bins, clean = np.digitize(predictions.margins, EDGES), held_out.labels == BENIGN
        return cls(
            np.bincount(bins[clean], minlength=len(EDGES) + 1),
            np.bincount(bins[~clean], minlength=len(EDGES) + 1),
            int((predictions.labels == held_out.labels).sum()),
        )


def choose_threshold(plan: Plan, reports: Sequence[Report]) -> float:
    """The median of the thresholds at which each site meets the plan's false-alarm rate."""
    clean = [report.clean for report in reports if report.clean.any()]
    if plan.false_alarms is None or not clean:
        return 0.5
    edges = [EDGES[min((_above(counts) > plan.false_alarms).sum(), len(EDGES) - 1)] for counts in clean]
    return float(probability(np.median(edges)))


def combine(reports: Sequence[Report], threshold: float) -> dict[str, float]:
    """Accuracy, RDR and BDR as medians over the sites. A figure that no site can give is left out."""
    edge = int(np.abs(probability(EDGES) - threshold).argmin())
    figures = {
        "accuracy": [report.correct / report.samples for report in reports if report.samples],
        "rdr": [_above(report.ransomware)[edge] for report in reports if report.ransomware.any()],
        "bdr": [1 - _above(report.clean)[edge] for report in reports if report.clean.any()],
    }
    return {name: float(np.median(values)) for name, values in figures.items() if values}


def _above(counts: Histogram) -> NDArray[np.float64]:
    """The share of samples at or above each edge."""
    shares: NDArray[np.float64] = 1 - counts.cumsum()[:-1] / counts.sum()
    return shares
