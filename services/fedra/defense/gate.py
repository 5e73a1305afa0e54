"""The release gate: a finished model's rates on the reference set, at the threshold that it ships with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fedra.data.samples import Samples
from fedra.defense.fedavg import Mask
from fedra.defense.reference import mapped
from fedra.learning import baseline
from fedra.learning.model import Model

_CHANCE_SAMPLES = 2
"""A rate may always fall by this many samples: on a small set, sound models differ by as much."""


class Floors(BaseModel):
    """The least that a model must reach to pass the gate."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rdr: float = Field(default=0.5, ge=0, le=1, description="The least share of ransomware flagged.")
    bdr: float = Field(default=0.75, ge=0, le=1, description="The least share of clean samples passed.")
    baseline: float = Field(
        default=0.99, ge=0, le=1, description="The least share of the baseline's EXEs passed."
    )
    family_recall: float = Field(default=0.2, ge=0, le=1, description="The least share of a family flagged.")
    family_samples: int = Field(default=5, ge=1, description="A family with fewer samples is not judged.")
    max_drop: float = Field(
        default=0.05, ge=0, le=1, description="How far a rate may lie below the best earlier release's."
    )


@dataclass(frozen=True)
class Judgement:
    """The gate's opinion of a model."""

    passed: bool
    reasons: tuple[str, ...]
    figures: dict[str, float]
    """`rdr`, `bdr`, `baseline`, and `recall:FAMILY` for each family that was judged."""


@dataclass(frozen=True)
class _Rate:
    title: str
    right: Mask
    floor: float


def judge(
    model: Model, reference: Samples, earlier: Sequence[Mapping[str, float]], floors: Floors
) -> Judgement:
    """Hold each rate to its floor, and to the best of the `figures` of all earlier releases."""
    figures, reasons = {}, []
    for name, rate in _rates(model, reference, floors).items():
        if not len(rate.right):
            reasons.append(f"the reference set has no samples to measure {rate.title} on")
            continue
        value = float(rate.right.mean())
        figures[name] = value
        allowed_drop = max(floors.max_drop, _CHANCE_SAMPLES / len(rate.right))
        best = max((release[name] for release in earlier if name in release), default=0)
        if value < rate.floor:
            reasons.append(f"{rate.title} is {value:.1%}, below the floor of {rate.floor:.1%}")
        elif round(best - value - allowed_drop, 9) > 0:
            reasons.append(f"{rate.title} is {value:.1%}, and an earlier release reached {best:.1%}")
    return Judgement(not reasons, tuple(reasons), figures)


def _rates(model: Model, reference: Samples, floors: Floors) -> dict[str, _Rate]:
    rows, _ = mapped(model.plan, reference.one_per_group())
    flagged = model.predict_samples(rows).flagged
    clean = rows.benign
    rates = {
        "rdr": _Rate("RDR", flagged[~clean], floors.rdr),
        "bdr": _Rate("BDR", ~flagged[clean], floors.bdr),
    }
    if model.plan.baseline:
        public = baseline.pinned(model.plan.baseline).calibration
        exes = public.take(public.program_kinds()["exe"]).padded(model.plan.fields)
        if len(exes):
            passed = ~model.predict_samples(exes).flagged
            rates["baseline"] = _Rate("the share of the baseline's EXEs passed", passed, floors.baseline)
        if not clean.any():
            del rates["bdr"]
    for family in np.unique(rows.labels[~clean]).tolist():
        found = flagged[rows.labels == family]
        if len(found) >= floors.family_samples:
            rates[f"recall:{family}"] = _Rate(f"the recall of {family}", found, floors.family_recall)
    return rates
