"""`fedra testbed`."""

import json

import pytest

from fedra import __version__
from fedra.errors import SettingsError
from fedra.testbed.containers.compose import main
from fedra.testbed.trial import Trial
from tests.deploy.shell import Operator, attempt, run, unique_name, until
from tests.support.commands import FEDRA


def test_variables_fill_in_what_options_leave_out(monkeypatch):
    for name, value in {"SITES": "9", "ATTACK": "hide", "ROUNDS": "", "IGNORE_COLUMNS": "a b, c,"}.items():
        monkeypatch.setenv(f"TESTBED_{name}", value)
    monkeypatch.setenv("TESTBED_SITES", "5")
    testbed = Trial.from_environment()
    assert (testbed.sites, testbed.attack, testbed.attackers) == (5, "hide", 2)
    assert testbed.ignore_columns == ("a b", "c")


@pytest.mark.parametrize(("name", "value"), [("ROUNDS", "many"), ("ATTACK", "nope"), ("ATTACKERS", "4")])
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"TESTBED_{name}", value)
    with pytest.raises(SettingsError, match=name.lower()):
        Trial.from_environment()


def test_an_interrupted_set_up_starts_over_and_a_finished_one_is_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("TESTBED_SITES", "1")
    (leftover := tmp_path / "site-1" / "poison").mkdir(parents=True)
    main(str(tmp_path), "")
    key = (tmp_path / "aggregator" / "authority.pem").read_bytes()
    main(str(tmp_path), "")
    assert (tmp_path / "aggregator" / "authority.pem").read_bytes() == key
    assert not leftover.exists()
    assert not (tmp_path / "root").exists()


def test_without_an_engine_it_says_so(tmp_path):
    result = attempt(*FEDRA, "testbed", "status", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert result.returncode == 2
    assert "cannot reach Docker" in result.stderr


@pytest.fixture
def name(images):
    yield (name := unique_name())
    run(*FEDRA, "testbed", "down", "--name", name)


@pytest.mark.compose
def test_a_run_survives_each_fault_and_down_leaves_nothing(name):
    def testbed(*arguments):
        return run(*FEDRA, "testbed", *arguments, "--name", name)

    def states():
        status = json.loads(testbed("status", "--json"))
        return {one["service"]: (one["state"], one["connected"]) for one in status["services"]}

    testbed("up", "--sites", 2, "--rounds", 2, "--partition", "dirichlet:10")
    assert "is up" in attempt(*FEDRA, "testbed", "up", "--name", name).stderr
    assert "choose from" in attempt(*FEDRA, "testbed", "kill", "site-3", "--name", name).stderr
    until(lambda: (json.loads(testbed("status", "--json"))["run"] or {}).get("state") == "finished")

    operator = Operator("docker", "exec", f"fedra.{name}.operator")
    operator.start_long_run(sites=2)
    earlier = operator.await_round(1)
    for fault in [("pause", "defense"), ("cut-off", "site-2"), ("kill", "aggregator")]:
        testbed(*fault)
    broken = {service: state for service, state in states().items() if state != ("running", True)}
    assert broken == {
        "defense": ("paused", True),
        "site-2": ("running", False),
        "aggregator": ("exited", True),
    }
    for repair in [("start", "defense"), ("reconnect", "site-2"), ("start", "aggregator")]:
        testbed(*repair)
    operator.assert_nothing_lost(earlier, sites=2)

    volume = run("docker", "inspect", "-f", "{{(index .Mounts 0).Name}}", f"fedra.{name}.site-1").strip()
    testbed("pause", "site-1")
    testbed("down")
    assert volume not in run("docker", "volume", "ls")
    assert name not in run("docker", "ps", "--all") + run("docker", "network", "ls")


@pytest.mark.compose
def test_it_leaves_alone_what_it_did_not_label(name):
    stranger = run(
        "docker", "create", "--name", f"fedra.{name}.aggregator", f"fedra-core:{__version__}"
    ).strip()
    try:
        assert "already in use" in attempt(*FEDRA, "testbed", "up", "--sites", 1, "--name", name).stderr
        assert "no testbed" in attempt(*FEDRA, "testbed", "start", "aggregator", "--name", name).stderr
        run(*FEDRA, "testbed", "down", "--name", name)
        assert run("docker", "inspect", "-f", "{{.State.Status}}", stranger) == "created\n"
        assert name not in run("docker", "network", "ls")
    finally:
        run("docker", "rm", stranger)
