"""A federation in one process: the services' round, defence and training code without the network."""

from collections.abc import Callable
from dataclasses import dataclass

from fedra.defense.catalogue import defense_named
from fedra.defense.rule import Inspection
from fedra.learning.local import Assignment, LocalData, work
from fedra.learning.model import Model
from fedra.learning.plan import Plan
from fedra.learning.rounds import RoundRecord, Update, Verdict, advance, believed, conclude, seed_for
from fedra.testbed.layout import Layout


@dataclass(frozen=True)
class Scenario:
    rounds: int
    defense: str = "default"
    attack: str = "none"
    attackers: int = 0
    seed: int = 0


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
    defense, seed = defense_named(scenario.defense), scenario.seed
    reference = layout.reference.select(plan.fields)
    data = {site: LocalData.of(plan, samples) for site, samples in sorted(layout.sites.items())}
    data = {site: rows for site, rows in data.items() if len(rows.training)}
    checkpoint = defense.warm_up(plan, reference, plan.network.initial(seed), seed)
    history: list[RoundRecord] = []
    verdicts: list[Verdict] = []
    for number in range(1, scenario.rounds + 2):
        model, trains = Model(plan, checkpoint.weights), number <= scenario.rounds
        sent = {
            site: work(Assignment(model, number, seed_for(seed, number, site), trains), rows)
            for site, rows in data.items()
        }
        reports = {site: part.report for site, part in sent.items()}
        if trains:
            updates = [
                Update(s, part.weights, part.samples) for s, part in sent.items() if part.weights is not None
            ]
            inspection = Inspection(plan, reference, number, seed, model.weights, updates, checkpoint.defense)
            decision = defense.inspect(inspection)
            checkpoint, verdicts = advance(plan, checkpoint, updates, decision), list(decision.verdicts)
        model = conclude(plan, model.weights, believed(reports, verdicts))
        if trains:
            history.append(RoundRecord(number, verdicts, model.metrics))
            on_round(history[-1], Model(plan, checkpoint.weights))
    return Outcome(model, history)
