import io
import re
import sys
import zipfile

import openpyxl
import pytest

from fedra.data import workbooks
from fedra.data.tables import read_samples
from fedra.errors import DataError

ROWS = [["rate", "size", "label"], [1.234, 4096, False], [2.5, "1,048,576", "Hive"]]
SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def workbook(tmp_path):
    def write(change=lambda name, content: content, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(saved := io.BytesIO())
        path = tmp_path / "table"
        with zipfile.ZipFile(saved) as parts, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as changed:
            for name in parts.namelist():
                changed.writestr(name, change(name, parts.read(name)))
        return path

    return write


def replacing(old, new, part=SHEET):
    def change(name, content):
        assert name != part or old in content
        return content.replace(old, new) if name == part else content

    return change


def assert_rows(path):
    samples = read_samples(path)
    assert samples.values.tolist() == [[1.234, 4096], [2.5, 1048576]]
    assert samples.labels.tolist() == ["benign", "hive"]


def test_the_table_is_found_below_a_title_and_beside_notes(workbook):
    assert_rows(workbook(notes=[["made in May"]], empty=[], data=[["Our samples"], [], *ROWS]))


def test_a_sheets_stated_size_is_not_believed(workbook):
    assert_rows(workbook(replacing(b'ref="A1:C3"', b'ref="A1:C2"'), data=ROWS))


def test_a_formula_gives_its_result_and_without_one_is_no_gap(workbook):
    rows = [ROWS[0], [1.234, "=2^12", False], ROWS[2]]
    with pytest.raises(DataError, match=r"row 2, column size: '=2\^12'"):
        read_samples(workbook(data=rows))
    assert_rows(workbook(lambda _, part: re.sub(rb"</f><v( />|></v>)", b"</f><v>4096</v>", part), data=rows))


def test_two_tables_are_not_taken_for_one(workbook):
    with pytest.raises(DataError, match=r"several sheets.*clean, bad"):
        read_samples(workbook(clean=ROWS, bad=ROWS))


def test_a_sheet_that_breaks_off_is_refused(workbook):
    with pytest.raises(DataError, match="damaged"):
        read_samples(workbook(replacing(b'<row r="900">', b"<<"), data=ROWS + ROWS[1:] * 500))


def test_a_far_cell_costs_nothing(workbook):
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    assert_rows(workbook(replacing(b"</sheetData>", far), data=ROWS))


@pytest.mark.parametrize("rows", [ROWS * 5000, [["label"], *[["x" * 30_000]] * 40]], ids=["parts", "text"])
def test_a_workbook_may_unpack_only_so_far(workbook, monkeypatch, rows):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(DataError, match="unpacks to more than 1 MiB"):
        read_samples(workbook(data=rows))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_small_workbook_cannot_take_much_memory(workbook, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_MEMORY_BYTES", 200 << 20)
    assert_rows(workbook(data=ROWS))
    path = workbook(replacing(b'<row r="3">', b'<row r="3">' + b'<c a="1"/>' * 2_000_000), data=ROWS)
    assert path.stat().st_size < 100_000
    with pytest.raises(DataError, match="more than 200 MiB of memory"):
        read_samples(path)
