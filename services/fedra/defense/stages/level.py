"""If the averaged model's scores have all slid one way, move them back.

Ranking cannot see such a shift, and no single update need be to blame for it.
"""

import numpy as np

from fedra.defense.stages.stage import Docket, Finding, Findings
from fedra.learning.network import Vector
from fedra.learning.plan import Plan

TOLERATED = 0.08
"""The reference loss may stay this far above the best shift's: a small set does not fix the level exactly."""
_SHIFTS = np.arange(-120, 121) / 10


def level(docket: Docket) -> Findings:
    probe = docket.probe
    if probe.blind:
        return Findings()
    shifted = probe.answers(docket.inspection.weights + docket.mean_change())[:, 0] + _SHIFTS[:, None]
    alarms, misses = np.logaddexp(0, shifted[:, probe.clean]), np.logaddexp(0, -shifted[:, ~probe.clean])
    losses = (alarms.mean(axis=1) + misses.mean(axis=1)) / 2
    shift: float = min(_SHIFTS[losses <= losses.min() + TOLERATED].tolist(), key=abs)
    if not shift:
        return Findings([Finding(0)] * len(docket.shares))
    finding = Finding(shift, f"the averaged model's log-odds were off, and were moved by {shift:+.1f}")
    return Findings([finding] * len(docket.shares), correction=-shift * to_benign(probe.plan))


def to_benign(plan: Plan) -> Vector:
    """The change that lowers every sample's log-odds of ransomware by one."""
    change = np.zeros(plan.network.size, dtype=np.float32)
    plan.network.split(change)[-1][0] = -1 if plan.head == "split" else 1
    return change
