import numpy as np
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.testbed.papers.dra import share_benign
from tests.cli.test_evaluate import write_table
from tests.learning.examples import blobs
from tests.support.commands import fedra_json


def test_sites_share_the_benign_rows_and_divide_the_families():
    sites = share_benign(blobs(), 4, np.random.default_rng(0))
    assert [np.unique(site.labels, return_counts=True)[1].tolist() for site in sites] == [[15, 15, 60]] * 4
    assert len(np.unique(np.vstack([site.values for site in sites]), axis=0)) == 180


def test_the_command_gives_every_table_and_curve(tmp_path):
    table = write_table(tmp_path / "table.csv", blobs(rows=30))
    arguments = ["reproduce-dra", str(table), "--ignore-column", "name", "--rounds", "3", "--trials"]
    found = fedra_json(*arguments, 2)
    assert {count: len(models) for count, models in found["sites"].items()} == {"2": 3, "3": 4, "4": 5}
    assert min(found["pooled"][name]["accuracy"] for name in ("fnn", "svm", "rf")) > 0.9
    assert found["epochs"]["4"] == found["rounds"]["global"]["3"] == found["sites"]["4"]["global"]
    assert found["epochs"]["16"]["accuracy"] > found["epochs"]["1"]["accuracy"]
    shown = CliRunner().invoke(build_app("reproduce_dra"), [*arguments, "1", "--split", "random"]).stdout
    assert all(title in shown for title in ("Table 3", "Table 4", "Figure 7", "Figure 8"))
