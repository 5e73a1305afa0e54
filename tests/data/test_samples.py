import numpy as np
import pytest

from fedra.data.reader import find_sources
from fedra.data.samples import Samples, matrix, row_hashes
from fedra.errors import DataError


def samples(fields, rows):
    return Samples(tuple(fields), np.array(rows, dtype=float), np.array(["benign"] * len(rows)))


def test_an_absent_field_is_missing_and_not_zero():
    np.testing.assert_array_equal(matrix([{"a": 0}], ["a", "b"]), [[0, np.nan]])


def test_joining_keeps_the_shared_fields_whatever_their_case():
    joined = Samples.join([samples("abc", [[1, 2, 3]]), samples("CdA", [[4, 5, 6]])])
    assert (joined.fields, joined.values.tolist()) == (("a", "c"), [[1, 3], [6, 4]])
    with pytest.raises(DataError, match="no field in common"):
        Samples.join([samples("a", [[1]]), samples("b", [[1]])])
    with pytest.raises(DataError, match="lacks 1 needed fields: z"):
        joined.select("az")


def test_builds_of_one_program_share_a_group():
    fields = ["SizeOfCode", "AddressOfEntryPoint", "CheckSum"]
    first, rebuilt, other = samples(fields, [[1, 2, 3], [1, 2, 4], [2, 1, 3]]).groups()
    assert first == rebuilt != other


def test_rows_that_lack_their_build_are_not_one_group():
    rows = [[np.nan, np.nan, checksum] for checksum in (3, 3, 4)]
    first, equal, other = samples(["SizeOfCode", "AddressOfEntryPoint", "CheckSum"], rows).groups()
    assert first == equal != other


def test_a_rows_hash_does_not_depend_on_its_place():
    values = np.random.default_rng(0).integers(4, size=(1500, 5)).astype(float)
    assert row_hashes(values).tolist() == row_hashes(values[::-1])[::-1].tolist()
    assert len(set(row_hashes(values).tolist())) == len(np.unique(values, axis=0))


def test_what_a_data_argument_names(tmp_path):
    def labels(data):
        return [source.label for source in find_sources(str(data), tmp_path, True, problems.append)]

    problems = []
    for name in ("Goodware", "Hive", ".git"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    (tmp_path / "a=b.csv").touch()
    assert labels("a=b.csv") == [None]
    assert labels(tmp_path) == ["benign", "hive", None]
    assert labels(f"REvil={tmp_path}") == ["revil"] * 3
    assert (labels("absent"), problems) == ([], ["absent is not a table, a folder or LABEL=PATH"])
