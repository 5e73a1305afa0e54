"""A federation in one process: the services' round, defence and training code without the network."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from fedra.defense.fedavg import average
from fedra.defense.rule import Defense, Inspection, NoWarmUp, defense_named
from fedra.errors import DataError, SettingsError
from fedra.learning.local import Assignment, Contribution, LocalData
from fedra.learning.model import Model
from fedra.learning.plan import Plan
from fedra.learning.rounds import (
    Checkpoint,
    Decision,
    RoundRecord,
    Update,
    Verdict,
    accepted_reports,
    apply_decision,
    finalise_model,
    seed_for,
)
from fedra.learning.training import train_locally
from fedra.testbed.attacks import NO_ATTACK, attack_named
from fedra.testbed.attacks.attack import Attack, View
from fedra.testbed.attacks.poisoner import contributions, dry_run_round
from fedra.testbed.layout import Layout

ORACLE = "oracle"


@dataclass(frozen=True)
class Oracle(NoWarmUp):
    """The yardstick: it is told who attacks, and averages the others."""

    attackers: Collection[str]

    def inspect(self, inspection: Inspection) -> Decision:
        honest = np.array([update.site not in self.attackers for update in inspection.updates])
        return Decision(average(inspection.updates, honest, {}, "the oracle knows that it attacks"))


def load_defense(name: str, attackers: Collection[str]) -> Defense:
    if name == ORACLE:
        return Oracle(attackers)
    defense: Defense = _plug_in(name, ("warm_up", "inspect")) if ":" in name else defense_named(name)
    return defense


def load_attack(name: str) -> Attack | None:
    if name == NO_ATTACK:
        return None
    attack: Attack = _plug_in(name, ("poison", "claim", "targeted")) if ":" in name else attack_named(name)
    return attack


def _plug_in(name: str, methods: tuple[str, ...]) -> Any:
    """An instance of the class. Its module is looked for on Python's path, then in the current folder."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        instance = resolve_name(name)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(f"cannot load the plug-in {name}: {error}") from error
    if missing := [method for method in methods if not hasattr(instance, method)]:
        raise SettingsError(f"the plug-in {name} lacks {', '.join(missing)}: see docs/research.md")
    return instance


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
    return finalise_model(plan, start.weights, accepted_reports(reports, verdicts))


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
            site: train_locally(replace(task, seed=seed_for(seed, number, site)), rows)
            for site, rows in self._honest.items()
        }
        if self._attack and self._attackers:
            honest = _updates(sent)
            counts = {site: len(rows.training) for site, rows in self._attackers.items()}
            view = View(
                model, number, task.seed, [rows.training for rows in self._attackers.values()], len(counts),
                [rows.training for rows in self._honest.values()], lambda: honest,
                partial(dry_run_round, self._defense, self._inspection(start, number, honest), start, counts),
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
        following = apply_decision(start, admitted, decision)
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
