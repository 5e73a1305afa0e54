"""A real site in a run: what it does, what it refuses, and what leaves it."""

import hashlib

import pytest

from fedra.learning.training import train_locally
from fedra.rpc.access import AuthInterceptor
from tests.support.commands import fedra_json
from tests.support.federation import eventually
from tests.support.proxy import connect_proxy


def sitting_out(federation):
    return eventually(lambda: (site := federation.operator.sites()[0]).last_seen and site.sitting_out)


def recording(seen):
    def worker(assignment, data):
        seen.append(data)
        return train_locally(assignment, data)

    return worker


@pytest.fixture
def received(monkeypatch):
    """The bytes of every message that the aggregator gets from a site, by call."""
    messages, intercept = [], AuthInterceptor.intercept_service

    def tapping(self, continuation, details):
        handler = intercept(self, continuation, details)
        if "FederationService" not in details.method:
            return handler

        def deserialize(content):
            messages.append((details.method.rpartition("/")[2], content + repr(details).encode()))
            return handler.request_deserializer(content)

        return handler._replace(request_deserializer=deserialize)

    monkeypatch.setattr(AuthInterceptor, "intercept_service", tapping)
    return messages


def test_nothing_that_leaves_holds_a_samples_name_hash_or_bytes_and_all_is_listed(federation, received):
    site = federation.start_site("a", seed=1)
    federation.release(rounds=8)
    eventually(lambda: site.installer.model)
    sent = b"".join(content for _, content in received)
    files = [path for path in (site.settings.home / "data").rglob("*") if path.is_file()]
    assert len(files) > 50
    for path in files:
        content = path.read_bytes()
        digest, header = hashlib.sha256(content), content.index(b"PE\0\0")
        for secret in (
            path.name.encode(),
            digest.digest(),
            digest.hexdigest().encode(),
            content[header:][:32],
        ):
            assert secret not in sent
    listed = fedra_json("sent", "--home", site.settings.home, lines=True)
    assert {entry["call"] for entry in listed} == {call for call, _ in received}
    updates = [entry for entry in listed if entry["call"] == "PushUpdate"]
    assert [entry["round"] for entry in updates] == list(range(1, 10))
    assert bytes.fromhex(updates[0]["weights"][0]["sha256"]) in sent


@pytest.mark.parametrize(
    ("settings", "run", "reason"),
    [
        ({"limits": {"min_samples": 1000}}, {}, "fewer than 1000 samples"),
        ({}, {"epochs": 51}, "max_epochs"),
        ({"limits": {"max_steps": 1}}, {}, "max_steps"),
        ({"limits": {"max_model_mb": 1}}, {"hidden": [1000, 1000]}, "max_model_mb"),
        ({"limits": {"max_tasks_per_day": 1}}, {}, "max_tasks_per_day"),
        ({"scan_only": True}, {}, "only scans"),
        ({"data": []}, {}, "no samples"),
    ],
)
def test_a_site_sits_out_what_its_own_settings_forbid(federation, settings, run, reason):
    federation.start_site("a", seed=1, **settings)
    federation.start_run(quorum=1, **run)
    assert reason in sitting_out(federation)
    assert federation.operator.run().committed_rounds <= ("per_day" in reason)


def test_a_site_that_lacks_a_field_sits_out_and_is_told_which(federation, tmp_path, caplog):
    rows = "".join(f"{number % 7},{number % 5},{'benign' if number % 2 else 'x'}\n" for number in range(60))
    (tmp_path / "rows.csv").write_text("speed,height,label\n" + rows)
    federation.start_site("a", data=[str(tmp_path / "rows.csv")])
    federation.start_run(quorum=1, fields=["SizeOfCode", "Machine"])
    assert "SizeOfCode" in sitting_out(federation)
    assert "SizeOfCode" in caplog.text


@pytest.mark.parametrize("withhold", [True, False])
def test_family_labels_can_be_withheld(federation, withhold):
    seen = []
    federation.start_site("a", seed=1, worker=recording(seen), withhold_families=withhold)
    assert federation.train(rounds=1, quorum=1, classes={"families": ["synthetic-amber"]}).state == "finished"
    assert set(seen[0].training.labels) == {"benign", "unknown" if withhold else "synthetic-amber"}
    assert bool(seen[0].unmapped) != withhold


def test_a_site_joins_and_trains_on_port_443_through_a_proxy(bare_federation):
    federation = bare_federation
    federation.start_defense()
    federation.start_aggregator(address="aggregator.invalid:443")
    with connect_proxy({"aggregator.invalid:443": federation.address}) as (proxy, requested):
        federation.join("a", proxy=proxy)
        federation.start_site("a", seed=1, proxy=proxy)
        assert federation.train(rounds=1, quorum=1).state == "finished"
    assert set(requested) == {"aggregator.invalid:443"}


def test_a_site_stops_using_an_extractor_that_it_has_revoked(federation, caplog):
    home = federation.join("a").home
    fedra_json("identity", "revoke", "extractor", "extractor", "--home", home)
    site = federation.start_site("a", seed=1)
    eventually(lambda: "extractor is revoked" in caplog.text)
    assert site.store.is_empty()
    for name in ("a", "a/extractor"):
        federation.stop(name)
    fedra_json("identity", "issue", "extractor", "second", "--out", home / "extractor", "--home", home)
    site = federation.start_site("a", extractor_name="second")
    eventually(lambda: not site.store.is_empty())
