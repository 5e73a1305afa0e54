"""What a site installs."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from fedra.errors import ModelError, TrustError
from fedra.learning import model_file
from fedra.rpc.aggregator_client import AggregatorClient
from fedra.site import membership
from fedra.site.releases import ReleaseInstaller
from fedra.site.store.opening import open_store
from fedra.trust import signing
from fedra.trust.authority import Authority
from tests.support.federation import eventually, trusted_samples
from tests.support.puppet import Puppet


@pytest.fixture
def notices(federation):
    """The notices of releases 1 and 2, and of a rollback to 1."""
    federation.start_site("trainer", seed=1)
    listener = Puppet(federation, "listener")
    notices = []
    for step in (
        federation.release,
        lambda: federation.release(start_from=1),
        lambda: federation.operator.roll_back(1),
    ):
        listener.pull(seconds=0.1, refusal={"reason": "it only listens"})
        step()
        listener.pull(refusal={"reason": "it only listens"})
        notices.append(listener.notice)
    federation.stop("trainer")
    return notices


@pytest.fixture
def site(federation):
    settings = federation.join("a")
    with open_store(settings) as store, closing(membership.connect(settings, store)) as aggregator:

        def follow(notice, **changes):
            installer = ReleaseInstaller(settings.model_copy(update=changes), follow.store)
            installer.follow(notice, aggregator)
            return installer.model and installer.model.version

        follow.store = store
        yield follow


def test_an_older_model_comes_only_by_a_signed_rollback(site, notices):
    first, second, rollback = notices
    assert [site(first), site(second)] == [1, 2]
    with pytest.raises(TrustError, match="older"):
        site(first)
    first.sequence = rollback.sequence
    with pytest.raises(TrustError, match="signature"):
        site(first)
    assert site(rollback) == 1


def test_a_pinned_version_stays(site, notices):
    assert [site(notice, pin_version=1) for notice in notices] == [1, 1, 1]


def test_what_the_aggregator_sends_must_be_the_signed_model_of_the_notice(
    federation, site, notices, monkeypatch
):
    wanted, other = federation.operator.export(1), federation.operator.export(2)
    model, forger = (
        model_file.parse(wanted).model,
        Authority.create_root("test", "root").create_release_signer(),
    )
    forged = model_file.dump(replace(model, threshold=1), lambda digest: signing.sign(forger, digest))
    flipped = wanted[:-200] + bytes([wanted[-200] ^ 1]) + wanted[-199:]
    for content, cause in (
        (other, "another model"),
        (forged, "signature"),
        (model_file.dump(model), "not signed"),
        (flipped, "altered"),
    ):
        monkeypatch.setattr(AggregatorClient, "fetch_release", lambda *_, content=content: content)
        with pytest.raises((TrustError, ModelError), match=cause):
            site(notices[0])
    assert not (federation.folder / "a" / "model.fedra").exists()


def test_a_release_that_flags_the_sites_clean_samples_is_declined(federation, site, notices, caplog):
    samples = trusted_samples()
    model = model_file.parse(federation.operator.export(1)).model
    assert model.predict_samples(samples).flagged.mean() > 0.3
    site.store.put_table("clean", replace(samples, labels=np.full(len(samples), "benign")))
    assert site(notices[0]) is None
    assert "declined model 1: it flags" in caplog.text
    assert site(notices[0], max_false_alarms=1) == 1


def test_a_running_site_follows_releases_and_rollbacks(federation, notices):
    site = federation.start_site("b", scan_only=True)
    eventually(lambda: site.installer.model and site.installer.model.version == 1)
    federation.operator.roll_back(2)
    eventually(lambda: site.installer.model.version == 2)
