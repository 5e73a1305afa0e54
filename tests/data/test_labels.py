import numpy as np
import pytest

from fedra.data.labels import UNKNOWN_TARGET, UNMAPPED_TARGET, Classes, normalise, read_classes
from fedra.errors import DataError


@pytest.mark.parametrize("label", ["Benign", " GOODWARE ", "clean", "Normal", "0", "0.0"])
def test_names_of_benign(label):
    assert normalise(label) == "benign"


def test_classes_of_data():
    assert Classes.of(["hive", "benign", "unknown", "babuk"]).names == ("benign", "babuk", "hive")
    assert Classes.of(["benign", "unknown"]).families == ("unknown",)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["hive"], "no benign class"),
        (["benign"], "only benign"),
        (["benign", *map(str, range(1, 1002))], "limit"),
    ],
)
def test_unusable_labels(labels, message):
    with pytest.raises(DataError, match=message):
        Classes.of(labels)


def test_an_operators_list(tmp_path):
    path = tmp_path / "classes.txt"
    text = "\ufeff# families\r\nSodinokibi, REvil; Ransom:Win32/Revil\r\n\r\nHIVE,,\r\nbenign = Trusted\r\n"
    path.write_text(text, newline="")
    classes = read_classes(path)
    assert classes.families == ("sodinokibi", "hive")
    written = ["revil", "RANSOM:WIN32/REVIL", "Hive", "trusted", "Unknown", "Akira"]
    labels = np.array([normalise(label) for label in written])
    assert classes.targets(labels).tolist() == [1, 1, 2, 0, UNKNOWN_TARGET, UNMAPPED_TARGET]
    assert classes.resolve_aliases(labels).tolist() == [
        "sodinokibi",
        "sodinokibi",
        "hive",
        "benign",
        "unknown",
        "akira",
    ]


def test_a_list_from_a_spreadsheet(tmp_path):
    (path := tmp_path / "classes.csv").write_text("Our families;\n;\nFamily;Aliases\n")
    with pytest.raises(DataError, match="lists no family"):
        read_classes(path)
    path.write_text(path.read_text() + 'Stop;"Djvu, Keypass"\n')
    assert read_classes(path) == Classes(families=("stop",), aliases={"djvu": "stop", "keypass": "stop"})
    path.write_text("Alias,Family\nDjvu,Stop\n")
    with pytest.raises(DataError, match="put the family first"):
        read_classes(path)


@pytest.mark.parametrize("entries", [[["a", "x"], ["b", "X"]], [["a", "b"], ["b"]], [["a", "clean"]]])
def test_a_name_cannot_mean_two_classes(entries):
    with pytest.raises(DataError, match="to both"):
        Classes.listed(entries)


def test_extending_keeps_the_places_and_the_aliases():
    classes = Classes.listed([["stop", "djvu"], ["hive"]]).extended(
        Classes.listed([["akira"], ["djvu", "x"]])
    )
    assert classes.families == ("stop", "hive", "akira")
    assert classes.aliases == {"djvu": "stop", "x": "stop"}
