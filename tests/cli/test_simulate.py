import json
import sys

import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.learning import model_file
from tests.defense.federation import samples

PLUG_IN = """
from fedra.testbed.attacks.attack import Attack

class Loud(Attack):
    def poison(self, view):
        return [100 * view.train(index, samples) for index, samples in enumerate(view.sites)]
"""


def write_table(path, rows):
    lines = (
        ",".join([*map(str, values), label]) for values, label in zip(rows.values, rows.labels, strict=True)
    )
    path.write_text("\n".join([",".join([*rows.fields, "family"]), *lines]))


@pytest.fixture
def fedra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "train.csv", samples(600, 0))
    return lambda line: CliRunner().invoke(build_app(line.split()[0]), line.split())


def test_json_holds_the_figures_the_settings_and_a_digest(fedra, tmp_path):
    result = fedra("simulate train.csv --sites 5 --rounds 4 --attack scale --seed 3 --save m.fedra --json")
    summary = json.loads(result.stdout)
    assert min(summary[name] for name in ("accuracy", "macro_f1", "rdr", "bdr")) > 0.8
    assert (summary["rounds"], summary["attackers_rejected"], summary["honest_rejected"]) == (4, 1, 0)
    assert (summary["settings"]["seed"], summary["settings"]["attackers"]) == (3, 2)
    assert len(summary["data_sha256"]) == 64
    assert "benign, amber, coral" in result.stderr
    assert model_file.read(tmp_path / "m.fedra").model.threshold == summary["threshold"]


def test_given_test_data_is_used_whole_with_the_fields_that_it_shares(fedra, tmp_path):
    test = samples(50, 1)
    write_table(tmp_path / "test.csv", test.select(test.fields[:9]))
    result = fedra("simulate train.csv --test test.csv --rounds 1 --json")
    assert json.loads(result.stdout)["test_samples"] == 50
    assert "Fields (9)" in result.stderr


def test_a_plug_in_from_the_current_folder_is_rejected_with_a_reason(fedra, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_attack.py").write_text(PLUG_IN)
    output = fedra("simulate train.csv --rounds 2 --attack my_attack:Loud").stdout
    assert all(text in output for text in ("site-4 alone", "federation", "2 of 2", "times as long"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--attack x", "no attack 'x'"),
        ("--defense x", "no defence 'x'"),
        ("--attackers 1", "needs an attack"),
    ],
)
def test_wrong_options_are_refused_before_the_data_is_read(fedra, options, cause):
    assert cause in str(fedra(f"simulate missing.csv {options}").exception)


def test_a_reference_set_is_built_and_checked(fedra, tmp_path):
    built = json.loads(fedra("reference build train.csv --out set --json").stdout)
    assert built["samples"] == {"amber": 150, "benign": 300, "coral": 150}
    assert "600 distinct samples" in fedra("reference check set").stdout
    write_table(tmp_path / "few.csv", samples(12, 0))
    assert "at least 20" in str(fedra("reference build few.csv --out small").exception)
    assert not (tmp_path / "small").exists()
