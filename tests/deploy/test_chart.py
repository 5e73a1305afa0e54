"""What the chart renders."""

import pytest
import yaml

from tests.deploy.shell import CHART, attempt, run

pytestmark = pytest.mark.kube

EVERYTHING = "extractor.autoscaling.enabled=true,site.dataClaim=samples,defense.reference.claim=reference"


def rendered(values):
    return [one for one in yaml.safe_load_all(run("helm", "template", "r", CHART, "--set", values)) if one]


@pytest.mark.parametrize("mode", ["operator", "site", "trial"])
def test_the_cluster_accepts_each_mode_with_its_options(mode):
    values = f"mode={mode},aggregator.address=example.org:443,{EVERYTHING}"
    run("helm", "lint", "--strict", CHART, "--set", values)
    run("kubectl", "create", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(rendered(values)))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("trial.sites=2", "set mode"),
        ("mode=operator", "aggregator.address"),
        ("mode=operator,aggregator.address=https://example.org", "address"),
        ("mode=site,extractor.replica=3", "replica"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    result = attempt("helm", "template", "r", CHART, "--set", values)
    assert result.returncode != 0
    assert cause in result.stderr


def test_each_pod_has_a_policy_and_an_extractor_admits_only_its_site():
    objects = rendered("mode=trial")
    pods = {
        one["metadata"]["name"]: one["spec"]["template"]["metadata"]["labels"]
        for one in objects
        if one["kind"] in ("Deployment", "StatefulSet")
    }
    policies = {one["metadata"]["name"]: one["spec"] for one in objects if one["kind"] == "NetworkPolicy"}
    assert {name: policy["podSelector"]["matchLabels"] for name, policy in policies.items()} == pods
    extractor = policies["r-extractor-2"]
    callers = [rule["from"] for rule in extractor["ingress"] if rule["ports"] != [{"port": "http"}]]
    assert callers == [[{"podSelector": {"matchLabels": pods["r-site-2"]}}]]
    assert "Egress" in extractor["policyTypes"]
    assert not extractor["egress"]


def test_the_monitor_finds_the_metrics_and_the_rules_are_the_tested_ones():
    objects = rendered("mode=site,monitoring.serviceMonitor=true,monitoring.rules=true,monitoring.labels.a=b")
    by_kind = {one["kind"]: one for one in objects if one["metadata"]["name"] == "r-metrics"}
    wanted = by_kind["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert wanted.items() <= by_kind["Service"]["metadata"]["labels"].items()
    assert by_kind["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "alerts.yml").read_text())
    assert by_kind["PrometheusRule"]["metadata"]["labels"]["a"] == "b"
