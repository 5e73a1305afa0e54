import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.errors import DataError
from fedra.learning import baseline, model_file, standalone
from fedra.testbed import synthetic
from tests.support.commands import fedra_json
from tests.support.records import full, without, write
from tests.support.sites import program, put


def text(*arguments):
    return CliRunner().invoke(build_app(arguments[0]), [*map(str, arguments)], catch_exceptions=False).stdout


def clean(numbers):
    return [without(full(10**6 + number), "family") for number in numbers]


def projects(path):
    built = baseline.parse(path.read_bytes())
    return {*built.training_projects.tolist(), *built.calibration_projects.tolist()}


def test_train_writes_a_model_from_ransomware_alone(tmp_path):
    synthetic.write_folder(tmp_path / "files", 0, per_family=8, benign=0)
    found = fedra_json("train", tmp_path / "files", "--save", tmp_path / "model")
    model = model_file.read(tmp_path / "model").model
    assert found["baseline"] == model.plan.baseline == baseline.shipped().digest
    assert (found["threshold"], found["metrics"]) == (model.threshold, model.metrics)
    assert set(found["samples"].values()) == {8}
    assert fedra_json("evaluate", tmp_path / "files", "--model", tmp_path / "model")["rdr"] > 0.5


@pytest.mark.parametrize("command", ["train", "simulate"])
@pytest.mark.parametrize("choice", [("--baseline", "none"), ("--recipe", "dra")])
def test_without_a_baseline_ransomware_alone_is_refused(tmp_path, command, choice):
    data = write(tmp_path / "a.jsonl", map(full, range(100)))
    with pytest.raises(DataError, match="benign"):
        fedra_json(command, data, "--save", tmp_path / "model", *choice)
    assert not (tmp_path / "model").exists()


def test_installers_alone_are_refused_since_none_of_them_would_be_trained_on(tmp_path):
    data = write(tmp_path / "a.jsonl", (full(n) | {"sections": [{"Name": ".ndata"}]} for n in range(100)))
    with pytest.raises(DataError, match="NSIS installers"):
        fedra_json("train", data, "--save", tmp_path / "model")


def test_the_accuracy_is_that_at_the_models_threshold(tmp_path, monkeypatch):
    monkeypatch.setattr(standalone, "_ROUNDS", 2)
    monkeypatch.setattr(standalone, "choose_threshold", lambda *_: 1 - 1e-7)
    data = write(tmp_path / "a.jsonl", map(full, range(100)))
    assert fedra_json("train", data, "--save", tmp_path / "model")["metrics"] == {"accuracy": 0, "rdr": 0}


def test_train_tells_a_person_the_counts_and_the_threshold(tmp_path):
    rows = "".join(f"{number},{'benign' if number < 70 else 'akira'}\n" for number in range(140))
    table = put(tmp_path / "a.csv", "speed,label\n" + rows.replace(",", ".5,"))
    shown = text("train", table, "--save", tmp_path / "model")
    assert all(words in shown for words in ("akira", "70", "Threshold", "Accuracy, held out"))


def test_a_baseline_extends_the_shipped_one_by_projects(tmp_path):
    put(tmp_path / "ours" / "payroll" / "bin" / "a.exe", program(1))
    put(tmp_path / "ours" / "loose.exe", program(2))
    write(tmp_path / "ours" / "crm.jsonl.gz", clean(range(3)))
    built = fedra_json("baseline", "build", tmp_path / "ours", "--out", tmp_path / "out")
    shipped = fedra_json("baseline", "show")
    added = sum(built[part]["programs"] - shipped[part]["programs"] for part in ("training", "calibration"))
    assert added == 5
    put(tmp_path / "shipped", baseline.shipped().content)
    assert projects(tmp_path / "out") - projects(tmp_path / "shipped") == {"payroll", "ours", "crm.jsonl.gz"}
    assert fedra_json("baseline", "show", tmp_path / "out") == built
    assert built["digest"] in text("baseline", "show", tmp_path / "out")


def test_a_baseline_can_replace_the_shipped_one(tmp_path):
    for project in range(40):
        write(tmp_path / "ours" / f"p{project}" / "a.jsonl", clean(range(30 * project, 30 * project + 30)))
    fedra_json("baseline", "build", tmp_path / "ours", "--out", tmp_path / "out", "--replace")
    assert projects(tmp_path / "out") == {f"p{project}" for project in range(40)}


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("by-label", "one subfolder per label"),
        ("akira=by-label", "is labelled akira"),
        ("labelled.jsonl", "has samples labelled akira"),
        ("notes", "there is no PE file"),
    ],
)
def test_what_may_not_be_clean_stays_out_of_a_baseline(tmp_path, monkeypatch, argument, cause):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "by-label" / "benign" / "a.exe", program(1))
    put(tmp_path / "by-label" / "akira" / "a.exe", program(2))
    put(tmp_path / "notes" / "a.txt", "hello")
    write(tmp_path / "labelled.jsonl", [full(1, "benign"), full(2)])
    with pytest.raises(DataError, match=cause):
        fedra_json("baseline", "build", argument, "--out", "out")
    assert not (tmp_path / "out").exists()
