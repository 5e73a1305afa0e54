"""The coordinate-wise median and trimmed mean (Yin et al., 2018). They name no culprit."""

import numpy as np

from fedra.defense.rule import POISONED_SHARE, Inspection, NoWarmUp
from fedra.learning.rounds import Decision, Verdict


class Median(NoWarmUp):
    def inspect(self, inspection: Inspection) -> Decision:
        return _trimmed(inspection, (len(inspection.updates) - 1) // 2)


class TrimmedMean(NoWarmUp):
    def inspect(self, inspection: Inspection) -> Decision:
        return _trimmed(inspection, int(POISONED_SHARE * len(inspection.updates)))


def _trimmed(inspection: Inspection, cut: int) -> Decision:
    """The mean of each weight without its `cut` lowest and `cut` highest values."""
    updates = inspection.updates
    ordered = np.sort(np.stack([update.weights for update in updates], axis=1), axis=1)
    middle = ordered[:, cut : len(updates) - cut].mean(axis=1, dtype=np.float64)
    verdicts = [Verdict(update.site, True, 1 / len(updates)) for update in updates]
    return Decision(verdicts, aggregate=middle.astype(np.float32))
