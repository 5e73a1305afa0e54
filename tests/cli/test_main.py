"""The entry point, and installing."""

import os
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
import typer
import yaml

from fedra import __version__
from fedra.cli.main import COMMANDS
from fedra.testbed.trial import VARIABLES, Trial
from tests.support.commands import fedra

ROOT = Path(__file__).parents[2]


def test_the_version_is_that_of_the_images_and_the_chart():
    assert fedra("--version").stdout == f"fedra {__version__}\n"
    tags = re.findall(r"image: fedra(?:-core)?:(.*)", (ROOT / "docker-compose.yml").read_text())
    chart = yaml.safe_load((ROOT / "deploy/helm/fedra/Chart.yaml").read_text())
    assert {*tags, chart["appVersion"]} == {__version__}


@pytest.mark.parametrize("module", COMMANDS)
def test_each_command_is_listed_under_its_module(module):
    found = typer.main.get_group(import_module(f"fedra.cli.{module}").app).commands
    assert sorted(found) == sorted(COMMANDS[module])


def test_compose_and_the_chart_offer_a_trials_own_options():
    setup = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["setup"]["environment"]
    assert setup.keys() == {f"TESTBED_{name.upper()}" for name in (*VARIABLES, "data")}
    chart = yaml.safe_load((ROOT / "deploy/helm/fedra/values.yaml").read_text())["trial"]
    assert chart.keys() <= set(VARIABLES)
    assert (chart["rounds"], chart["defense"]) == (Trial().rounds, Trial().defense)


def test_a_library_that_an_image_leaves_out_is_named(tmp_path):
    (tmp_path / "docker.py").write_text("raise ModuleNotFoundError(name='docker')")
    result = fedra("testbed", "status", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stderr) == (
        2,
        "fedra: this command needs docker, which is not installed here\n",
    )


@pytest.mark.parametrize(
    ("fact", "value"), [("python_version", "3.10.9"), ("machine", "ppc64le"), ("system", "Windows")]
)
def test_an_unsupported_system_is_told_in_one_line(monkeypatch, fact, value):
    check = str(ROOT / "deploy/check_system.py")
    runpy.run_path(check, run_name="__main__")
    monkeypatch.setattr(sys.modules["platform"], fact, lambda: value)
    with pytest.raises(SystemExit, match=rf"^Fedra needs .*{value}.*\Z"):
        runpy.run_path(check, run_name="__main__")
