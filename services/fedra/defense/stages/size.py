"""An update may not be much longer than the others."""

import numpy as np

from fedra.defense.reference import mapped
from fedra.defense.stages.stage import Docket, Finding, Findings
from fedra.features.samples import Samples
from fedra.learning.plan import Plan
from fedra.learning.rounds import State
from fedra.learning.training import train

SHORTEN_ABOVE = 1.3
REJECT_ABOVE = 12.0
"""Times the usual length."""
STRIDE_SHARE = 0.25
"""The usual length is the median, but at least this share of a first round's.

Once most sites have little left to learn, the median falls towards zero, and a site with a new family must
still be heard.
"""


def measure_stride(plan: Plan, reference: Samples | None, seed: int) -> State:
    (rows, targets), start = mapped(plan, reference), plan.network.initial(seed)
    return {"stride": np.array([np.linalg.norm(train(plan, start, rows.values, targets, seed) - start)])}


def size(docket: Docket) -> Findings:
    inspection = docket.inspection
    start = inspection.weights.astype(np.float64)
    lengths = np.array([np.linalg.norm(update.weights - start) for update in inspection.updates])
    usual = max(np.quantile(lengths, 0.5, method="lower"), STRIDE_SHARE * docket.stride)
    return Findings([_judge(ratio) for ratio in (lengths / (usual or 1)).tolist()])


def _judge(ratio: float) -> Finding:
    if ratio <= SHORTEN_ABOVE:
        return Finding(ratio)
    reason = f"it is {ratio:.3g} times as long as the usual update"
    if ratio > REJECT_ABOVE:
        return Finding(ratio, reason, rejected=True)
    return Finding(ratio, f"{reason}, and was shortened", scale=SHORTEN_ABOVE / ratio)
