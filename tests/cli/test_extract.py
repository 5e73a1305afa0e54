import csv
import json
import subprocess
import sys

import pytest

from benchmarks.agreement import full_lists
from fedra.data.schema import PE_FIELDS
from fedra.extractor.parser import parse_bytes
from fedra.scanning.verdicts import as_cell
from tests.scanning.specimens import PROGRAM, aes_zipped

EXPECTED = parse_bytes(PROGRAM)


def extract(folder, files, *options):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    command = [sys.executable, "-m", "fedra", "extract", *files, *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_each_pe_file_gives_one_record_and_a_bad_one_stops_nothing(tmp_path):
    result = extract(tmp_path, {"cut": PROGRAM[:70], "text": b"hello", "a": PROGRAM})
    expected = {"path": "a", "sha256": EXPECTED.sha256, **EXPECTED.fields, **full_lists(PROGRAM)}
    assert json.loads(result.stdout) == expected
    assert result.returncode == 2
    assert "cut: damaged PE file" in result.stderr


def test_a_table_from_an_encrypted_zip(tmp_path):
    files = {'=1+1,"x".zip': aes_zipped("a\n.exe", PROGRAM, "infected")}
    result = extract(tmp_path, files, "--format", "csv", "--password", "infected")
    (row,) = csv.DictReader(result.stdout.splitlines())
    assert result.returncode == 0
    assert row["path"] == '\'=1+1,"x".zip!a\\n.exe'
    assert {name: int(row[name]) for name in PE_FIELDS} == EXPECTED.fields


@pytest.mark.parametrize("name", ["=A1", "+1", "-1", "@SUM(A1)", " =A1", "\t=A1", "\r=A1"])
def test_no_name_starts_a_formula(name):
    assert as_cell(name)[0] in "'\\"
