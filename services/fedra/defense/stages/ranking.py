"""A site's model must still rank ransomware above clean samples.

An honest site that holds one class shifts all scores and blurs their order. False labels destroy it.
"""

import numpy as np

from fedra.defense.stages.probe import Probe
from fedra.defense.stages.stage import Docket, Finding, Findings
from fedra.learning.network import Vector

REJECT_BELOW = 0.15
FULL_WEIGHT = 0.5
"""Shares of the usual skill, in this round or as a running score, whichever is lower."""
_CHANCE = 0.1
"""Skill that a model can have by luck."""


def ranking(docket: Docket) -> Findings:
    if docket.probe.blind:
        return Findings()
    skills = np.array([_skill(docket.probe, model) for model in docket.models()])
    usual = max(_skill(docket.probe, docket.inspection.weights), np.quantile(skills, 0.5, method="higher"))
    kept = (1 - (usual - skills) / max(usual, _CHANCE)).clip(-1, 1)
    running = docket.running("ranking", kept)
    scores = np.minimum(kept, running).tolist()
    return Findings([_judge(score) for score in scores], docket.note("ranking", running))


def _skill(probe: Probe, weights: Vector) -> float:
    """1 if every ransomware sample scores far above every clean one, 0 for chance, -1 for the reverse."""
    margins = probe.answers(weights)[:, 0]
    return float(np.tanh((margins[~probe.clean, None] - margins[probe.clean]) / 2).mean())


def _judge(score: float) -> Finding:
    cause = f"its model ranks the reference samples with {max(score, 0):.0%} of the usual skill"
    if score < REJECT_BELOW:
        return Finding(score, cause, rejected=True)
    return Finding.weighted(score, min(score / FULL_WEIGHT, 1), cause)
