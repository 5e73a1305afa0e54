"""An update may not be much longer than the others."""

import numpy as np

from fedra.defense.stages.stage import Docket, Finding, Findings

SHORTEN_ABOVE = 2.0
REJECT_ABOVE = 12.0
"""Times the median length. An honest site with more samples takes more steps, and so goes farther."""


def size(docket: Docket) -> Findings:
    start = docket.inspection.weights.astype(np.float64)
    lengths = np.array([np.linalg.norm(update.weights - start) for update in docket.inspection.updates])
    typical = np.quantile(lengths[lengths > 0], 0.5, method="lower") if lengths.any() else 1
    return Findings([_judge(ratio) for ratio in (lengths / typical).tolist()])


def _judge(ratio: float) -> Finding:
    if ratio <= SHORTEN_ABOVE:
        return Finding(ratio)
    reason = f"it is {ratio:.3g} times as long as the median update"
    if ratio > REJECT_ABOVE:
        return Finding(ratio, reason, rejected=True)
    return Finding(
        ratio, f"{reason}, and was shortened to {SHORTEN_ABOVE:g} times", scale=SHORTEN_ABOVE / ratio
    )
