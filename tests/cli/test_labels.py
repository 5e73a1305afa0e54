"""A label means the same whichever way it comes in, and every command says what it read."""

import json
import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.data.labels import Classes
from fedra.errors import DataError
from fedra.learning import model_file
from fedra.testbed import synthetic
from tests.scanning.specimens import known_file, trained_model
from tests.support.commands import fedra_json
from tests.support.sites import lone_site, program, put, sha256

FILES = [program(number) for number in range(3)]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDRA_HOME", "site")
    lone_site(tmp_path / "site")
    for number, content in enumerate(FILES):
        put(tmp_path / "files" / f"{number}.exe", content)


def run(*arguments):
    return CliRunner().invoke(build_app(arguments[0]), arguments, catch_exceptions=False)


def stored():
    """The label of each of the files, or None."""
    labels = fedra_json("samples", "list")["files"]
    found = {
        one["sha256"]: label for label in labels for one in fedra_json("samples", "list", label, lines=True)
    }
    return [found.get(sha256(content)) for content in FILES]


def as_json_records(path, name, cells):
    lines = run("extract", "files").stdout.splitlines()
    records = (json.loads(line) | {name: cell} for line, cell in zip(lines, cells, strict=True))
    return ["akira=" + str(put(path, "\n".join(map(json.dumps, records))))]


def as_csv_records(path, name, cells):
    lines = run("extract", "files", "--format", "csv").stdout.splitlines()
    rows = (f"{line},{cell}" for line, cell in zip(lines, [name, *cells], strict=True))
    return ["akira=" + str(put(path, "\n".join(rows)))]


def as_hash_list(path, name, cells):
    rows = (f"{sha256(content)},{cell}" for content, cell in zip(FILES, cells, strict=True))
    return ["akira=files", "--labels", str(put(path, "\n".join([f"sha256,{name}", *rows])))]


@pytest.mark.parametrize("form", [as_json_records, as_csv_records, as_hash_list])
@pytest.mark.parametrize(
    ("name", "cells"),
    [("is_clean", [1, 0, -1]), ("Legitimate", [True, False, -1]), ("label", [False, True, -1])],
)
def test_flags_label_files_as_their_authors_meant(tmp_path, form, name, cells):
    result = run("import", *form(tmp_path / "labels", name, cells), "--label-column", name, "--json")
    assert "1 clean, 1 ransomware; 1 unlabelled" in result.stderr
    assert (result.exit_code, json.loads(result.stdout)["complete"]) == (0, True)
    assert stored() == ["benign", "unknown", None]


@pytest.mark.parametrize("form", [as_json_records, as_csv_records, as_hash_list])
def test_minus_one_beside_one_alone_is_refused(tmp_path, form):
    try:
        (problem,) = fedra_json("import", *form(tmp_path / "labels", "label", [1, -1, 1]))["problems"]
    except DataError as error:
        problem = str(error)
    assert "only 1 and -1" in problem
    assert stored() == [None] * 3


@pytest.mark.parametrize("as_folders", [True, False])
def test_words_label_files_by_their_place(tmp_path, as_folders):
    words = ["Legitimate", "true", "-1"]
    paths = [put(tmp_path / "in" / word / "a.exe", one) for word, one in zip(words, FILES, strict=True)]
    data = ["in"] if as_folders else [f"{word}={path}" for word, path in zip(words, paths, strict=True)]
    assert "1 clean, 1 ransomware; 1 unlabelled" in run("import", "--", *data).stderr
    assert stored() == ["benign", "unknown", None]


def test_an_analysts_word_means_the_same():
    assert "1 clean, 0 ransomware" in run("samples", "label", "legitimate", "files/0.exe", "--json").stderr
    with pytest.raises(DataError, match="samples forget"):
        run("samples", "label", "--new-family", "--", "-1", "files/1.exe")
    assert stored() == ["benign", None, None]


def test_an_export_of_malwarebazaar_labels_files(tmp_path):
    rows = [
        f'"2025-05-05 10:00:00", "{sha256(content)}", "bill, May.exe", "{signature}", "n/a"'
        for content, signature in zip(FILES, ["Akira", "n/a", "benign"], strict=True)
    ]
    header = '# "first_seen_utc","sha256_hash","file_name","signature","clamav"'
    put(tmp_path / "list.csv", "\r\n".join(["#" * 20, "# A dump #", "#", header, *rows, "# Entries: 3"]))
    run("import", "benign=files", "--labels", "list.csv")
    assert stored() == ["akira", None, "benign"]


def test_a_list_may_give_families_to_some_files_and_a_label_to_all(tmp_path):
    def imported(*cells):
        rows = (f"{sha256(content)},{cell}" for content, cell in zip(FILES, cells, strict=True))
        put(tmp_path / "list.csv", "\n".join(["sha256,family,label", *rows]))
        run("import", "files", "--labels", "list.csv")
        return stored()

    with pytest.raises(DataError, match=r"row 2.*--label-column"):
        imported("unknown,benign", "hive,1", "hive,1")
    assert imported(",benign", "hive,1", "n/a,true") == ["benign", "hive", "unknown"]


def write_table(path, name, clean, ransomware, unlabelled=0):
    """30 clean rows and 24 of ransomware."""
    cells = [clean] * 30 + [ransomware] * 24 + [-1] * unlabelled
    rows = (f"{332 + n % 2},{n % 7},{n * 512},{n + 4096},{cell}" for n, cell in enumerate(cells))
    put(path, "\n".join([f"Machine,NumberOfSections,SizeOfCode,AddressOfEntryPoint,{name}", *rows]))


def test_every_command_counts_a_tables_labels(tmp_path):
    write_table(tmp_path / "t.csv", "legitimate", 1, 0, unlabelled=5)
    for command in (
        ["import"],
        ["reference", "build", "--out", "reference"],
        ["simulate", "--rounds", "1", "--sites", "1", "--save", "model"],
        ["evaluate", "--model", "model"],
    ):
        result = run(*command, "t.csv", "--label-column", "legitimate", "--json")
        assert "Labels: 30 clean, 24 ransomware; 5 unlabelled are left out" in result.stderr, command
        assert json.loads(result.stdout)
    assert fedra_json("samples", "list")["rows"] == {"benign": 30, "unknown": 24}


def test_a_clean_row_of_the_family_unknown_is_not_turned_round(tmp_path):
    write_table(tmp_path / "t.csv", "family,label", "unknown,0", "hive,1")
    (problem,) = fedra_json("import", "t.csv")["problems"]
    assert "row 2" in problem and "--label-column" in problem
    assert fedra_json("import", "t.csv", "--label-column", "label")["new"] == {"benign": 30, "1": 24}


@pytest.mark.parametrize(("name", "options"), [("legitimate", []), ("label", ["--label-column", "other"])])
def test_a_tables_place_does_not_overrule_labels_that_it_may_have(tmp_path, name, options):
    write_table(tmp_path / "in" / "akira" / "t.csv", name, 1, 0)
    (problem,) = fedra_json("import", "in", *options)["problems"]
    assert f"labels of its own in {name}" in problem
    assert fedra_json("import", "in", *options, "--ignore-column", name)["new"] == {"akira": 54}


def test_an_ignored_column_must_be_in_some_table(tmp_path):
    write_table(tmp_path / "t.csv", "label,note", "0,a", "1,b")
    write_table(tmp_path / "test.csv", "label", 0, 1)
    simulate = "simulate", "t.csv", "--test", "test.csv", "--rounds", 1, "--sites", 1
    for command in (simulate, ("import", "t.csv")):
        with pytest.raises(DataError, match=r"names notes.*did you mean note\?"):
            fedra_json(*command, "--ignore-column", "notes")
    assert fedra_json("samples", "list")["rows"] == {}
    assert fedra_json(*simulate, "--ignore-column", "NOTE")["test_samples"] == 54


def test_every_command_takes_the_tables_in_a_folder(tmp_path):
    write_table(tmp_path / "in" / "rows.csv", "label", "benign", "hive")
    shutil.copytree("files", "in/akira")
    put(tmp_path / "in" / "akira" / "iris.csv", "petal,class\n1,setosa\n")
    put(tmp_path / "in" / "README.txt", "Our samples")
    expected = {"akira": 3, "benign": 30, "hive": 24}
    assert fedra_json("import", "in")["new"] == expected
    put(tmp_path / "in" / "index.csv", "name,label\na,akira\nb,akira\n")
    built = run("reference", "build", "in", "--out", "reference", "--json")
    assert json.loads(built.stdout)["samples"] == expected
    assert "Left out a table" in built.stderr


@pytest.mark.parametrize(
    ("family", "verdict", "named"), [("legitimate", "benign", None), ("-1", "ransomware", "unknown")]
)
def test_a_released_model_does_not_call_a_word_a_family(tmp_path, family, verdict, named):
    model, renamed = trained_model(), synthetic.FAMILIES[0]
    families = tuple(family if name == renamed else name for name in model.plan.classes.families)
    plan = model.plan.model_copy(update={"classes": Classes(families=families)})
    model_file.write(tmp_path / "model", replace(model, plan=plan))
    found = fedra_json("scan", put(tmp_path / "a.exe", known_file(renamed)), "--model", "model")
    assert (found["verdict"], found["family"]) == (verdict, named)
    assert ("benign-family" in found["flags"]) == (verdict == "benign")
