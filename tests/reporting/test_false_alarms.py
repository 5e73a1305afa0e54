"""False alarms on EXEs and on DLLs, wherever results are told."""

import numpy as np
import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.data.labels import Classes
from fedra.extractor.local import load_samples
from fedra.learning import model_file
from fedra.learning.encoders import ScalingEncoder
from fedra.learning.model import Model
from fedra.learning.network import Network
from fedra.learning.plan import Plan
from fedra.reporting.page import render
from fedra.reporting.results import Results
from tests.support.commands import fedra_json
from tests.support.records import headers, write
from tests.support.sites import put

EXE, DLL = 0x102, 0x2102
EXPECTED = {"exe": {"rate": 0.5, "count": 2, "total": 4}, "dll": {"rate": 0.0, "count": 0, "total": 2}}


@pytest.fixture
def model(tmp_path):
    """It flags a SizeOfCode above 5,000, and knows no other field."""
    network = Network(inputs=1, hidden=(1, 1), outputs=2)
    plan = Plan(
        recipe="dra",
        fields=("SizeOfCode",),
        classes=Classes(families=("akira",)),
        encoder=ScalingEncoder.standard(np.array([[4999.0], [5001.0]])),
        network=network,
        head="softmax",
    )
    weights = np.array([1, 0, 1, 0, 0, 1, 1, 0], dtype=np.float32)
    model_file.write(tmp_path / "model", Model(plan, weights))
    return tmp_path / "model"


def rows():
    clean = {1: EXE, 2: EXE, 20: EXE, 21: EXE, 3: DLL, 4: DLL, 22: None}
    records = [
        {**headers(number), "Characteristics": kind, "family": "benign"} for number, kind in clean.items()
    ]
    return [*records, {**headers(30), "Characteristics": DLL, "family": "akira"}]


def test_evaluate_tells_them_apart_though_the_model_lacks_the_field(model, tmp_path):
    data = write(tmp_path / "a.jsonl", rows())
    assert fedra_json("evaluate", data, "--model", model)["false_alarms"] == EXPECTED
    shown = CliRunner().invoke(build_app("evaluate"), ["evaluate", data, "--model", str(model)]).stdout
    assert "50.0% (2 of 4)" in next(line for line in shown.splitlines() if "False alarms on EXEs" in line)


@pytest.mark.parametrize(("column", "kinds"), [("Characteristics", ["exe", "dll"]), ("note", [])])
def test_a_table_tells_them_apart_only_with_that_column(model, tmp_path, column, kinds):
    table = put(tmp_path / "a.csv", f"SizeOfCode,{column},label\n512,{EXE},benign\n9000,{EXE},akira\n")
    assert list(fedra_json("evaluate", table, "--model", model)["false_alarms"]) == kinds


def test_results_and_their_page_have_the_counts(model, tmp_path):
    results = Results.of([])
    results.add_model(model_file.read(model).model, load_samples([write(tmp_path / "a.jsonl", rows())]))
    assert results.model_dump(mode="json")["false_alarms"] == EXPECTED
    page = render(Results.model_validate_json(results.model_dump_json()))
    assert "False alarms on EXEs</h2><strong>50.0%</strong><p>2 of 4 clean" in page
