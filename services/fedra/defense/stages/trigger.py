"""An update must not hang on a handful of inputs that the other sites leave alone.

That is how a backdoor's trigger is learnt. A new family differs in many inputs, and leans on none so much.
"""

import numpy as np

from fedra.defense.stages.stage import Docket, Finding, Findings

HANDFUL = 4
CROWD = 12
"""The handful of inputs that moved most is compared with the input of this rank."""
SHARED = 1.5
"""An input's move counts as far as it exceeds this many times the median site's."""
REJECT_ABOVE = 0.018
"""The running lead of the handful, in strides."""
ACCOMPLICE_ABOVE = 0.003
"""The same, if half of the handful is a rejected site's. A site with little ransomware plants less."""
FULL_WIDTH = 512
"""With fewer inputs, each carries more of an honest update, and a lead counts for less in proportion."""
_REASON = "it hangs on a few inputs that other sites leave alone, as a backdoor does"


def trigger(docket: Docket) -> Findings:
    network, stride = docket.inspection.plan.network, docket.stride
    start = network.split(docket.inspection.weights)[0]
    moves = np.array([np.linalg.norm(network.split(model)[0] - start, axis=0) for model in docket.models()])
    if not stride or moves.shape[1] < 2 * CROWD:
        return Findings()
    own = moves - SHARED * np.median(moves, axis=0)
    handfuls = np.argsort(own, kind="stable")[:, -HANDFUL:]
    ahead = np.take_along_axis(own, handfuls, axis=1).mean(axis=1) - np.sort(moves)[:, -CROWD]
    leads = docket.running("trigger", ahead.clip(min=0) / stride * min(moves.shape[1] / FULL_WIDTH, 1))
    suspected = np.isin(handfuls, handfuls[leads > REJECT_ABOVE]).mean(axis=1) >= 0.5
    rejected = suspected & (leads > ACCOMPLICE_ABOVE)
    findings = [
        Finding(lead, _REASON if guilty else "", rejected=guilty)
        for lead, guilty in zip(leads.tolist(), rejected.tolist(), strict=True)
    ]
    return Findings(findings, docket.note("trigger", leads))
