"""A run through a renewal of every kind of certificate and a revocation, with nothing restarted."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fedra.testbed import synthetic
from fedra.trust.authority import Authority
from fedra.trust.credentials import Credentials, write_identity
from tests.faults.short_lived import LIFE
from tests.support.federation import eventually, metrics
from tests.support.processes import committed, provisioned

pytestmark = pytest.mark.faults


def test_a_run_outlives_its_first_certificates_and_a_revocation(tmp_path, monkeypatch):
    def sites_two_rounds_on():
        number = committed(processes) + 2
        eventually(lambda: committed(processes) >= number, seconds=180)
        _, record = next(processes.operator().rounds(0, after=number - 1))
        return [verdict.site for verdict in record.verdicts]

    def samples():
        return metrics(processes.settings["site-1"]["http"])["fedra_site_samples",]

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    with provisioned(tmp_path, sites=3, rounds=10**6) as processes:
        processes.entry_point = "tests.faults.short_lived"
        processes.settings["aggregator"]["site_certificate_days"] = str(LIFE / timedelta(days=1))
        processes.settings["aggregator"]["first_run__quorum"] = "2"
        for holder, issuer in (("defense", "aggregator"), ("extractor-1", "site-1")):
            identity = Credentials(tmp_path / holder).identity
            write_identity(tmp_path / holder, Authority.read(tmp_path / issuer).issue(identity, 2 * LIFE))
        all_expired = datetime.now(UTC) + 2 * LIFE
        processes.start()
        eventually(lambda: len(sites_two_rounds_on()) == 3, seconds=180)
        all_expired = max(all_expired, datetime.now(UTC) + LIFE)
        eventually(lambda: datetime.now(UTC) > all_expired, seconds=180)

        assert sites_two_rounds_on() == ["site-1", "site-2", "site-3"]
        before = samples()
        synthetic.write_folder(tmp_path / "site-1" / "data", seed=99, per_family=0, benign=1)
        eventually(lambda: samples() > before)
        processes.operator().set_site_status("site-3", "revoked")
        assert sites_two_rounds_on() == ["site-1", "site-2"]
        processes.check()
