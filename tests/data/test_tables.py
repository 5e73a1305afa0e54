import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.data import sheets, tables
from fedra.data.schema import is_pe
from fedra.data.tables import read_rows, read_samples, read_text
from fedra.errors import DataError, FedraError

FIELDS = ("Machine", "NumberOfSections", "SizeOfCode", "SizeOfImage")
PLAIN = """name,family,Machine,NumberOfSections,SizeOfCode,SizeOfImage
a.exe,benign,332,5,25088,1048576
b.exe,Hive,34404,,4096,8192
"""
VALUES = [[332, 5, 25088, 1048576], [34404, np.nan, 4096, 8192]]
HEADER, *ROWS = PLAIN.splitlines()

SAVED_AS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "spaced": PLAIN.replace(",", " , "),
    "byte-order mark": "\ufeff" + PLAIN.replace("name,", "").replace("a.exe,", "").replace("b.exe,", ""),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "title": "Samples; by family, 2024\n\n" + PLAIN,
    "padded title": "family,,,,,\n" + PLAIN,
    "empty rows": "\n" + PLAIN.replace("\n", "\n\n,,,,,\n  \n,,\n"),
    "upper case": PLAIN.upper(),
    "snake case": PLAIN.replace("SizeOfCode", "size_of_code"),
    "hexadecimal": PLAIN.replace("25088", "0x6200").replace("332", "0X14C"),
    "floats": PLAIN.replace("25088", "25088.0").replace("8192", "8.192e3"),
    "thousands": PLAIN.replace("25088", '"25,088"').replace("1048576", "1 048 576"),
    "missing as a word": PLAIN.replace(",,", ",N/A,"),
    "infinite": PLAIN.replace(",,", ",inf,"),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "line break in a cell": PLAIN.replace("a.exe", '"a,\n.exe"'),
}


@pytest.fixture
def table(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_plain(path):
    samples = read_samples(path)
    assert (samples.fields, samples.labels.tolist()) == (FIELDS, ["benign", "hive"])
    np.testing.assert_array_equal(samples.values, VALUES)
    np.testing.assert_array_equal(np.vstack(list(read_rows(path, FIELDS[::-1]))), np.fliplr(VALUES))


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_samples(table, form):
    assert_plain(table(SAVED_AS[form]))


def test_gzip_and_parquet_are_known_by_their_content(table):
    assert_plain(table(gzip.compress(PLAIN.encode())))
    columns = {"Family": pa.array(["Goodware", "hive"]).dictionary_encode(), "Machine": ["0x14c", "34404"]}
    columns |= {"NumberOfSections": [5, None], "SizeOfCode": [25088.0, 4096.0], "SizeOfImage": [2**20, 8192]}
    pyarrow.parquet.write_table(pa.table(columns | {"imports": [["a"], []]}), path := table(""))
    assert_plain(path)


def test_another_encoding_matters_only_in_the_cells_that_are_used(table):
    assert_plain(table(PLAIN.replace("a.exe", "é.exe").encode("cp1252")))
    with pytest.raises(DataError, match=r"row 3, column family.*UTF-8"):
        read_samples(table(PLAIN.replace("Hive", "Hivé").encode("cp1252")))


def test_any_other_table_keeps_its_numeric_columns(table):
    path = table("Rate;Machine;spare;on;note;Class\n0,5;1;;true;x;0.0\n1.234,5;2;;FALSE;y;1.0\n")
    samples = read_samples(path, ignore=["NOTE"])
    assert (samples.fields, is_pe(samples.fields)) == (("Rate", "Machine", "on"), False)
    assert samples.values.tolist() == [[0.5, 1, 1], [1234.5, 2, 0]]
    assert samples.labels.tolist() == ["benign", "1"]
    assert read_samples(path, fields=["spare", "rate"]).fields == ("spare", "rate")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        (PLAIN.replace("family", "kind"), "--label-column.*kind"),
        (PLAIN.replace("Hive", ""), "row 3, column family"),
        (PLAIN.replace("4096", "many"), "row 3, column SizeOfCode: 'many'"),
        (SAVED_AS["empty rows"].replace("4096", "many"), "row 12, column SizeOfCode"),
        (SAVED_AS["title"].replace("4096", "0.25"), "row 5, column SizeOfCode.*whole number"),
        (PLAIN.replace(",8192", ""), "row 3 has 5 cells"),
        (PLAIN.replace("name", "sizeofcode"), "two columns named SizeOfCode"),
        (PLAIN + "c.exe,hive,,,,\n", "row 4.*no values"),
        ("sha,kind,x,label\nab,p,1,0\ncd,q,2,1\n", "sha, kind.*--ignore-column"),
        ('x,label\n2,0\n"1,234",1\n', "row 3, column x"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (gzip.compress(PLAIN.encode())[:-20], "cut short"),
        (b"PAR1 and no more", "cut short"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_refusal_names_its_cause(table, content, message):
    with pytest.raises(DataError, match=message):
        read_samples(table(content))


def test_rows_come_in_blocks_and_keep_their_numbers(table, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_LINE_BYTES", 256)
    text = "x,y\n" + "".join(f"{number},1\n \n" for number in range(300))
    blocks = list(read_rows(table(text), ["x"]))
    assert len(blocks) > 5
    assert np.vstack(blocks)[:, 0].tolist() == list(range(300))
    with pytest.raises(DataError, match="row 602, column x"):
        list(read_rows(table(text + "oops,1\n"), ["x"]))
    with pytest.raises(DataError, match="lacks 1 of the model's 2 fields: z"):
        list(read_rows(table(text), ["x", "z"]))


@pytest.mark.parametrize(
    ("module", "limit"), [(sheets, "MAX_ROWS"), (sheets, "MAX_COLUMNS"), (tables, "MAX_VALUES")]
)
def test_limits(table, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(DataError, match="limit"):
        read_samples(table(PLAIN))


def test_text_columns_go_by_any_of_their_names(table):
    path = table("Hashes\n\nLabel;SHA256\nHive; 00ab \n\n0;007\n")
    rows = read_text(path, ["hash", "sha256"], ["family", "label"])
    assert list(rows) == [(4, ["00ab", "Hive"]), (6, ["007", "0"])]
    with pytest.raises(DataError, match="no column named md5"):
        list(read_text(path, ["md5"], ["label"]))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_numbers_survive(tmp_path_factory, numbers, separator):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(f"x{separator}label\n" + "".join(f"{number!r}{separator}0\n" for number in numbers))
    assert read_samples(path).values[:, 0].tolist() == numbers


@pytest.mark.filterwarnings("ignore:.*on_ragged")  # Arrow cannot decode the row for us, and then refuses it
@given(st.integers(0, len(PLAIN)), st.integers(0, 20), st.binary(max_size=6))
def test_damage_is_read_or_refused(tmp_path_factory, place, cut, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(PLAIN.encode()[:place] + junk + PLAIN.encode()[place + cut :])
    try:
        samples = read_samples(path)
    except FedraError as error:
        assert str(path) in str(error)
    else:
        assert samples.values.shape == (len(samples), len(samples.fields))
