"""A run through a renewal of every kind of certificate and a revocation, with nothing restarted."""

from datetime import UTC, datetime, timedelta

from fedra.trust.authority import Authority
from fedra.trust.credentials import Credentials, write_identity
from tests.support.federation import eventually

LIFE = timedelta(seconds=12)


def shorten(folder, issuer):
    write_identity(folder, Authority.read(issuer).issue(Credentials(folder).identity, LIFE))


def test_a_run_outlives_its_first_certificates_and_a_revocation(bare_federation):
    federation, folder = bare_federation, bare_federation.folder
    federation.start_aggregator(site_certificate_days=LIFE / timedelta(days=1))
    shorten(folder / "defense", folder / "aggregator")
    federation.start_defense(issuer=federation.address)
    limits = {"max_tasks_per_day": 10**6}
    site, _ = (federation.start_site(name, seed, limits=limits) for seed, name in enumerate("ab"))
    federation.stop("a/extractor")
    shorten(folder / "a" / "extractor", folder / "a")
    federation.start_extractor("a", listen=site.settings.extractor, issuer=site.settings.listen)
    first_expiry = datetime.now(UTC) + LIFE

    federation.start_run(rounds=10**6, quorum=1, epochs=1)
    eventually(lambda: datetime.now(UTC) > first_expiry)
    both = federation.operator.run().committed_rounds + 2
    eventually(lambda: federation.operator.run().committed_rounds >= both)
    federation.call("SetSiteStatus", name="b", status="revoked")
    alone = federation.operator.run().committed_rounds + 2
    eventually(lambda: federation.operator.run().committed_rounds >= alone)

    history = federation.history()
    assert [[verdict.site for verdict in history[at - 1].verdicts] for at in (both, alone)] == [
        ["a", "b"],
        ["a"],
    ]
    assert Credentials(folder / "a" / "extractor").pair().certificate.not_valid_after_utc > first_expiry
    assert next(site.extractor.extract([b"text"])).error
