"""The default defence: a chain of stages, each of which sees the updates that those before it let pass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.fed_lsae import FedLsae
from fedra.defense.rule import Inspection
from fedra.defense.stage import Assessment, ReferenceBatch, Stage, StageInput
from fedra.defense.stages import direction, fit, latent, level, measure_baseline_norm, ranking, size, trigger
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, Update, Verdict, fedavg_weights

STAGES: Mapping[str, Stage] = {
    "size": size,
    "cka": latent,
    "trigger": trigger,
    "ranking": ranking,
    "direction": direction,
    "fit": fit,
    "level": level,
}
"""In order, by the name of their score."""


@dataclass
class UpdateState:
    """An update, and what the stages have found about it so far."""

    update: Update
    findings: dict[str, Assessment] = field(default_factory=dict)

    @property
    def standing(self) -> bool:
        return not any(finding.rejected for finding in self.findings.values())

    def verdict(self, weight: float) -> Verdict:
        scores = {name: finding.score for name, finding in self.findings.items()}
        reasons = tuple(finding.reason for finding in self.findings.values() if finding.reason)
        return Verdict(self.update.site, self.standing, weight, scores, reasons)


class Layered:
    needs_reference = True

    def __init__(self, stages: Mapping[str, Stage] = STAGES) -> None:
        self._stages = stages

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        start = FedLsae().warm_up(plan, reference, weights, seed)
        return replace(start, defense={**start.defense, **measure_baseline_norm(plan, reference, seed)})

    def inspect(self, inspection: Inspection) -> Decision:
        cases, state = [UpdateState(update) for update in inspection.updates], dict(inspection.state)
        probe, standing, corrections = ReferenceBatch.of(inspection), cases, []
        for name, stage in self._stages.items():
            findings = stage(_stage_input(inspection, probe, standing))
            state |= findings.notes
            if findings.correction is not None:
                corrections.append(findings.correction)
            for case, finding in zip(standing, findings.each, strict=bool(findings.each)):
                case.findings[name] = finding
            if not (standing := [case for case in standing if case.standing]):
                return Decision([case.verdict(0) for case in cases], state)
        docket = _stage_input(inspection, probe, standing)
        sites = [case.update.site for case in standing]
        weights = dict(zip(sites, (docket.shares * docket.scales).tolist(), strict=True))
        aggregate = sum(corrections, inspection.weights + docket.mean_change()) if corrections else None
        return Decision([case.verdict(weights.get(case.update.site, 0)) for case in cases], state, aggregate)


def _stage_input(inspection: Inspection, probe: ReferenceBatch, cases: list[UpdateState]) -> StageInput:
    updates = [case.update for case in cases]
    scales = np.array([math.prod(finding.scale for finding in case.findings.values()) for case in cases])
    weights = fedavg_weights(updates) * [
        math.prod(f.weight for f in case.findings.values()) for case in cases
    ]
    return StageInput(replace(inspection, updates=updates), probe, scales, weights / weights.sum())
