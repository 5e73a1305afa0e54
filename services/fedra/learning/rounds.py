"""The steps of a round, as pure functions. The aggregator and the simulation both call them.

1. `admit` checks each site's contribution on its own.
2. `decide` has the defence judge the admitted updates.
3. `close_round` applies that decision, and gives the round's record and the next checkpoint.
4. After the last round, `finalise_model` sets the threshold from the sites' reports.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedra.errors import FedraError, ModelError
from fedra.learning.local import Contribution
from fedra.learning.model import Model
from fedra.learning.network import Network, Vector
from fedra.learning.plan import Plan
from fedra.learning.reports import Report, choose_threshold, combine

State = Mapping[str, NDArray[Any]]
"""What a defence carries from round to round. It travels and rests as safetensors."""

COUNT_CAP = 3
"""No site counts for more than this many times the median site."""
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True, eq=False)
class Update:
    """One site's trained weights, once admitted."""

    site: str
    weights: Vector
    samples: int
    """As claimed by the site."""


@dataclass(frozen=True)
class Answer:
    """What admission made of a contribution: a report, with an update if the round trains; or its fault."""

    report: Report | None = None
    update: Update | None = None
    fault: str | None = None


Answers = Mapping[str, Answer]
"""By site."""


@dataclass(frozen=True)
class Verdict:
    """What became of one site's update in one round."""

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
    """All that is kept of a finished round."""

    round: int
    verdicts: Sequence[Verdict]
    figures: Mapping[str, float]
    """The sites' figures for the model that the round started from."""

    @property
    def rejected(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.accepted]


def seed_for(seed: int, *purpose: object) -> int:
    """A seed of its own for each use, so that a repeated step gives the same result."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7])


def task_seed(run_seed: int, round: int, site: str) -> int:
    return seed_for(run_seed, round, site)


def pick_sites(sites: Iterable[str], count: int | None, seed: int, round: int) -> list[str]:
    """`count` of the sites at random, or all of them if it is None."""
    if count is None:
        return sorted(sites)
    shuffled = sorted(sites, key=lambda site: seed_for(seed, "pick", round, site))
    return sorted(shuffled[:count])


def admit(site: str, contribution: Contribution, network: Network, trains: bool) -> Answer:
    """Check one contribution on its own: its count, and its weights' shape and values."""
    if not trains:
        return Answer(contribution.report)
    try:
        if contribution.samples <= 0:
            raise ModelError("it claims to have trained on no samples")
        weights = network.checked(contribution.weights)
        if max(weights.max(), -weights.min()) > _MAX_MAGNITUDE:
            raise ModelError("its weights are so large that an average could overflow")
    except ModelError as error:
        return malformed(error)
    return Answer(contribution.report, Update(site, weights, contribution.samples))


def malformed(error: FedraError) -> Answer:
    """The answer of a site whose contribution cannot be used. It has had its turn in the round."""
    return Answer(fault=f"malformed update: {error}")


def admitted_updates(answers: Answers) -> list[Update]:
    """By the sites' names, so that they are always summed in the same order."""
    return [answer.update for _, answer in sorted(answers.items()) if answer.update]


def decide(start: Checkpoint, answers: Answers, inspect: Callable[[list[Update]], Decision]) -> Decision:
    """The defence's decision on the admitted updates. If there are none, it is not asked."""
    updates = admitted_updates(answers)
    if not updates:
        return Decision([], start.defense)
    decision = inspect(updates)
    if [verdict.site for verdict in decision.verdicts] != [update.site for update in updates]:
        raise ModelError("the defence must give one verdict for each update, in their order")
    return replace(decision, verdicts=list(map(_checked_verdict, decision.verdicts)))


def _checked_verdict(verdict: Verdict) -> Verdict:
    """In Python's own types, whatever NumPy's a defence used. A score that is no number is left out."""
    if not math.isfinite(verdict.weight):
        raise ModelError(f"the defence gave {verdict.site} the weight {verdict.weight}")
    scores = {name: float(score) for name, score in verdict.scores.items() if math.isfinite(score)}
    return Verdict(
        verdict.site, bool(verdict.accepted), float(verdict.weight), scores, tuple(verdict.reasons)
    )


def close_round(
    plan: Plan, number: int, start: Checkpoint, answers: Answers, decision: Decision
) -> tuple[RoundRecord, Checkpoint]:
    """A round's record, and the checkpoint that follows it."""
    refused = [Verdict(site, False, 0, reasons=(one.fault,)) for site, one in answers.items() if one.fault]
    verdicts = sorted([*decision.verdicts, *refused], key=lambda verdict: verdict.site)
    figures = finalise_model(plan, start.weights, answers, verdicts).metrics
    following = apply_decision(start, admitted_updates(answers), decision)
    return RoundRecord(number, verdicts, figures), following


def fedavg_weights(updates: Sequence[Update]) -> NDArray[np.float64]:
    """Each site's share of the samples, with the counts capped."""
    counts = np.array([update.samples for update in updates], dtype=np.float64)
    capped = np.minimum(counts, COUNT_CAP * np.quantile(counts, 0.5, method="lower"))
    return np.asarray(capped / capped.sum())


def apply_decision(start: Checkpoint, updates: Sequence[Update], decision: Decision) -> Checkpoint:
    """Add the accepted changes to the weights. If nobody is accepted, they stay as they are."""
    if decision.aggregate is not None:
        return Checkpoint(np.asarray(decision.aggregate, np.float32), decision.state)
    weights = start.weights.copy()
    change = np.empty_like(weights)
    for update, verdict in zip(updates, decision.verdicts, strict=True):
        if verdict.accepted:
            np.subtract(update.weights, start.weights, out=change)
            change *= np.float32(verdict.weight)
            weights += change
    return Checkpoint(weights, decision.state)


def accepted_reports(answers: Answers, verdicts: Sequence[Verdict]) -> list[Report]:
    """The reports of the sites that these verdicts do not reject."""
    rejected = {verdict.site for verdict in verdicts if not verdict.accepted}
    return [
        answer.report for site, answer in sorted(answers.items()) if answer.report and site not in rejected
    ]


def finalise_model(plan: Plan, weights: Vector, answers: Answers, verdicts: Sequence[Verdict]) -> Model:
    """The model, with the threshold and the figures that follow from the accepted sites' reports on it."""
    reports = accepted_reports(answers, verdicts)
    threshold = choose_threshold(Model(plan, weights), reports)
    return Model(plan, weights, threshold, combine(reports, threshold))


def dump_state(state: State) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in state.items()})


def load_state(content: bytes) -> State:
    try:
        return safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise ModelError("the defence's state is not valid safetensors") from error
