"""The operator's commands, against a running aggregator."""

import sqlite3
from contextlib import closing

import pytest

from fedra.errors import RefusedError, StoreError, TrustError
from fedra.learning import model_file
from fedra.trust import signing
from tests.support.commands import fedra_json
from tests.support.puppet import Puppet


@pytest.fixture
def operator(federation):
    return lambda *arguments, **options: fedra_json(
        *arguments, "--home", federation.folder / "operator", **options
    )


@pytest.fixture
def train(federation, operator):
    site = Puppet(federation, "north")

    def one_round(*options):
        operator("run", "start", "--rounds", 1, "--quorum", 1, *options)
        site.answer()
        site.answer()
        return operator("run", "watch", lines=True)

    return one_round


def test_init_makes_owner_only_secrets_and_never_overwrites_them(tmp_path):
    arguments = "init", tmp_path, "--name", "cert", "--address", "fedra.example:443"
    fedra_json(*arguments)
    secrets = [path for path in tmp_path.rglob("*.pem") if b"PRIVATE KEY" in path.read_bytes()]
    assert len(secrets) == 5
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    with pytest.raises(TrustError, match="not empty"):
        fedra_json(*arguments)


def test_invite_join_list_suspend_and_revoke(operator, tmp_path):
    operator("sites", "invite", "north", "--out", tmp_path / "invitation")
    assert fedra_json("join", tmp_path / "invitation", "--home", tmp_path / "north")["joined"]
    for command, status in (("suspend", "suspended"), ("resume", "active"), ("revoke", "revoked")):
        operator("sites", command, "north")
        assert [(site["name"], site["status"]) for site in operator("sites", "list")] == [("north", status)]
    with pytest.raises(RefusedError, match="no site south"):
        operator("sites", "revoke", "south")


def test_a_model_is_signed_only_once_it_is_approved(operator, train, tmp_path):
    first_round, run = train()
    assert (first_round["round"], run["state"], run["model_version"]) == (1, "finished", 1)
    assert [verdict["accepted"] for verdict in operator("sites", "history", "north")] == [True]
    assert not operator("models", "export", tmp_path / "m", "--version", 1)["signed"]
    with pytest.raises(RefusedError, match="never released"):
        operator("models", "rollback", 1)
    operator("models", "approve", 1)
    operator("models", "export", tmp_path / "m")
    release = model_file.read(tmp_path / "m")
    signing.verify((tmp_path / "operator" / "release.pem").read_bytes(), release.digest, release.signature)
    assert b"north" not in (tmp_path / "m").read_bytes()


def test_a_later_run_starts_from_a_release_and_can_be_rolled_back(federation, operator, tmp_path):
    def train(*options):
        operator("run", "start", "--rounds", 8, "--quorum", 1, *options)
        operator("run", "watch", lines=True)

    federation.start_site("north", seed=1)
    train()
    operator("models", "approve", 1)
    (tmp_path / "classes").write_text("Newcomer, other name\n")
    train("--start-from", 1, "--classes", tmp_path / "classes")
    operator("models", "approve", 2)
    operator("models", "export", tmp_path / "m")
    model = model_file.read(tmp_path / "m").model
    assert (len(model.plan.classes.families), model.lineage["parent"]) == (10, 1)
    operator("models", "rollback", 1)
    assert [model["status"] for model in operator("models", "list")] == ["current", "released"]


def test_a_model_that_fails_the_gate_cannot_be_approved(federation, operator, train):
    federation.stop("defense")
    federation.start_defense(gate={"rdr": 1, "bdr": 1})
    train()
    assert "below the floor" in str(operator("models", "list")[0]["gate"]["reasons"])
    with pytest.raises(RefusedError, match="failed-gate"):
        operator("models", "approve", 1)


def test_the_audit_log_has_each_event_and_shows_tampering(federation, operator, train):
    train()
    operator("models", "approve", 1)
    operator("sites", "revoke", "north")
    assert [entry["event"] for entry in operator("audit", "show", lines=True)] == [
        "site-invited", "site-joined", "run-started", "round-committed", "run-finished", "model-candidate",
        "model-released", "site-revoked",
    ]  # fmt: skip
    assert operator("audit", "verify")["entries"] == 8
    with closing(sqlite3.connect(federation.folder / "aggregator" / "aggregator.db")) as database, database:
        database.execute("UPDATE audit SET entry = replace(entry, 'north', 'south') WHERE number = 4")
    with pytest.raises(TrustError, match="entry 4"):
        operator("audit", "verify")


def test_a_backup_restores_onto_a_lost_database(federation, operator, train, tmp_path):
    train()
    operator("models", "approve", 1)
    before, home = operator("models", "list"), federation.folder / "aggregator"
    operator("backup", tmp_path / "backup")
    with pytest.raises(StoreError, match="stop it first"):
        fedra_json("restore", tmp_path / "backup", "--home", home)
    with pytest.raises(StoreError, match="lacks the aggregator's keys"):
        operator("restore", tmp_path / "backup")
    federation.stop("aggregator")
    (home / "aggregator.db").write_bytes(b"lost")
    for damaged in (b"", b"not a database" * 99, (tmp_path / "backup").read_bytes()[:9000]):
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(StoreError, match="cannot restore"):
            fedra_json("restore", tmp_path / "damaged", "--home", home)
    fedra_json("restore", tmp_path / "backup", "--home", home)
    federation.start_aggregator()
    assert operator("models", "list") == before
    assert [site["name"] for site in operator("sites", "list")] == ["north"]


def test_an_operator_identity_can_be_issued_and_revoked(federation, tmp_path):
    home, colleague = federation.folder / "aggregator", tmp_path / "colleague"
    fedra_json("identity", "issue", "operator", "kim", "--out", colleague, "--home", home)
    (colleague / "fedra.toml").write_text(f'aggregator = "{federation.address}"')
    assert fedra_json("sites", "list", "--home", colleague) == []
    with pytest.raises(TrustError, match="those that were: kim"):
        fedra_json("identity", "revoke", "operator", "kin", "--home", home)
    with pytest.raises(TrustError, match="is the folder of operator kim"):
        fedra_json("identity", "issue", "defense", "other", "--out", colleague, "--home", home)
    fedra_json("identity", "revoke", "operator", "kim", "--home", home)
    with pytest.raises(TrustError, match="revoked"):
        fedra_json("sites", "list", "--home", colleague)
    with pytest.raises(TrustError, match="roles are operator, defense"):
        fedra_json("identity", "issue", "gateway", "spy", "--out", colleague, "--home", home)


def test_members_outlast_a_new_issuing_ca(federation):
    site, home = Puppet(federation, "a"), federation.folder / "aggregator"
    federation.stop("aggregator")
    before = (home / "authority.pem").read_bytes()
    fedra_json("identity", "replace-issuer", "--root", federation.folder / "root", "--home", home)
    federation.start_aggregator()
    assert (home / "authority.pem").read_bytes() != before
    site.appear()
