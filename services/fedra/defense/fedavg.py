"""Plain FedAvg, over everyone or over the updates that a rule has chosen."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedra.defense.rule import Inspection, NoWarmUp
from fedra.learning.rounds import Decision, Update, Verdict, fedavg_weights

Scores = NDArray[np.float64]
"""One number per update."""
Mask = NDArray[np.bool_]


class FedAvg(NoWarmUp):
    """No defence: every update counts, by its share of the samples."""

    def inspect(self, inspection: Inspection) -> Decision:
        return Decision(average(inspection.updates, np.ones(len(inspection.updates), dtype=bool), {}, ""))


def shares_among(updates: Sequence[Update], kept: Mask) -> Scores:
    """FedAvg's weights over the kept updates, and zero for the others."""
    weights = np.zeros(len(updates))
    if kept.any():
        weights[kept] = fedavg_weights(list(compress(updates, kept)))
    return weights


def average(updates: Sequence[Update], kept: Mask, scores: Mapping[str, Scores], why: str) -> list[Verdict]:
    """Verdicts that average the kept updates, and reject the others for one reason."""
    return weighted(updates, shares_among(updates, kept), kept, scores, why)


def weighted(
    updates: Sequence[Update], weights: Scores, kept: Mask, scores: Mapping[str, Scores], why: str
) -> list[Verdict]:
    return [
        Verdict(
            update.site,
            bool(kept[index]),
            float(weights[index]),
            {name: float(values[index]) for name, values in scores.items()},
            () if kept[index] else (why,),
        )
        for index, update in enumerate(updates)
    ]
