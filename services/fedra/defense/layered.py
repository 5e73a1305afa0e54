"""The default defence: a chain of stages, each of which sees the updates that those before it let pass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.fed_lsae import FedLsae
from fedra.defense.rule import Inspection
from fedra.defense.stage import Assessment, ReferenceBatch, Stage, StageInput
from fedra.defense.stages import (
    STAGES,
    measure_baseline_norm,
)
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import Checkpoint, Decision, Update, Verdict, fedavg_weights


@dataclass
class UpdateState:
    """An update, and what the stages have found about it so far."""

    update: Update
    assessments: dict[str, Assessment] = field(default_factory=dict)

    @property
    def accepted(self) -> bool:
        return not any(one.rejected for one in self.assessments.values())

    @property
    def scale(self) -> float:
        return math.prod(one.scale for one in self.assessments.values())

    @property
    def weight(self) -> float:
        return math.prod(one.weight for one in self.assessments.values())

    def verdict(self, weight: float) -> Verdict:
        scores = {name: one.score for name, one in self.assessments.items()}
        reasons = tuple(one.reason for one in self.assessments.values() if one.reason)
        return Verdict(self.update.site, self.accepted, weight, scores, reasons)


class Layered:
    """The default defence: Fed-LSAE's warm-up, and then the stages in each round."""

    needs_reference = True

    def __init__(self, stages: Mapping[str, Stage] = STAGES) -> None:
        self._stages = stages

    def warm_up(self, plan: Plan, reference: Samples | None, weights: Vector, seed: int) -> Checkpoint:
        start = FedLsae().warm_up(plan, reference, weights, seed)
        return replace(start, defense={**start.defense, **measure_baseline_norm(plan, reference, seed)})

    def inspect(self, inspection: Inspection) -> Decision:
        batch = ReferenceBatch.of(inspection)
        updates = [UpdateState(update) for update in inspection.updates]
        accepted = updates
        state = dict(inspection.state)
        corrections = []
        for name, stage in self._stages.items():
            output = stage(_stage_input(inspection, batch, accepted))
            state |= output.state
            if output.correction is not None:
                corrections.append(output.correction)
            for update, assessment in zip(accepted, output.each, strict=bool(output.each)):
                update.assessments[name] = assessment
            accepted = [update for update in accepted if update.accepted]
            if not accepted:
                return Decision([update.verdict(0) for update in updates], state)

        final = _stage_input(inspection, batch, accepted)
        sites = [one.update.site for one in accepted]
        weights = dict(zip(sites, (final.shares * final.scales).tolist(), strict=True))
        verdicts = [one.verdict(weights.get(one.update.site, 0)) for one in updates]
        aggregate = sum(corrections, inspection.weights + final.mean_change()) if corrections else None
        return Decision(verdicts, state, aggregate)


def _stage_input(inspection: Inspection, batch: ReferenceBatch, accepted: list[UpdateState]) -> StageInput:
    updates = [one.update for one in accepted]
    scales = np.array([one.scale for one in accepted])
    weights = fedavg_weights(updates) * [one.weight for one in accepted]
    return StageInput(replace(inspection, updates=updates), batch, scales, weights / weights.sum())
