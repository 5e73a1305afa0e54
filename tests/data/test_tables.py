import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.data import delimited, sheets, tables
from fedra.data.schema import is_pe
from fedra.data.tables import read_each_row, read_rows, read_samples, read_text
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
    "thousands points": PLAIN.replace(",", ";").replace("25088", "25.088").replace("1048576", "1.048.576"),
    "a version in another column": PLAIN.replace("a.exe", "1.200.300").replace("4096", "4096.0"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "blanks before quotes": PLAIN.replace("a.exe,benign", ' "a, b.exe", "benign"')
    .replace(",fam", ', "fam')
    .replace("ily", 'ily"'),
    "comments": f"# made today\n#\n# {PLAIN}# rows: 2, all checked\n#end,,,,,\n",
    "a name like a comment": PLAIN.replace("a.exe", "# 1.exe"),
    "a Markdown fence": f"```csv\n{PLAIN}```\n",
    "no last line end": PLAIN.rstrip(),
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
        (b"\xd0\xcf\x11\xe0\0\0", "save it as CSV"),
        (b"PK\3\4 and no more", "is a zip"),
        (PLAIN.encode() + "caf\xe9.exe,hive\n".encode("cp1252"), "row 4 has 2 cells"),
        (PLAIN + "#1.exe,hive,332\n", "row 4 has 3 cells"),
        ('x,label,note\n1,0,"open\n2,1,b\n', "quote that is never closed"),
        ("x;label\n900;0\n1.200;1\n", "row 3, column x.*decimals or for thousands"),
        (PLAIN.replace(",", ";").replace("4096", "4.000"), "row 3, column SizeOfCode.*thousands"),
        (PLAIN + "Total,hive,34736,5,29184,1056768\n", "row 4.*row of totals"),
        ("sha256,label\nab,0\ncd,1\n", "import --labels"),
        (gzip.compress(PLAIN.encode())[:-20], "cut short"),
        (b"PAR1 and no more", "cut short"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_refusal_names_its_cause(table, content, message):
    with pytest.raises(DataError, match=message):
        read_samples(table(content))


def test_rows_come_in_blocks_and_keep_their_numbers(table, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 256)
    text = "x,y\n" + "".join(f"{number},1\n \n" for number in range(300))
    blocks = list(read_rows(table(text), ["x"]))
    assert len(blocks) > 5
    assert np.vstack(blocks)[:, 0].tolist() == list(range(300))
    with pytest.raises(DataError, match="row 602, column x"):
        list(read_rows(table(text + "oops,1\n"), ["x"]))
    with pytest.raises(DataError, match="lacks 1 of the model's 2 fields: z"):
        list(read_rows(table(text), ["x", "z"]))


@pytest.mark.parametrize(
    ("module", "limit"), [(sheets, "MAX_ROWS"), (delimited, "MAX_COLUMNS"), (tables, "MAX_VALUES")]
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
    numbers = [*numbers, 0.5]  # it shows that points are decimal
    path.write_text(f"x{separator}label\n" + "".join(f"{number!r}{separator}0\n" for number in numbers))
    assert read_samples(path).values[:, 0].tolist() == numbers


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_with_thousands_are_read_right_or_refused(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.getbasetemp() / "thousands.csv"
    cells = [f"{number:,}".replace(",", marks[0]) for number in numbers]
    path.write_text("x;label\n" + "".join(f"{cell};0\n" for cell in cells))
    try:
        assert read_samples(path).values[:, 0].tolist() == numbers
    except DataError as error:
        assert "thousands" in str(error) and max(numbers) < 10**6
    path.write_text(f"{path.read_text()}0{marks[1]}5;0\n")
    assert read_samples(path).values[:, 0].tolist() == [*numbers, 0.5]


@given(
    st.lists(st.text('ab,;"#\n', min_size=1).map("x{}x".format), min_size=1, max_size=40),
    st.sampled_from([",", ", ", ";", "\t"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_quoted_text_survives_in_header_and_body(tmp_path_factory, cells, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    rows = [["n", "a, b"], *(["1", cell[-30:]] for cell in cells)]
    lines = (separator.join('"{}"'.format(cell.replace('"', '""')) for cell in row) for row in rows)
    path.write_text("\n".join(lines), encoding, newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "MAX_LINE_BYTES", 128)
        found = [cell for _, (cell,) in read_text(path, ["a, b"])]
    assert found == [cell.strip() for _, cell in rows[1:]]


def test_python_can_end_while_a_table_is_half_read(table):
    script = "from fedra.data.tables import *; import sys; next(rows := read_rows(Path(sys.argv[1]), 'x'))"
    path = table("x,y\n" + "1234567,1234567\n" * 4_000_000)
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0


def test_a_long_row_is_refused(table):
    with pytest.raises(DataError, match="longer than 2 MiB"):
        read_samples(table(PLAIN + "x" * (5 << 20)))


@pytest.mark.parametrize("last", ["TOTAL:,1,1", ",100,10.5", "Summe,100,10.5"])
def test_a_row_of_totals_is_no_sample(table, last):
    path = table(f"name,x,y\na,10,1\nb,20,2\nsum.exe,30,3\nd,40,4.5\n{last}\n")
    (_, problems), _ = read_each_row(path, ["x", "y"])
    assert list(problems) == [4]
    assert "totals" in problems[4]


def test_a_ragged_row_in_another_encoding_spoils_only_itself(table):
    (values, problems), _ = read_each_row(table("x,y\n1,2\ncaf\xe9\n3,4\n".encode("cp1252")), ["x"])
    assert (values[[0, 2], 0].tolist(), list(problems)) == ([1, 3], [1])


def pe_table(**columns):
    columns = {"label": [0, 1] * 20, "Machine": [332] * 40, "NumberOfSections": range(40)} | columns
    columns = {"SizeOfCode": range(512, 552), "Subsystem": [0, 1] * 20} | columns
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


def test_flags_under_the_names_of_raw_fields_are_refused_by_name(table):
    path = table(pe_table(ImageBase=[1] * 40, check_sum=[True, False] * 20))
    with pytest.raises(DataError, match=r"add --ignore-column ImageBase --ignore-column check_sum$"):
        read_samples(path)
    with pytest.raises(DataError, match="flags of 0 and 1 in ImageBase,"):
        list(read_each_row(path, ["Machine", "SizeOfCode", "Subsystem", "ImageBase"]))
    assert len(read_samples(path, ignore=["ImageBase", "CheckSum"]).fields) == 4


def test_an_odd_file_and_small_counts_are_no_flags(table):
    path = table(pe_table(TLS_Size=[1] + [0] * 39, WritableSections=[0, 1] * 20, EXPORT_VA=[0] * 40))
    assert len(read_samples(path).fields) == 7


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
