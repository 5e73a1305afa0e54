"""A site's model must still rank ransomware above clean samples.

An honest site that holds one class shifts all scores and keeps their order. False labels destroy it.
"""

import numpy as np

from fedra.defense.stages.probe import Probe
from fedra.defense.stages.stage import Docket, Finding, Findings
from fedra.learning.network import Vector

KEEP_AT_LEAST = 0.5
"""The share of the usual skill that a site must show, in this round and on its running score."""
_CHANCE = 0.1
"""Skill that a model can have by luck."""


def ranking(docket: Docket) -> Findings:
    if docket.probe.blind:
        return Findings()
    skills = np.array([_skill(docket.probe, model) for model in docket.models()])
    usual = max(_skill(docket.probe, docket.inspection.weights), np.quantile(skills, 0.5, method="higher"))
    kept = (1 - (usual - skills) / max(usual, _CHANCE)).clip(-1, 1)
    running = docket.running("ranking", kept)
    findings = [
        _judge(now, over_time) for now, over_time in zip(kept.tolist(), running.tolist(), strict=True)
    ]
    return Findings(findings, docket.note("ranking", running))


def _skill(probe: Probe, weights: Vector) -> float:
    """1 if every ransomware sample scores far above every clean one, 0 for chance, -1 for the reverse."""
    margins = probe.answers(weights)[:, 0]
    return float(np.tanh((margins[~probe.clean, None] - margins[probe.clean]) / 2).mean())


def _judge(now: float, running: float) -> Finding:
    score = min(now, running)
    if score >= KEEP_AT_LEAST:
        return Finding(score)
    when = "" if now < KEEP_AT_LEAST else "over recent rounds "
    reason = (
        f"{when}it tells ransomware from clean reference samples {max(score, 0):.0%} as well as the others"
    )
    return Finding(score, reason, rejected=True)
