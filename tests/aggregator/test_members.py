"""Joining, suspending and revoking."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedra.errors import RefusedError, TrustError
from tests.support.federation import Federation, eventually
from tests.support.puppet import Puppet


def test_an_invitation_works_once(federation, tmp_path):
    invitation = federation.invite("a")
    federation.join("a", invitation)
    federation.join("a", invitation)  # the same site again
    with pytest.raises(TrustError, match="has been used"):
        federation.join("a", invitation, home=tmp_path / "thief")


def test_a_site_that_crashed_while_joining_can_finish(federation, monkeypatch):
    invitation = federation.invite("a")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("fedra.site.membership.x509.load_pem_x509_certificates", lambda _: 1 / 0)
        federation.join("a", invitation)
    Puppet(federation, "a", invitation=invitation).appear()


def test_an_invitation_expires(federation):
    invitation = federation.invite("a", seconds=1)
    time.sleep(1.1)
    with pytest.raises(TrustError, match="expired"):
        federation.join("a", invitation)


def test_a_site_does_not_swap_the_authority_that_it_pinned(federation, tmp_path):
    federation.join("a")
    with Federation(tmp_path / "other") as other, pytest.raises(TrustError, match="another authority"):
        other.start_aggregator()
        federation.join("a", other.invite("a"))


def test_rejoining_keeps_the_history_and_ends_the_old_certificate(federation, tmp_path):
    old = Puppet(federation, "a")
    federation.start_run(quorum=1)
    old.answer()
    eventually(federation.history)
    new = Puppet(federation, "a", home=tmp_path / "new")
    with pytest.raises(TrustError, match="not current"):
        old.pull()
    new.answer()
    assert eventually(lambda: len(list(federation.operator.rounds(0, site="a"))) == 2)


def test_a_site_whose_certificate_has_expired_rejoins(bare_federation):
    bare_federation.start_aggregator(site_certificate_days=1 / 86_400)
    site = Puppet(bare_federation, "a")
    time.sleep(1.1)
    with pytest.raises(TrustError, match="expired"):
        site.pull()
    bare_federation.stop("aggregator")
    bare_federation.start_aggregator()
    bare_federation.join("a")
    site.appear()
    assert [one.name for one in bare_federation.operator.sites()] == ["a"]


def test_revocation_cuts_an_open_connection_and_drops_the_pending_update(federation):
    bad, good = Puppet(federation, "bad").appear(), Puppet(federation, "good").appear()
    federation.start_run(quorum=1)
    bad.answer(1)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(bad.pull)
        federation.operator.set_site_status("bad", "revoked")
        good.answer()
        with pytest.raises(TrustError, match="revoked"):
            waiting.result()
    assert [verdict.site for verdict in eventually(federation.history)[0].verdicts] == ["good"]
    with pytest.raises(RefusedError, match="only a new invitation"):
        federation.operator.set_site_status("bad", "active")


@pytest.mark.parametrize("joined", [True, False])
def test_revocation_voids_earlier_invitations_but_not_later_ones(federation, joined):
    if joined:
        federation.join("a")
    spare = federation.invite("a")
    federation.operator.set_site_status("a", "revoked")
    with pytest.raises(TrustError, match="revoked after"):
        federation.join("a", spare)
    Puppet(federation, "a").appear()


def test_a_suspended_site_gets_no_task_until_it_is_resumed(federation):
    site = Puppet(federation, "a")
    federation.operator.set_site_status("a", "suspended")
    federation.start_run(quorum=1)
    assert site.pull(seconds=0.3) is None
    federation.operator.set_site_status("a", "active")
    assert site.pull()


@pytest.mark.parametrize("name", ["", "A", "a/b", "../x", "a b", "x" * 41])
def test_a_name_that_is_not_plain_is_refused(federation, name):
    with pytest.raises(TrustError, match="not a valid name"):
        federation.invite(name)
