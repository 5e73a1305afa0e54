import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.errors import DataError
from fedra.learning import model_file
from fedra.testbed import synthetic
from tests.learning.examples import blobs, files, trained
from tests.support.commands import fedra_json


def write_table(path, samples):
    rows = zip(samples.values.tolist(), samples.labels.tolist(), strict=True)
    lines = [f"file-{number},{','.join(map(str, row))},{label}" for number, (row, label) in enumerate(rows)]
    path.write_text("\n".join([f"name,{','.join(samples.fields)},label", *lines]))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model_file.write(path := tmp_path_factory.mktemp("evaluate") / "model.fedra", trained(blobs()))
    return path


def test_rates_come_with_counts(model, tmp_path):
    table = write_table(tmp_path / "test.csv", blobs(1, ("benign", "A", "b", "new"), rows=100))
    found = fedra_json("evaluate", table, table, "--model", model)
    assert found["samples"] == sum(map(sum, found["confusion"]["counts"])) == 400
    assert found["counts"]["bdr"] == {"rate": found["bdr"], "count": round(100 * found["bdr"]), "total": 100}
    assert found["classes"]["a"]["recall"]["rate"] > 0.9
    assert (found["classes"]["new"]["in_model"], found["classes"]["new"]["recall"]["count"]) == (False, 0)
    assert found["detection_at_false_alarms"]["0.01"]["total"] == 300
    assert found["detection_at_false_alarms"]["0.001"] == {"rate": None, "note": "too few samples"}


def test_clean_samples_alone_give_no_rdr(model, tmp_path):
    table = write_table(tmp_path / "clean.csv", blobs(1, ["benign"]))
    assert fedra_json("evaluate", table, "--model", model)["rdr"] is None
    shown = CliRunner().invoke(build_app("evaluate"), ["evaluate", str(table), "--model", str(model)]).stdout
    assert all(words in shown for words in ("too few samples", "of 60)", "Confusion matrix"))


def test_a_missing_label_is_not_scored_as_ransomware(model, tmp_path):
    table = write_table(tmp_path / "test.csv", blobs(1, ["benign", "N/A"]))
    with pytest.raises(DataError, match="row 62, column label: 'N/A' is no label"):
        fedra_json("evaluate", table, "--model", model)


def test_folders_are_read_with_the_models_fields(model, tmp_path):
    synthetic.write_folder(tmp_path / "files", seed=1, per_family=3, benign=10)
    model_file.write(tmp_path / "pe.fedra", trained(files()))
    assert fedra_json("evaluate", tmp_path / "files", "--model", tmp_path / "pe.fedra")["accuracy"] > 0.8
    with pytest.raises(DataError, match="lacks 4 needed fields"):
        fedra_json("evaluate", tmp_path / "files", "--model", model)
