"""A federation in one process: the services' round, defence and training code without the network.

Its attack and its defence are built in, or a researcher's own as `module:Class`.
"""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from fedra.defense.fedavg import average
from fedra.defense.rule import Defense, Inspection, NoWarmUp, defense_named
from fedra.errors import DataError, SettingsError
from fedra.learning.local import Assignment
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import (
    Answer,
    Checkpoint,
    Decision,
    RoundRecord,
    Update,
    admit,
    admitted_updates,
    close_round,
    decide,
    finalise_model,
    pick_sites,
    seed_for,
    task_seed,
)
from fedra.learning.training import train_locally
from fedra.testbed.attacks import NO_ATTACK, attack_named
from fedra.testbed.attacks.attack import Attack, View
from fedra.testbed.attacks.poisoner import contributions, dry_run_round
from fedra.testbed.layout import Layout
from fedra.testbed.trial import Trial, training_sites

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
class Outcome:
    """A finished simulation."""

    model: Model
    history: list[RoundRecord]


def simulate(
    first: Model,
    layout: Layout,
    trial: Trial,
    on_round: Callable[[RoundRecord, Model], None] = lambda record, model: None,
) -> Outcome:
    """Run all rounds from a first model. `on_round` gets each round's record and the model that it made."""
    plan = first.plan
    federation = _Federation(plan, layout, trial)
    checkpoint = federation.warm_up(first.weights)
    history: list[RoundRecord] = []
    for number in range(1, trial.rounds + 1):
        answers = federation.collect_answers(checkpoint, number)
        decision = decide(checkpoint, answers, partial(federation.inspect, checkpoint, number))
        record, checkpoint = close_round(plan, number, checkpoint, answers, decision)
        history.append(record)
        on_round(record, Model(plan, checkpoint.weights))
    answers = federation.collect_answers(checkpoint, trial.rounds + 1)
    return Outcome(finalise_model(plan, checkpoint.weights, answers, history[-1].verdicts), history)


class _Federation:
    """Stands in for the sites and the defense service. No site is late, so each round has its quorum."""

    def __init__(self, plan: Plan, layout: Layout, trial: Trial) -> None:
        self._plan = plan
        self._trial = trial
        self._reference = layout.reference.select(plan.fields)
        self._defense = load_defense(trial.defense, trial.poisoners)
        self._attack = load_attack(trial.attack)
        self._sites = training_sites(plan, layout)
        self._honest = [site for site in self._sites if site not in trial.poisoners]
        if not self._honest:
            raise DataError("no honest site has samples to train on: use fewer sites or more data")

    def warm_up(self, weights: Vector) -> Checkpoint:
        return self._defense.warm_up(self._plan, self._reference, weights, self._trial.seed)

    def inspect(self, start: Checkpoint, number: int, updates: list[Update]) -> Decision:
        decision = self._defense.inspect(self._inspection(start, number, updates))
        if decision.aggregate is None:
            return decision
        return replace(decision, aggregate=self._plan.network.checked(decision.aggregate))

    def collect_answers(self, start: Checkpoint, number: int) -> dict[str, Answer]:
        """What the picked sites send. Attackers go last, and see what every honest site would send."""
        trial = self._trial
        trains = number <= trial.rounds
        task = Assignment(Model(self._plan, start.weights), number, seed_for(trial.seed, number), trains)
        picked = pick_sites(self._sites, trial.sites_per_round if trains else None, trial.seed, number)
        attackers = [site for site in picked if site not in self._honest]
        answers = {site: self._honest_answer(site, task) for site in (self._honest if attackers else picked)}
        if self._attack and attackers:
            view = self._view(attackers, task, start, admitted_updates(answers))
            sent = contributions(self._attack, view, task, [self._sites[site] for site in attackers])
            for site, contribution in zip(attackers, sent, strict=True):
                answers[site] = admit(site, contribution, self._plan.network, trains)
        return {site: answers[site] for site in picked}

    def _honest_answer(self, site: str, task: Assignment) -> Answer:
        own_task = replace(task, seed=task_seed(self._trial.seed, task.round, site))
        return admit(site, train_locally(own_task, self._sites[site]), self._plan.network, task.trains)

    def _view(self, attackers: list[str], task: Assignment, start: Checkpoint, honest: list[Update]) -> View:
        counts = {site: len(self._sites[site].training) for site in attackers}
        inspection = self._inspection(start, task.round, honest)
        return View(
            model=task.model,
            round=task.round,
            seed=task.seed,
            sites=[self._sites[site].training for site in attackers],
            attackers=len(attackers),
            peers=[self._sites[site].training for site in self._honest],
            honest=lambda: honest,
            trial=partial(dry_run_round, self._defense, inspection, start, counts),
        )

    def _inspection(self, start: Checkpoint, number: int, updates: list[Update]) -> Inspection:
        seed = self._trial.seed
        return Inspection(self._plan, self._reference, number, seed, start.weights, updates, start.defense)
