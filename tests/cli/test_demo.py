import json

from fedra.testbed import synthetic
from tests.support.commands import fedra


def test_the_demo_rejects_its_poisoner_and_writes_a_model_that_scans(tmp_path):
    result = fedra("demo", "--dir", tmp_path, "--sites", 3, "--rounds", 8, "--json")
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["rounds"] == 8
    assert summary["attackers_rejected"] > summary["honest_rejected"] + 0.5
    assert summary["accuracy"] > min(site["accuracy"] for site in summary["alone"].values())

    synthetic.write_folder(tmp_path / "files", seed=99, per_family=2, benign=2)
    scan = fedra("scan", tmp_path / "files", "--model", tmp_path / "model.fedra", "--json")
    assert scan.returncode == 1
    assert {json.loads(line)["synthetic"] for line in scan.stdout.splitlines()} == {True}


def test_a_wrong_attack_is_refused_before_anything_starts(tmp_path):
    result = fedra("demo", "--dir", tmp_path / "demo", "--attack", "nonsense")
    assert (result.returncode, "label-flip" in result.stderr) == (2, True)
    assert not (tmp_path / "demo").exists()
