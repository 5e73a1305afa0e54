"""What the deployment files and the docs repeat from the code agrees with it."""

import re
from pathlib import Path

import yaml

from fedra import __version__
from fedra.testbed.trial import Trial

ROOT = Path(__file__).parents[1]
CHART = ROOT / "deploy/helm/fedra"


def test_every_image_and_the_chart_have_the_packages_version():
    paths = [ROOT / "docker-compose.yml", ROOT / "deploy/Dockerfile", *ROOT.glob("docs/*.md")]
    tags = {tag for path in paths for tag in re.findall(r"\bfedra(?:-core)?:(\d[\w.]*\d)", path.read_text())}
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert tags == {chart["version"]} == {chart["appVersion"]} == {__version__}


def test_the_charts_trial_has_the_usual_defaults():
    trial = yaml.safe_load((CHART / "values.yaml").read_text())["trial"]
    assert (trial["rounds"], trial["defense"]) == (Trial().rounds, Trial().defense)


def test_the_architecture_page_names_only_files_that_exist():
    names = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 20
    assert [
        name for name in names if not any((top / name).exists() for top in (ROOT, ROOT / "services/fedra"))
    ] == []
