import numpy as np
import pytest

from fedra.learning.rounds import (
    Answer,
    Checkpoint,
    Decision,
    Update,
    Verdict,
    accepted_reports,
    apply_decision,
    fedavg_weights,
    pick_sites,
)


def update(site, weight, samples=1):
    return Update(site, np.float32([weight]), samples)


def test_a_huge_claim_is_capped():
    assert fedavg_weights([update("a", 0, 10), update("b", 0, 10), update("c", 0, 10**12)]) == pytest.approx(
        [0.2, 0.2, 0.6]
    )


def test_only_accepted_changes_are_applied():
    start, updates = Checkpoint(np.float32([1])), [update("a", 3), update("b", 99)]
    verdicts = [Verdict("a", True, 0.5), Verdict("b", False, 0.5)]
    assert apply_decision(start, updates, Decision(verdicts)).weights.tolist() == [2]
    replacing = Decision(verdicts, aggregate=np.float32([7]))
    assert apply_decision(start, updates, replacing).weights.tolist() == [7]
    assert start.weights.tolist() == [1]
    answers = {"a": Answer("first"), "b": Answer("second"), "c": Answer("third")}
    assert accepted_reports(answers, verdicts) == ["first", "third"]


def test_picking_ignores_the_order_and_reaches_every_site():
    sites = list("abcdef")
    assert pick_sites(sites, 2, 0, 1) == pick_sites(sites[::-1], 2, 0, 1)
    assert {site for number in range(30) for site in pick_sites(sites, 2, 0, number)} == set(sites)
    assert pick_sites(sites, None, 0, 1) == sites
