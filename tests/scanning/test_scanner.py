import dataclasses
import gzip
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.agreement import full_lists
from fedra.data.extraction import NOT_A_PROGRAM, Extraction, Place, Unanalysed
from fedra.data.samples import Samples
from fedra.errors import ModelError
from fedra.extractor.files import parse_files
from fedra.extractor.parser import parse_bytes
from fedra.learning import model_file
from fedra.scanning.scanner import Scanner
from fedra.scanning.verdicts import as_json, as_text
from tests.scanning.specimens import PROGRAM, damaged, extract_here, mailed, trained_model, zipped

PROGRAM_ITEM = "program", PROGRAM
TEXT_ITEM = Unanalysed(Place("text"), NOT_A_PROGRAM)


def scan(content, model=None):
    return list(Scanner(model or trained_model()).files(parse_files([("f", content)], extract=extract_here)))


def read_ahead(items, unpacking):
    """An extractor that answers only once it has all its input."""
    return extract_here(list(items), unpacking)


@given(
    st.lists(st.sampled_from([PROGRAM, b"MZ", None]), max_size=12),
    st.sampled_from([extract_here, read_ahead]),
)
def test_results_keep_the_order_of_the_items(contents, extract):
    places = [Place(str(number)) for number in range(len(contents))]
    items = [
        (place.file, content) if content else Unanalysed(place, NOT_A_PROGRAM)
        for place, content in zip(places, contents, strict=True)
    ]
    verdicts = list(Scanner(trained_model()).files(parse_files(items, extract=extract)))
    assert [verdict.path for verdict in verdicts] == [place.file for place in places]
    assert [verdict.score is not None for verdict in verdicts] == [content == PROGRAM for content in contents]


def test_verdicts_flow_while_endless_other_files_follow_a_program():
    items = itertools.chain([PROGRAM_ITEM], itertools.repeat(TEXT_ITEM))
    assert next(Scanner(trained_model()).files(parse_files(items, extract=read_ahead))).path == "program"


def test_a_file_that_the_extractor_drops_is_an_error():
    (result,) = parse_files([PROGRAM_ITEM], extract=lambda *given: itertools.islice(read_ahead(*given), 0))
    assert result.verdict == "error"


def test_a_model_that_gives_no_number_gives_no_verdict():
    broken = dataclasses.replace(trained_model(), weights=trained_model().weights * np.nan)
    with np.errstate(invalid="ignore"):
        assert [verdict.verdict for verdict in scan(PROGRAM, broken)] == ["error"]


def test_a_model_of_other_fields_refuses_files():
    plan = trained_model().plan
    other = plan.model_copy(update={"fields": ("packets", *plan.fields[1:])})
    with pytest.raises(ModelError, match="packets: use --table"):
        scan(PROGRAM, dataclasses.replace(trained_model(), plan=other))


def test_a_table_that_cannot_be_read_is_an_error(tmp_path):
    (tmp_path / "other.csv").write_text("packets,bytes\n1,2\n")
    for name in ("other.csv", "gone.csv"):
        (verdict,) = Scanner(trained_model()).rows(tmp_path / name)
        assert (verdict.verdict, verdict.row) == ("error", None)


@pytest.mark.parametrize("cell", ["oops", "0.25", "1,2"])
def test_a_bad_cell_spoils_only_its_row(tmp_path, cell):
    record = parse_bytes(PROGRAM).fields
    fields = [name for name in trained_model().plan.fields if name in record]
    good = [str(record[name]) for name in fields]
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, [fields, *[good, [*good[:-1], cell]] * 2])))
    verdicts = list(Scanner(trained_model()).rows(tmp_path / "t.csv"))
    without_lists = Samples.of_files([Extraction("", record)], trained_model().plan.fields)
    score = pytest.approx(trained_model().predict_samples(without_lists).scores[0], rel=1e-4)
    assert "missing-fields" in verdicts[0].flags
    assert [(verdict.row, verdict.score) for verdict in verdicts] == [
        (1, score),
        (2, None),
        (3, score),
        (4, None),
    ]
    assert verdicts[1].verdict == "error"
    assert ("cells" if "," in cell else fields[-1]) in verdicts[1].reason


def rows_of(path):
    return list(Scanner(trained_model()).rows(path))


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_each_record_gets_the_verdict_of_its_file_or_an_error(tmp_path, packed):
    whole = parse_bytes(PROGRAM).fields | full_lists(PROGRAM)
    records = [whole, {"dlls": 7}, {"functions": ["No001"], "family": "any"}, whole | {"sha256": "a" * 64}]
    (tmp_path / "t").write_bytes(packed("\n".join(map(json.dumps, records)).encode()))
    first, bad, partial, last = rows_of(tmp_path / "t")
    assert first.score == last.score == pytest.approx(scan(PROGRAM)[0].score, rel=1e-4)
    assert (bad.verdict, bad.row, last.row, last.sha256) == ("error", 2, 4, "a" * 64)
    assert "missing-fields" in partial.flags and "missing-fields" not in first.flags


def test_the_records_before_the_damage_in_a_file_are_judged(tmp_path):
    lines = "".join(json.dumps({"SizeOfCode": number**3}) + "\n" for number in range(3000))
    (tmp_path / "t").write_bytes(gzip.compress(lines.encode())[:-9])
    *judged, last = rows_of(tmp_path / "t")
    assert len(judged) > 2816 and all(verdict.score is not None for verdict in judged)
    assert (last.verdict, last.row) == ("error", None)


@given(damaged(PROGRAM))
def test_a_damaged_program_has_a_score_only_if_it_was_parsed(content):
    verdict = scan(content)[0]
    assert (verdict.verdict in ("benign", "ransomware")) == bool(parse_bytes(content).fields)
    assert (verdict.verdict == "skipped") <= (not content.startswith(b"MZ"))


@given(damaged(mailed({"a.zip": zipped({"a.exe": PROGRAM})})) | damaged(zipped({"a.exe": PROGRAM})))
def test_a_damaged_container_is_judged_only_by_an_intact_member(content):
    verdicts = scan(content)
    assert verdicts
    for verdict in verdicts:
        assert json.loads(as_json(verdict, signer_verified=False))["path"].encode()
        assert as_text(verdict).isprintable()
        if verdict.verdict in ("benign", "ransomware"):
            assert verdict.sha256 == parse_bytes(PROGRAM).sha256


@given(st.data())
def test_a_damaged_model_file_is_refused_or_judges_as_before(data):
    content = bytearray(model_file.dump(trained_model()))
    offsets = st.integers(0, 600) | st.integers(0, len(content) - 1)
    for offset, byte in data.draw(st.lists(st.tuples(offsets, st.integers(0, 255)), max_size=3)):
        content[offset] = byte
    try:
        model = model_file.parse(bytes(content[: data.draw(st.none() | offsets)])).model
    except ModelError:
        return
    assert scan(PROGRAM, model) == scan(PROGRAM)
