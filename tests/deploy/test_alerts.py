import pytest
import yaml

from tests.deploy.shell import CHART, ROOT, run

RULES = [
    rule for group in yaml.safe_load((CHART / "alerts.yml").read_text())["groups"] for rule in group["rules"]
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_each_alert_is_tested_documented_and_says_what_to_do(rule):
    assert rule["annotations"]["action"]
    assert rule["alert"] in (ROOT / "deploy/prometheus/alerts.test.yml").read_text()
    assert rule["alert"] in (ROOT / "docs/monitoring.md").read_text()


@pytest.mark.compose
def test_promtool_passes_the_alerts_tests():
    image = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["prometheus"]["image"]
    promtool = [
        "docker",
        "run",
        "--rm",
        "-v",
        f"{ROOT / 'deploy'}:/deploy:ro",
        "--entrypoint",
        "promtool",
        image,
    ]
    assert "SUCCESS" in run(*promtool, "test", "rules", "/deploy/prometheus/alerts.test.yml")
