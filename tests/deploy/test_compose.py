"""docker-compose.yml on a real engine. The tests share one testbed, and run in order."""

import csv
import json
import re
import shlex
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from fedra.testbed import synthetic
from tests.deploy.shell import ROOT, Operator, attempt, run, unique_name, until
from tests.support.federation import http_get

pytestmark = pytest.mark.compose

SITES = [f"site-{number}" for number in range(1, 5)]
SERVICES = ["aggregator", "defense", *SITES, *(site.replace("site", "extractor") for site in SITES)]


class Compose:
    def __init__(self, **choices):
        self.command = ["docker", "compose", "--project-name", unique_name()]
        self.env = {f"TESTBED_{name.upper()}": str(value) for name, value in choices.items()}
        self.env["TESTBED_PROMETHEUS_PORT"] = "0"

    def __call__(self, *arguments):
        return run(*self.command, *arguments, env=self.env)

    def inspect(self, service):
        return json.loads(run("docker", "inspect", self("ps", "--all", "--quiet", service).strip()))[0]

    def inside(self, service):
        return ["docker", "exec", self.inspect(service)["Id"]]

    def operator(self):
        return Operator(*self.inside("operator"))

    def await_story(self):
        return until(lambda: "Scan a " in (log := self("logs", "--no-log-prefix", "operator")) and log)

    def query(self, expression):
        address = self("port", "prometheus", "9090").strip()
        status, answer = http_get(address, f"/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, answer
        return [one["metric"] for one in json.loads(answer)["data"]["result"]]


@contextmanager
def running(**choices):
    compose = Compose(**choices)
    try:
        compose("up", "--detach")
        yield compose
    finally:
        print(attempt(*compose.command, "logs", "--tail", 30).stdout)
        compose("down", "--volumes")


@pytest.fixture(scope="module")
def compose(images):
    with running(rounds=8, attack="scale") as compose:
        compose.await_story()
        yield compose


def test_the_logs_tell_the_story_and_their_scan_command_works(compose):
    log = compose("logs", "aggregator")
    assert re.search(r"round 8/8: .*accuracy", log)
    assert "rejected site-1" in log
    command = shlex.split(re.search("Try it: docker compose (.*)", compose.await_story())[1])
    scan = attempt(*compose.command, *command, "--json")
    verdicts = [json.loads(line)["verdict"] for line in scan.stdout.splitlines()]
    assert len(verdicts) == 12, scan.stderr
    assert set(verdicts) <= {"benign", "ransomware"}


def test_every_service_turns_healthy_and_is_scraped(compose):
    for service in [*SERVICES, "prometheus"]:
        until(lambda service=service: compose.inspect(service)["State"]["Health"]["Status"] == "healthy")
    targets = {f"{service}:9400" for service in SERVICES}
    until(lambda: {one["instance"] for one in compose.query("up == 1")} == targets)
    assert not compose.query("up == 0")


def test_the_poisoners_alert_fires(compose):
    until(
        lambda: compose.query(
            'ALERTS{alertname="FedraSiteRejectedRepeatedly", alertstate="firing", site="site-1"}'
        )
    )


def test_each_query_of_the_dashboard_has_an_answer(compose):
    panels = json.loads((ROOT / "deploy/grafana/fedra.json").read_text())["panels"]
    queries = [one["expr"].replace("$__rate_interval", "5m") for panel in panels for one in panel["targets"]]
    assert len(queries) >= len(panels) > 0
    for query in queries:
        print(query)
        until(lambda query=query: compose.query(query))


def test_a_site_reaches_its_own_extractor_and_no_other(compose):
    def reaches(caller, service):
        (network,) = compose.inspect(service)["NetworkSettings"]["Networks"].values()
        dial = f"import socket; socket.create_connection(({network['IPAddress']!r}, 9400), timeout=10)"
        return attempt(*compose.inside(caller), "python", "-c", dial).returncode == 0

    assert reaches("site-1", "extractor-1")
    assert reaches("site-2", "extractor-2")
    assert not reaches("site-1", "extractor-2")
    assert not reaches("site-1", "defense")


def test_each_container_is_confined_to_its_own_volume(compose):
    for service in [*SERVICES, "operator"]:
        container = compose.inspect(service)
        assert [mount["Name"].partition("_")[2] for mount in container["Mounts"]] == [service]
        assert container["HostConfig"]["ReadonlyRootfs"]
        assert not container["HostConfig"]["PortBindings"]
        assert run(*compose.inside(service), "id", "-u").strip() == "10001"
    services = json.loads(compose("--profile", "grafana", "config", "--format", "json"))["services"]
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}


def test_only_those_that_train_have_torch_and_it_is_for_the_cpu(compose):
    for service in ("aggregator", "extractor-1"):
        assert "No module named" in attempt(*compose.inside(service), "python", "-c", "import torch").stderr
    assert (
        run(*compose.inside("site-1"), "python", "-c", "import torch; print(torch.version.cuda)") == "None\n"
    )


def test_no_image_has_what_only_research_and_the_testbed_need(compose):
    for service in ("aggregator", "site-1"):
        for module in ("sklearn", "docker"):
            failure = attempt(*compose.inside(service), "python", "-c", f"import {module}").stderr
            assert "No module named" in failure


def test_a_cut_cable_and_a_killed_aggregator_lose_nothing(compose):
    operator, site = compose.operator(), compose.inspect("site-3")
    (network,) = (name for name in site["NetworkSettings"]["Networks"] if name.endswith("_federation"))
    operator.start_long_run(sites=4)
    earlier = operator.await_round(2)
    run("docker", "network", "disconnect", network, site["Id"])
    compose("kill", "aggregator")
    run("docker", "start", compose.inspect("aggregator")["Id"])
    assert 2 <= until(operator.status)["committed_rounds"] < operator.ROUNDS
    run("docker", "network", "connect", network, site["Id"])
    operator.assert_nothing_lost(earlier, sites=4)


def test_down_and_up_resume_but_not_with_other_choices(compose):
    models = compose.operator()("models", "list")
    compose("down")
    refused = attempt(*compose.command, "run", "--rm", "setup", env=compose.env | {"TESTBED_ATTACK": "hide"})
    assert refused.returncode != 0
    assert "down --volumes" in refused.stdout + refused.stderr
    compose("up", "--detach")
    compose.await_story()
    assert compose.operator()("models", "list") == models
    compose("stop")


def test_a_users_own_table_trains_a_model_that_scans_it(images, tmp_path):
    samples, table = synthetic.samples(0, per_family=30, benign=200), tmp_path / "own.csv"
    with table.open("w", newline="") as file:
        rows = ([label, *row] for label, row in zip(samples.labels, samples.values.tolist(), strict=True))
        csv.writer(file).writerows([["kind", *(f"own {name}" for name in samples.fields)], *rows])
    table.chmod(0o644)
    with running(data=table, label_column="kind", attack="none", rounds=2) as compose:
        command = shlex.split(
            re.search("Scan a table: docker compose (.*) < TABLE", compose.await_story())[1]
        )
        scan = attempt(*compose.command, *command, stdin=table.read_text())
        assert len(scan.stdout.splitlines()) == len(samples), scan.stderr
        assert "nobody poisons; your data" in compose("logs", "setup")
