import re
from importlib.metadata import version

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.shell import CHART, ROOT
from tests.support.federation import http_get

NAMING_METRICS = [CHART / "alerts.yml", ROOT / "deploy/grafana/fedra.json", ROOT / "docs/monitoring.md"]


def named_in(path):
    return set(re.findall(r"(?<![\w./-])fedra_\w+(?![\w*-])", path.read_text()))


def test_every_metric_that_is_named_is_exported_and_no_label_names_a_file(bare_federation):
    federation = bare_federation
    federation.start_defense(rule="default")
    federation.start_aggregator()
    for seed, site in enumerate(["a", "b", "c"]):
        federation.start_site(site, seed)
    assert federation.train(rounds=2, quorum=3).state == "finished"
    pages = (http_get(service.settings.http, "/metrics")[1] for service in federation.services.values())
    families = [family for page in pages for family in text_string_to_metric_families(page)]
    samples = [sample for family in families for sample in family.samples]
    exported = {one.name for one in samples} | {one.name for one in families if one.type == "histogram"}

    assert all(map(named_in, NAMING_METRICS))
    for path in [*NAMING_METRICS, ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        assert not named_in(path) - exported, path
    values = {value for sample in samples for value in sample.labels.values()}
    assert not [value for value in values if re.search(r"\.exe|[0-9a-f]{32}", value)]


def test_compose_and_the_chart_use_the_images_of_this_version():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    tags = {one["image"].partition(":")[2] for one in services if one["image"].startswith("fedra")}
    assert tags == {yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]} == {version("fedra")}
