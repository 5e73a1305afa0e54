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


def trigger(docket: Docket) -> Findings:
    network, stride = docket.inspection.plan.network, docket.stride
    start = network.split(docket.inspection.weights)[0]
    moves = np.array([np.linalg.norm(network.split(model)[0] - start, axis=0) for model in docket.models()])
    if not stride or moves.shape[1] < 2 * CROWD:
        return Findings()
    own = np.sort(moves - SHARED * np.median(moves, axis=0))[:, -HANDFUL:].mean(axis=1)
    leads = docket.running("trigger", (own - np.sort(moves)[:, -CROWD]).clip(min=0) / stride)
    return Findings([_judge(lead) for lead in leads.tolist()], docket.note("trigger", leads))


def _judge(lead: float) -> Finding:
    if lead <= REJECT_ABOVE:
        return Finding(lead)
    return Finding(
        lead, "it hangs on a few inputs that other sites leave alone, as a backdoor does", rejected=True
    )
