import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.data.class_lists import read_classes
from fedra.data.label_columns import LabelColumn
from fedra.data.labels import UNKNOWN_TARGET, UNMAPPED_TARGET, Classes, normalise
from fedra.errors import DataError


@pytest.mark.parametrize(
    ("meaning", "labels"),
    [
        ("benign", ["Benign", " GOODWARE ", "clean", "Normal", "0", "0.0", "Legitimate", "FALSE", "no"]),
        ("benign", ['"benign"', "benign.", "\u200bbenign", "Clean_Files", "non-ransomware", "**benign**"]),
        ("benign", ["benign_windows", "Goodware2", "legitimate/office"]),
        ("safe-pay", ["Safe-Pay"]),
        ("unknown", ["Unknown", "True", "yes"]),
        ("unlabelled", ["-1", "-1.0", "\u22121", "Unlabeled", "unlabelled", "N/A"]),
        ("cleanup", ["CleanUp"]),
        ("safepay", ["SafePay"]),
        ("1", ["1", "1.0"]),
    ],
)
def test_what_a_label_means(meaning, labels):
    assert set(map(normalise, labels)) == {meaning}


@given(st.text("aB01-.,\"'* _\u200b") | st.text(max_size=8))
def test_a_label_that_is_stored_keeps_its_meaning(written):
    assert normalise(normalise(written)) == normalise(written)


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "false"), ("Yes", "No")])
def test_a_columns_name_says_which_way_round_it_is(yes, no):
    for name in ("legitimate", "Benign", "is_clean", "isGoodware", "ISBENIGN", "not_malware", "Clean File"):
        assert [LabelColumn(name).label(cell) for cell in (yes, no)] == ["benign", "unknown"], name
    for name in ("malware_free", "uninfected", "benignfile", "whitelist", "without_malware", "nomalware"):
        assert [LabelColumn(name).label(cell) for cell in (yes, no)] == ["benign", "unknown"], name
    for name in ("label", "is_malware", "not_benign", "family_label", "Ransomware", "cleanup"):
        assert LabelColumn(name).label(no) == "benign" != LabelColumn(name).label(yes), name
    for name in ("clean_label", "benign/malicious", "malware_or_not", "virus_free", "cleanlabel"):
        with pytest.raises(DataError, match="may mean clean or ransomware"):
            LabelColumn(name).label(yes)


def test_a_column_named_for_the_clean_class_takes_words_but_no_other_numbers():
    column = LabelColumn("benign")
    assert [column.label(cell) for cell in ("Benign", "Hive", "-1")] == ["benign", "hive", "unlabelled"]
    with pytest.raises(DataError, match="may mean"):
        column.label("0.9")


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


@pytest.mark.parametrize(
    "text",
    [
        "Here is the list\n```text\nStop, Djvu\nHive\n```\nAnything else?",
        "Our families:\n- **Stop**, Djvu\n- Hive  # since May\n- Legitimate\n---",
        "| Family | Aliases |\n|---|---|\n| Stop | Djvu |\n| Hive | n/a |",
        "sep=;\n1. Stop;Djvu\n2. Hive;",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_lists_markup_is_no_family(tmp_path, text, encoding):
    (path := tmp_path / "classes.md").write_text(text, encoding)
    assert read_classes(path) == Classes(families=("stop", "hive"), aliases={"djvu": "stop"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Hive\n-1", "line 2.*without a label"),
        ("family,alias\n,Djvu", "line 2.*no family"),
        ('["Hive", "Stop"]', "JSON"),
        ('"Hive\nStop",x', "line 1.*quote"),
        ("Hive\x1b[0m", "printable"),
        ("unknown, false", "to both"),
    ],
)
def test_a_list_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "classes.txt").write_text(text)
    with pytest.raises(DataError, match=cause):
        read_classes(path)


RELEASED = Classes(families=("-1", "legitimate", '"hive"', "false"), aliases={"true": "benign"})


def test_a_released_models_families_have_todays_meaning():
    assert RELEASED.labels_of(np.arange(5)).tolist() == ["benign", "unknown", "benign", "hive", "unknown"]
    stored = np.array(["legitimate", "hive", "-1", "false", "true"])
    assert RELEASED.targets(stored).tolist() == [0, 3, UNMAPPED_TARGET, UNMAPPED_TARGET, 0]


def test_a_released_models_families_keep_their_outputs():
    classes = RELEASED.extended(Classes.listed([["akira"], ["hive", "x"], ["benign", "ours"]]))
    assert classes.families == (*RELEASED.families, "akira")
    assert classes.targets(np.array(["x", "ours", "akira"])).tolist() == [3, 0, 5]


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
