"""Running an attack: for all attackers of a simulation, or in one poisoning site's process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.rule import Defense, Inspection, defense_named
from fedra.learning.local import Assignment, Contribution, LocalData
from fedra.learning.network import Vector
from fedra.learning.rounds import Checkpoint, Decision, Update, apply_decision, seed_for
from fedra.learning.training import train_locally
from fedra.testbed.attacks.attack import Attack, View


def contributions(
    attack: Attack, view: View, assignment: Assignment, sites: Sequence[LocalData]
) -> list[Contribution]:
    """What each of the attackers sends."""
    truths = [train_locally(replace(assignment, trains=False), data) for data in sites]
    if assignment.trains:
        sent = zip(truths, attack.poison(view), strict=True)
        truths = [replace(truth, weights=weights) for truth, weights in sent]
    return [attack.claim(truth) for truth in truths]


def dry_run_round(
    defense: Defense, honest: Inspection, start: Checkpoint, attackers: dict[str, int], weights: Vector
) -> tuple[Decision, Vector]:
    """How a round would end if the attackers, given with their sample counts, all sent these weights."""
    weights = np.asarray(weights, np.float32)
    updates = [*(Update(site, weights, count) for site, count in attackers.items()), *honest.updates]
    decision = defense.inspect(replace(honest, updates=updates))
    return decision, apply_decision(start, updates, decision).weights


@dataclass(frozen=True)
class Poisoner:
    """A site's worker. It cannot see the others' updates, so it trains on their samples to foresee them."""

    attack: Attack
    defense: str
    attackers: int
    peers: Sequence[Samples]
    reference: Samples | None
    """What it tries the defence with. Without one, its own samples stand in."""

    def __call__(self, assignment: Assignment, data: LocalData) -> Contribution:
        model, number = assignment.model, assignment.round
        peers = [LocalData.of(model.plan, samples) for samples in self.peers]

        @cache
        def honest() -> list[Update]:
            # The seeds leave out this site's own, so that all attackers foresee the same.
            sent = (
                train_locally(replace(assignment, seed=seed_for(number, i)), peer)
                for i, peer in enumerate(peers)
            )
            return [
                Update(f"peer-{index}", part.weights, part.samples)
                for index, part in enumerate(sent)
                if part.weights is not None and part.samples
            ]

        @cache
        def dry_run() -> partial[tuple[Decision, Vector]]:
            defense = defense_named(self.defense)
            reference = self.reference or data.training
            state = defense.warm_up(model.plan, reference, model.weights, number).defense
            inspection = Inspection(model.plan, reference, number, number, model.weights, honest(), state)
            attackers = {f"attacker-{index}": len(data.training) for index in range(self.attackers)}
            return partial(dry_run_round, defense, inspection, Checkpoint(model.weights, state), attackers)

        view = View(
            model, number, assignment.seed, [data.training], self.attackers,
            [peer.training for peer in peers], honest, lambda weights: dry_run()(weights),
        )  # fmt: skip
        return contributions(self.attack, view, assignment, [data])[0]
