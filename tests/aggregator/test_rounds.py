"""Rounds, against sites that misbehave."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

from fedra.defense import reference
from fedra.errors import RefusedError
from fedra.learning.rounds import COUNT_CAP
from fedra.v1 import federation_pb2 as pb
from tests.support.federation import eventually, metrics, trusted_samples
from tests.support.puppet import Puppet


@pytest.fixture
def federation(bare_federation):
    """Under plain FedAvg, whose result can be worked out by hand."""
    bare_federation.start_defense(rule="none")
    bare_federation.start_aggregator()
    return bare_federation


@pytest.fixture
def sites(federation):
    return [Puppet(federation, name).appear() for name in "abc"]


def step_of_round_one(site):
    start = site.weights
    assert site.pull().round == 2
    return site.weights - start


def remark(federation, part):
    return eventually(lambda: part in (text := federation.operator.run().remark) and text)


def test_updates_are_averaged_by_sample_count(federation, sites):
    federation.start_run(rounds=2, quorum=3)
    for site, change, samples in zip(sites, (1, 2, 4), (100, 100, 200), strict=True):
        assert site.answer(change, samples).receipt == pb.RECEIPT_ADMITTED
    np.testing.assert_allclose(step_of_round_one(sites[0]), 2.75, atol=1e-5)


FAULTS = {
    "NaN": lambda site: {"change": np.nan},
    "infinity": lambda site: {"change": np.inf},
    "overflow": lambda site: {"change": -3e38},
    "shape": lambda site: {"content": safetensors.numpy.save({"weights": np.zeros(2, "f")})},
    "not valid safetensors": lambda site: {"content": b"junk"},
    "over the limit": lambda site: {"content": bytes(8 * site.network.size + (1 << 17))},
    "no samples": lambda site: {"samples": 0},
    "bins": lambda site: {"report": pb.Report(clean=[1])},
}


def test_a_malformed_update_is_rejected_alone(federation, sites):
    federation.start_run(rounds=len(FAULTS) + 1, quorum=3)
    assert sites[0].pull()
    start = sites[0].weights
    for cause, fault in FAULTS.items():
        assert sites[0].pull()
        response = sites[0].push(**fault(sites[0]))
        assert response.receipt == pb.RECEIPT_INVALID
        assert cause in response.reason
        for honest in sites[1:]:
            honest.answer(1)
    assert sites[0].pull().round == len(FAULTS) + 1
    np.testing.assert_allclose(sites[0].weights - start, len(FAULTS), atol=1e-4)
    assert {tuple(v.accepted for v in record.verdicts) for record in federation.history()} == {
        (False, True, True)
    }


def test_a_claim_of_a_trillion_samples_is_capped(federation, sites):
    federation.start_run(rounds=2, quorum=3)
    for site, change, samples in zip(sites, (1, 0, 0), (10**12, 100, 100), strict=True):
        site.answer(change, samples)
    np.testing.assert_allclose(step_of_round_one(sites[0]), COUNT_CAP / (COUNT_CAP + 2), atol=1e-5)


@pytest.mark.parametrize("change", [1, 1e29])
def test_the_default_defence_keeps_a_huge_claim_from_taking_over(bare_federation, change):
    bare_federation.start_defense(rule="default")
    bare_federation.start_aggregator()
    sites = [Puppet(bare_federation, name).appear() for name in "abc"]
    bare_federation.start_run(rounds=2, quorum=3)
    for site, sent, samples in zip(sites, (change, 0.001, 0.001), (10**12, 100, 100), strict=True):
        site.answer(sent, samples)
    assert np.abs(step_of_round_one(sites[0])).max() < 0.002


def test_a_round_in_which_all_updates_are_malformed_keeps_the_model(federation, sites):
    federation.start_run(rounds=2, quorum=3)
    for site in sites:
        site.answer(np.nan)
    assert not step_of_round_one(sites[0]).any()


def test_repeated_late_and_replayed_updates_change_nothing(federation, sites):
    federation.start_run(rounds=3, quorum=3)
    sites[0].answer(1)
    first_task = sites[0].task
    assert sites[0].push(50).receipt == pb.RECEIPT_IGNORED
    for site in sites[1:]:
        site.answer(1)
    np.testing.assert_allclose(step_of_round_one(sites[0]), 1, atol=1e-5)
    assert sites[0].push(50, task=first_task).receipt == pb.RECEIPT_IGNORED
    assert sites[0].push(1).receipt == pb.RECEIPT_ADMITTED


def test_a_round_closes_at_its_deadline_and_the_absent_site_can_come_back(federation, sites):
    federation.start_run(rounds=9, quorum=2, deadline=2)
    for _ in range(2):
        sites[0].answer()
        sites[1].answer()
    eventually(lambda: len(federation.history()) == 2)
    assert "missed the deadline of round 1" in federation.operator.sites()[2].sitting_out
    for site in (sites[2], Puppet(federation, "d"), *sites[:2]):
        site.answer()
    eventually(lambda: len(federation.history()) == 3)
    assert {"c", "d"} < {verdict.site for verdict in federation.history()[2].verdicts}


def test_k_of_n_sites_are_picked(federation, sites):
    federation.start_run(rounds=99, quorum=2, sites_per_round=2)
    play(federation, sites, rounds=6)
    picked = [frozenset(verdict.site for verdict in record.verdicts) for record in federation.history()]
    assert {len(names) for names in picked} == {2}
    assert len(set(picked)) > 1


def play(federation, sites, rounds, silent=()):
    """Have the sites answer whatever they are asked, apart from those that only take their tasks."""
    while federation.operator.run().committed_rounds < rounds:
        for site in sites:
            if site.pull(seconds=0.05) and site not in silent:
                site.push()


def test_a_missed_deadline_is_held_only_against_the_site_that_was_asked(federation, sites):
    sites += [Puppet(federation, name).appear() for name in "de"]
    federation.start_run(rounds=99, sites_per_round=3, deadline=3)
    silent, *others = [site for site in sites if site.pull(seconds=0.25)]
    for site in others:
        site.push()
    eventually(federation.history)
    assert [site.name for site in federation.operator.sites() if site.sitting_out] == [silent.name]


def test_a_site_that_keeps_stalling_is_left_out_for_a_while(federation, sites):
    federation.start_run(rounds=99, deadline=1)
    benched = None
    while not benched:
        play(federation, sites, federation.operator.run().committed_rounds + 1, silent=sites[:1])
        sites[0].appear()
        benched = "deadlines in a row" in federation.operator.sites()[0].sitting_out
        assert federation.operator.run().committed_rounds < 20


def test_the_default_quorum_is_a_majority_of_the_members_that_are_willing(federation, sites):
    for name in "defg":
        federation.join(name)
    federation.start_run()
    assert "3 can train, and the quorum is 4; d sits out: has not called yet" in remark(federation, "waiting")
    for name in "de":
        federation.operator.set_site_status(name, "revoked")
    assert sites[0].pull()
    assert federation.operator.run().awaited == ["a", "b", "c"]


def test_a_site_revoked_while_the_defence_is_away_is_not_averaged(federation, sites):
    federation.start_run(rounds=99)
    federation.stop("defense")
    for site in sites:
        site.answer()
    remark(federation, "the defense service")
    federation.operator.set_site_status("a", "revoked")
    federation.start_defense()
    play(federation, sites[1:], rounds=1)
    assert [verdict.site for verdict in federation.history()[0].verdicts] == ["b", "c"]


def test_a_mistake_at_the_defense_service_can_be_mended_in_mid_run(federation, sites, tmp_path):
    federation.start_run(rounds=99)
    federation.stop("defense")
    reference.save(tmp_path / "narrow", trusted_samples().select(["Machine"]))
    federation.start_defense(reference=str(tmp_path / "narrow"))
    for site in sites:
        site.answer()
    remark(federation, "lacks")
    assert federation.operator.run().stuck
    federation.stop("defense")
    federation.start_defense()
    eventually(federation.history)


def test_a_run_with_too_few_sites_waits_and_says_why(federation, sites):
    sites[2].pull(seconds=0.25, refusal={"reason": "it lacks a field"})
    federation.start_run(quorum=3)
    assert "2 can train, and the quorum is 3; c sits out: it lacks a field" in remark(federation, "waiting")


def test_nothing_is_averaged_while_the_defense_service_is_down(federation, sites):
    federation.start_run(rounds=2, quorum=3)
    federation.stop("defense")
    for site in sites:
        site.answer(1)
    remark(federation, "waiting for the defense service")
    assert not federation.history()
    assert not federation.operator.run().stuck
    federation.start_defense()
    np.testing.assert_allclose(step_of_round_one(sites[0]), 1, atol=1e-5)


def test_after_a_restart_the_quickest_sites_do_not_have_the_round_to_themselves(federation, sites):
    federation.start_run(rounds=2, quorum=1)
    federation.stop("aggregator")
    federation.start_aggregator()
    for site in sites:
        site.channel.close()
        site.answer()
    assert len(eventually(federation.history)[0].verdicts) == 3


def test_a_restart_keeps_the_gauges_of_a_rejected_site(federation, sites):
    federation.start_run(quorum=3)
    for _ in range(2):
        for site, change in zip(sites, (np.nan, 0, 0), strict=True):
            site.answer(change)
    eventually(lambda: len(federation.history()) == 2)
    federation.stop("aggregator")
    exported = metrics(federation.start_aggregator().settings.http)
    assert [exported["fedra_site_consecutive_rejections", name] for name in "abc"] == [2, 0, 0]


def test_a_stopped_run_stays_stopped_and_makes_way_for_the_next(federation, sites):
    federation.start_run(quorum=3)
    assert sites[0].pull()
    with pytest.raises(RefusedError, match="run 1 is running"):
        federation.start_run()
    assert federation.operator.stop_run().state == "stopped"
    federation.stop("aggregator")
    federation.start_aggregator()
    sites[0].channel.close()
    assert federation.operator.run().state == "stopped"
    assert sites[0].push().receipt == pb.RECEIPT_IGNORED
    assert federation.start_run().quorum == 2
    assert sites[0].pull().run == 2


def test_a_run_that_cannot_be_planned_is_refused_at_once(federation):
    with pytest.raises(RefusedError, match="NoSuchField"):
        federation.start_run(fields=["NoSuchField"])
    with pytest.raises(RefusedError, match="larger than"):
        federation.start_run(hidden=[100_000, 100_000])


def test_a_run_whose_checkpoint_is_damaged_fails_with_the_cause_and_makes_way(federation, sites):
    federation.start_run()
    federation.stop("aggregator")
    with closing(sqlite3.connect(federation.folder / "aggregator" / "aggregator.db")) as database, database:
        database.execute("UPDATE checkpoints SET weights = substr(weights, 1, 500)")
    federation.start_aggregator()
    ended = federation.await_end()
    assert (ended.state, ended.remark) == ("failed", "the weights are not valid safetensors")
    assert federation.start_run().state == "running"
