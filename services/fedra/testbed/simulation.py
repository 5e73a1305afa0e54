"""A federation in one process: the services' round, defence and training code without the network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedra.defense.rule import Inspection
from fedra.errors import DataError
from fedra.learning.local import Assignment, Contribution, LocalData, work
from fedra.learning.model import Model
from fedra.learning.plan import Plan
from fedra.learning.rounds import (
    Checkpoint,
    RoundRecord,
    Update,
    Verdict,
    advance,
    believed,
    conclude,
    seed_for,
)
from fedra.testbed.attacks import NO_ATTACK
from fedra.testbed.attacks.attack import View
from fedra.testbed.attacks.poisoner import contributions, rehearse
from fedra.testbed.layout import Layout
from fedra.testbed.plugins import load_attack, load_defense


@dataclass(frozen=True)
class Scenario:
    rounds: int
    defense: str = "default"
    attack: str = NO_ATTACK
    attackers: int = 0
    seed: int = 0

    def attacking(self, layout: Layout) -> list[str]:
        """The attackers are the first sites."""
        return [] if self.attack == NO_ATTACK else list(layout.sites)[: self.attackers]


@dataclass(frozen=True)
class Outcome:
    model: Model
    history: list[RoundRecord]


def simulate(
    plan: Plan,
    layout: Layout,
    scenario: Scenario,
    on_round: Callable[[RoundRecord, Model], None] = lambda record, model: None,
) -> Outcome:
    """Run all rounds. `on_round` gets each round's record and the model that the round made."""
    federation = _Federation(plan, layout, scenario)
    checkpoint = federation.warm_up()
    history: list[RoundRecord] = []
    for number in range(1, scenario.rounds + 1):
        sent = federation.gather(checkpoint, number)
        following, verdicts = federation.decide(checkpoint, number, sent)
        history.append(RoundRecord(number, verdicts, _conclude(plan, checkpoint, sent, verdicts).metrics))
        checkpoint = following
        on_round(history[-1], Model(plan, checkpoint.weights))
    sent = federation.gather(checkpoint, scenario.rounds + 1)
    return Outcome(_conclude(plan, checkpoint, sent, list(history[-1].verdicts) if history else []), history)


def _conclude(
    plan: Plan, start: Checkpoint, sent: Mapping[str, Contribution], verdicts: list[Verdict]
) -> Model:
    reports = {site: part.report for site, part in sent.items()}
    return conclude(plan, start.weights, believed(reports, verdicts))


class _Federation:
    def __init__(self, plan: Plan, layout: Layout, scenario: Scenario) -> None:
        self._plan, self._scenario = plan, scenario
        self._reference = layout.reference.select(plan.fields)
        attackers = scenario.attacking(layout)
        self._defense, self._attack = load_defense(scenario.defense, attackers), load_attack(scenario.attack)
        data = {site: LocalData.of(plan, samples) for site, samples in sorted(layout.sites.items())}
        data = {site: rows for site, rows in data.items() if len(rows.training)}
        self._honest = {site: rows for site, rows in data.items() if site not in attackers}
        self._attackers = {site: rows for site, rows in data.items() if site in attackers}
        if not self._honest:
            raise DataError("no honest site has samples to train on: use fewer sites or more data")

    def warm_up(self) -> Checkpoint:
        seed = self._scenario.seed
        return self._defense.warm_up(self._plan, self._reference, self._plan.network.initial(seed), seed)

    def gather(self, start: Checkpoint, number: int) -> dict[str, Contribution]:
        """What each site sends. The attackers go last, and so can see what the others sent."""
        seed, model = self._scenario.seed, Model(self._plan, start.weights)
        task = Assignment(model, number, seed_for(seed, number), number <= self._scenario.rounds)
        sent = {
            site: work(replace(task, seed=seed_for(seed, number, site)), rows)
            for site, rows in self._honest.items()
        }
        if self._attack and self._attackers:
            honest = _updates(sent)
            counts = {site: len(rows.training) for site, rows in self._attackers.items()}
            view = View(
                model, number, task.seed, [rows.training for rows in self._attackers.values()], len(counts),
                [rows.training for rows in self._honest.values()], lambda: honest,
                partial(rehearse, self._defense, self._inspection(start, number, honest), start, counts),
            )  # fmt: skip
            poisoned = contributions(self._attack, view, task, list(self._attackers.values()))
            sent |= zip(self._attackers, poisoned, strict=True)
        return dict(sorted(sent.items()))

    def decide(
        self, start: Checkpoint, number: int, sent: Mapping[str, Contribution]
    ) -> tuple[Checkpoint, list[Verdict]]:
        """Admit each update on its own, as the aggregator does, and let the defence judge those admitted."""
        admitted, refused = [], []
        for update in _updates(sent):
            if fault := _fault(update, start):
                refused.append(Verdict(update.site, False, 0, reasons=(fault,)))
            else:
                admitted.append(update)
        if not admitted:
            return start, refused
        decision = self._defense.inspect(self._inspection(start, number, admitted))
        following = advance(start, admitted, decision)
        return following, sorted([*decision.verdicts, *refused], key=lambda verdict: verdict.site)

    def _inspection(self, start: Checkpoint, number: int, updates: list[Update]) -> Inspection:
        seed = self._scenario.seed
        return Inspection(self._plan, self._reference, number, seed, start.weights, updates, start.defense)


def _updates(sent: Mapping[str, Contribution]) -> list[Update]:
    return [
        Update(site, part.weights, part.samples) for site, part in sent.items() if part.weights is not None
    ]


def _fault(update: Update, start: Checkpoint) -> str | None:
    if update.weights.shape != start.weights.shape or update.weights.dtype != np.float32:
        return "the weights do not have the network's shape in 32-bit floats"
    if not np.isfinite(update.weights).all():
        return "the weights hold NaN or infinity"
    return None if update.samples > 0 else "it claims no samples"
