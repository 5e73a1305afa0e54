import time
from datetime import timedelta

import pytest

from fedra.errors import UnavailableError
from fedra.trust.authority import Authority
from fedra.trust.credentials import Credentials, write_identity
from tests.support.commands import fedra_json
from tests.support.federation import Federation, eventually
from tests.support.proxy import connect_proxy


@pytest.fixture
def problems(federation, monkeypatch):
    site = federation.start_site("a", seed=1)
    federation.train(rounds=1, quorum=1)
    eventually(lambda: not site.store.is_empty())
    federation.stop("a")

    def examine(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"FEDRA_{name.upper()}", value)
        findings = fedra_json("doctor", "--home", federation.folder / "a")
        return {finding["check"]: finding["detail"] for finding in findings if not finding["ok"]}

    return examine


def test_a_sound_site_has_no_problem_until_its_surroundings_fail(federation, problems):
    assert problems() == {}
    assert "max_epochs" in problems(limits__max_epochs="0")["run"]
    federation.operator.set_site_status("a", "revoked")
    assert "revoked" in problems()["membership"]
    assert (
        "not for the name localhost"
        in problems(aggregator=federation.address.replace("127.0.0.1", "localhost"))["tls"]
    )
    for name in ("aggregator", "a/extractor"):
        federation.stop(name)
    assert problems().keys() == {"reachability", "extractor"}


def test_a_proxy_that_refuses_or_intercepts_is_named(federation, problems, tmp_path):
    with connect_proxy({federation.address: federation.address}) as (proxy, _):
        assert problems(proxy=proxy) == {}
    with connect_proxy({}) as (proxy, _):
        detail = problems(proxy=proxy.replace("//", "//user:hunter2@"))["reachability"]
        assert "403" in detail
        assert "hunter2" not in detail
    with (
        Federation(tmp_path / "other") as other,
        connect_proxy({federation.address: other.address}) as (proxy, _),
    ):
        other.start_aggregator()
        assert "intercepts" in problems(proxy=proxy)["tls"]


def test_the_clock_the_schema_and_expiry_are_named(federation, problems, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fedra.aggregator.site_calls.SCHEMA_VERSION", 99)
        assert "field schema 99" in problems()["run"]
        patch.setattr(
            "fedra.aggregator.site_calls.time", type("Clock", (), {"time": lambda: time.time() - 2000})
        )
        assert "set it right" in problems()["clock"]
    membership, authority = (
        federation.folder / "a" / "federation",
        Authority.read(federation.folder / "aggregator"),
    )
    write_identity(membership, authority.issue(Credentials(membership).identity, timedelta(seconds=-1)))
    assert "expired" in problems()["certificate"]


def test_a_failed_join_names_the_cause_and_keeps_no_wrong_proxy(federation, tmp_path):
    (tmp_path / "invitation").write_text(federation.invite("a").encode())
    join = "join", tmp_path / "invitation", "--home", tmp_path / "a"
    with connect_proxy({}) as (proxy, _), pytest.raises(UnavailableError, match=r"the proxy .* refuses"):
        fedra_json(*join, "--proxy", proxy)
    assert fedra_json(*join)["joined"]


def test_a_site_without_samples_is_told(federation):
    findings = fedra_json("doctor", "--home", federation.join("a").home)
    assert "no samples" in next(one["detail"] for one in findings if one["check"] == "data" and not one["ok"])
