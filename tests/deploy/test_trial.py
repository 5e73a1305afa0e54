"""The chart's trial in real pods. The tests share one release, and run in order."""

import json
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.shell import CHART, PATIENCE, Operator, attempt, metric, run, until

pytestmark = pytest.mark.kube

GATEWAY = """
import collections, json, pathlib
from fedra.rpc.scan_client import ScanClient
from fedra.testbed import synthetic
files, errors = list(synthetic.generate(7, per_family=4, benign=60)), collections.Counter()
with ScanClient("127.0.0.1:7003", pathlib.Path("/tmp/gateway")) as site:
    while not pathlib.Path("/tmp/enough").exists():
        findings = site.scan_many(files)
        assert len(findings) == len(files)
        errors.update(finding.reason for finding in findings if finding.reason)
print(json.dumps(errors))
"""


class Trial:
    def __init__(self, namespace):
        self.namespace = namespace
        self.operator = Operator(*self.inside("deploy/fedra-operator"))

    def kubectl(self, *arguments):
        return run("kubectl", "-n", self.namespace, *arguments)

    def helm(self, verb, *arguments):
        command = ["helm", verb, "fedra", CHART, "-n", self.namespace, "--wait", "--timeout", f"{PATIENCE}s"]
        return attempt(*command, *arguments, timeout=3 * PATIENCE)

    def inside(self, pod):
        return ["kubectl", "-n", self.namespace, "exec", pod, "--"]

    def pods(self, party):
        """The metadata of those that are not on their way out."""
        found = json.loads(self.kubectl("get", "pods", "-o", "json", "-l", f"fedra/party={party}"))["items"]
        return [pod["metadata"] for pod in found if "deletionTimestamp" not in pod["metadata"]]


@pytest.fixture(scope="module")
def trial(new_namespace):
    trial = Trial(new_namespace())
    run("kubectl", "create", "namespace", trial.namespace)
    run("kubectl", "label", "namespace", trial.namespace, "pod-security.kubernetes.io/enforce=restricted")
    values = {
        "mode": "trial",
        "image": {"registry": os.environ.get("REGISTRY", "")},
        "trial": {"sites": 2, "rounds": 8},
    }
    result = trial.helm("install", "--set-json", json.dumps(values))
    assert result.returncode == 0, result.stderr
    return trial


def await_model(trial, version):
    until(lambda: metric(trial.inside("fedra-site-1-0"), "fedra_model_version") == version)


def test_it_trains_to_the_end_and_says_how_to_scan(trial):
    assert trial.operator.await_finish()["committed_rounds"] == 8
    await_model(trial, 1)
    hint = until(
        lambda: re.search("Scan a file: (.*) < FILE", trial.kubectl("logs", "deploy/fedra-operator"))
    )
    assert json.loads(run(*shlex.split(hint[1]), "--json", stdin="a letter"))["verdict"] == "skipped"


def test_an_upgrade_and_a_deleted_aggregator_lose_nothing(trial):
    operator = trial.operator
    operator.start_long_run(sites=2)
    operator.await_round(1)
    operator("sites", "suspend", "site-2")  # the run now waits, for however long the upgrade takes
    held = until(lambda: "quorum" in (run := operator.status()).get("remark", "") and run)["committed_rounds"]
    parties = ["aggregator", "defense", "site-1", "site-2"]
    before = {pod["uid"] for party in parties for pod in trial.pods(party)}
    changes = [f"{kind}.settings.log_format=text" for kind in ("aggregator", "defense", "site")]
    result = trial.helm("upgrade", "--reuse-values", "--set", ",".join([*changes, "extractor.replicas=3"]))
    assert result.returncode == 0, result.stderr
    trial.kubectl("rollout", "status", "statefulsets,deployments")
    upgraded = {party: trial.pods(party)[0]["uid"] for party in parties}
    assert not before & set(upgraded.values())
    assert until(operator.status)["committed_rounds"] == held

    operator("sites", "resume", "site-2")
    earlier = operator.await_round(held + 1)
    trial.kubectl("delete", "pod", "fedra-aggregator-0")
    operator.assert_nothing_lost(earlier, sites=2)
    assert f"round {operator.ROUNDS}/{operator.ROUNDS}" in trial.kubectl("logs", "fedra-aggregator-0")
    # So long a run overfits, and the gate holds it back. The first run's settings pass again.
    operator("run", "start", "--rounds", 8, "--quorum", 2)
    await_model(trial, 3)
    assert trial.pods("site-1")[0]["uid"] == upgraded["site-1"]


def test_three_extractors_all_get_work_and_losing_one_fails_no_file(trial):
    site, replicas = trial.inside("fedra-site-1-0"), [pod["name"] for pod in trial.pods("extractor-1")]
    assert len(replicas) == 3
    run(*site, "fedra", "identity", "issue", "gateway", "test", "--out", "/tmp/gateway")

    def await_more_work(pods):
        def parsed(pod):
            return metric(trial.inside(pod), "fedra_extractions_total", outcome="parsed")

        start = {pod: parsed(pod) for pod in pods}
        until(lambda: gateway.done() or all(parsed(pod) > start[pod] for pod in pods))

    with ThreadPoolExecutor() as background:
        gateway = background.submit(run, *site, "python", "-c", GATEWAY, timeout=3 * PATIENCE)
        try:
            await_more_work(replicas)
            trial.kubectl("delete", "pod", replicas[0])
            await_more_work(replicas[1:])
        finally:
            run(*site, "touch", "/tmp/enough")
    assert json.loads(gateway.result()) == {}


def test_other_trial_values_are_refused_rather_than_ignored(trial):
    assert trial.helm("upgrade", "--reuse-values", "--set", "trial.attack=hide").returncode != 0
    assert "not from a trial with these values" in trial.kubectl("logs", "job/fedra-setup")
