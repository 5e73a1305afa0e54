"""The aggregator's arithmetic in a round, the same in the service and in simulation."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report, choose_threshold, combine

State = Mapping[str, NDArray[Any]]
"""What is carried from round to round. It travels and rests as safetensors."""

COUNT_CAP = 3
"""No site counts for more than this many times the median site."""


@dataclass(frozen=True, eq=False)
class Update:
    site: str
    weights: Vector
    samples: int
    """As claimed by the site."""


@dataclass(frozen=True)
class Verdict:
    site: str
    accepted: bool
    weight: float
    """The coefficient of the site's change in the new model."""
    scores: Mapping[str, float] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Decision:
    """A defence's answer for one round, with a verdict for each update in the same order."""

    verdicts: Sequence[Verdict]
    state: State = field(default_factory=dict)
    aggregate: Vector | None = None
    """The new weights, from rules that are not a weighted sum."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that the next round starts from."""

    weights: Vector
    defense: State = field(default_factory=dict)


@dataclass(frozen=True)
class RoundRecord:
    round: int
    verdicts: Sequence[Verdict]
    figures: Mapping[str, float]
    """The sites' figures for the model that the round started from."""


def seed_for(seed: int, *purpose: object) -> int:
    """A seed of its own for each use, so that a repeated step gives the same result."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7])


def pick_sites(sites: Sequence[str], count: int | None, seed: int, round: int) -> list[str]:
    """K of the n sites, at random; all of them if `count` is None."""
    return sorted(sorted(sites, key=lambda site: seed_for(seed, "pick", round, site))[:count])


def fedavg_weights(updates: Sequence[Update]) -> NDArray[np.float64]:
    """FedAvg's weights: each site's capped share of the samples."""
    counts = np.array([update.samples for update in updates], dtype=np.float64)
    capped = np.minimum(counts, COUNT_CAP * np.quantile(counts, 0.5, method="lower"))
    return np.asarray(capped / capped.sum())


def apply_decision(start: Checkpoint, updates: Sequence[Update], decision: Decision) -> Checkpoint:
    """Apply a decision. If it accepts nobody, the weights stay as they are."""
    if decision.aggregate is not None:
        return Checkpoint(decision.aggregate, decision.state)
    weights, change = start.weights.copy(), np.empty_like(start.weights)
    for update, verdict in zip(updates, decision.verdicts, strict=True):
        if verdict.accepted:
            np.subtract(update.weights, start.weights, out=change)
            weights += np.multiply(change, np.float32(verdict.weight), out=change)
    return Checkpoint(weights, decision.state)


def accepted_reports(reports: Mapping[str, Report], verdicts: Sequence[Verdict]) -> list[Report]:
    """The reports of the sites that the defence did not reject."""
    rejected = {verdict.site for verdict in verdicts if not verdict.accepted}
    return [report for site, report in sorted(reports.items()) if site not in rejected]


def finalise_model(plan: Plan, weights: Vector, reports: Sequence[Report]) -> Model:
    """The model with the threshold and the figures that follow from the sites' reports on it."""
    threshold = choose_threshold(plan, reports)
    return Model(plan, weights, threshold, combine(reports, threshold))


def dump_state(state: State) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in state.items()})


def load_state(content: bytes) -> State:
    return safetensors.numpy.load(content)
