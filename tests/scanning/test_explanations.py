"""Explanations, against ten clean programs and a model whose weights can be added up by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from fedra.data.extraction import Extraction
from fedra.data.listings import pack, unpack
from fedra.data.samples import Samples
from fedra.data.schema import DLLS, FUNCTIONS, RECORD_FIELDS, SECTIONS
from fedra.scanning import clean_programs
from fedra.scanning.clean_programs import CleanPrograms
from fedra.scanning.explanations import explain
from fedra.testbed import synthetic
from tests.scanning.specimens import trained_model

CODE = {"Name": ".text", "Characteristics": 0x60000020, "entropy": 6.0}


def file(dlls=(), functions=(), sections=(CODE,), **fields):
    lists = {DLLS: dlls, FUNCTIONS: functions, SECTIONS: sections}
    return Extraction("", fields, lists={name: pack(name, items) for name, items in lists.items()})


def clean_file(number):
    functions = ["ExitProcess", *["CryptGenKey"] * (number < 3), *["FindFirstVolumeW"] * (number in (2, 3))]
    return file(
        ["KERNEL32.dll"], functions, SizeOfCode=2048 << number, SizeOfHeapReserve=1 << 20, Subsystem=3
    )


CLEAN = CleanPrograms(Samples.of_files(list(map(clean_file, range(10))), RECORD_FIELDS))


class Additive:
    """A margin is the sum of the weights of the fields, names and sections that a row has."""

    def __init__(self, weights, judges_files=True):
        self.plan = SimpleNamespace(fields=RECORD_FIELDS, judges_files=judges_files)
        self.weights = weights
        self.rows = 0

    def predict(self, values, listings):
        self.rows += len(values)
        margins = [sum(self.weights.get(part, 0) for part in self.parts(row, listings)) for row in values]
        return SimpleNamespace(margins=np.array(margins, dtype=float))

    def parts(self, row, listings):
        for name, value in zip(RECORD_FIELDS, row, strict=True):
            if not np.isnan(value):
                items = unpack(listings[int(value)]) if name.endswith("[]") else [name]
                yield from (item["Name"] if name == SECTIONS else item for item in items)


@pytest.fixture
def explained(monkeypatch):
    monkeypatch.setattr(clean_programs, "shipped", lambda: CLEAN)
    return lambda model, one, flagged=True: explain(model, Samples.of_files([one], RECORD_FIELDS), flagged)


def test_an_alarm_cites_what_is_rare_and_nothing_that_most_clean_programs_have(explained):
    common = dict.fromkeys(["SizeOfHeapReserve", "ExitProcess", "kernel32.DLL", ".text"], 9)
    rare = {"CryptGenKey": 3, "FindFirstVolumeW": 2, "SizeOfCode": 4, "mpr.dll": 2, "\x1b[2J": 1, "Sleep": -5}
    one = file(
        ["kernel32.DLL", "mpr.dll"],
        ["ExitProcess", "CryptGenKey", "FindFirstVolumeW", "Sleep"],
        [CODE, {"Name": "\x1b[2J"}],
        SizeOfCode=2048,
        SizeOfHeapReserve=1 << 20,
    )
    assert [tuple(vars(part).values()) for part in explained(Additive(common | rare), one)] == [
        ("functions", 2, 5, "imports CryptGenKey and FindFirstVolumeW; 10% of clean programs do", 0.1),
        ("SizeOfCode", 2048, 4, "SizeOfCode is 2,048; 10% of clean programs are as small", 0.1),
        ("dlls", 1, 2, "imports from mpr.dll; under 0.1% of clean programs do", 0),
        ("sections", 2, 1, 'has a section "\\x1b[2J"; under 0.1% of clean programs do', 0),
    ]


def test_a_benign_verdict_may_cite_what_is_common(explained):
    (only,) = explained(Additive({"Subsystem": -2, "SizeOfCode": 1}), clean_file(0), flagged=False)
    assert (only.weight, only.text) == (-2, "Subsystem is WINDOWS_CUI; 100% of clean programs have the same")


def test_the_import_that_counts_is_found_among_thousands_in_few_tries(explained):
    model = Additive({"f1234": 2})
    (only,) = explained(model, file(functions=[f"f{number}" for number in range(3000)]))
    assert only.text.startswith("imports f1234;")
    assert model.rows < 300


def test_a_model_of_another_table_compares_with_nothing(explained):
    (only,) = explained(Additive({"Subsystem": 2}, judges_files=False), clean_file(0))
    assert (only.text, only.clean_share) == ("Subsystem = 3", None)


@pytest.mark.parametrize(
    ("field", "value", "start"),
    [
        ("Characteristics", 0x102, "Characteristics is 0x102 (EXECUTABLE_IMAGE, 32BIT_MACHINE);"),
        ("DllCharacteristics", 0, "DllCharacteristics is 0x0 (no flags);"),
        ("DllCharacteristics", 0x140, "DllCharacteristics is 0x140 (DYNAMIC_BASE, NX_COMPAT);"),
        ("Machine", 0x14C, "Machine is I386;"),
        ("Machine", 0x1234, "Machine is 0x1234;"),
        ("SizeOfCode", 2048 << 8, "SizeOfCode is 524,288; 20% of clean programs are as large"),
    ],
)
def test_values_are_decoded(field, value, start):
    assert CLEAN.with_value(field, value).text.startswith(start)


def test_a_section_is_described_by_what_is_rarest_about_it():
    assert CLEAN.with_section(CODE).share == 1
    assert 'code section ".text" of entropy 7.90; under' in CLEAN.with_section(CODE | {"entropy": 7.9}).text
    assert "writable code" in CLEAN.with_section(CODE | {"Characteristics": 0xE0000020}).text


def test_a_section_of_unknown_rights_is_compared_with_all_sections():
    assert CLEAN.with_section({"Name": ".text", "entropy": 5.0}).share == 1
    assert CLEAN.with_section({"Name": ".text", "entropy": 7.9}).text.startswith('has a section ".text" of')


def test_a_trained_models_alarms_are_explained_against_the_shipped_baseline():
    model = trained_model()
    samples = synthetic.samples(5, 2, 0).select(model.plan.fields)
    alarms = np.flatnonzero(model.predict_samples(samples).flagged)
    explanations = [explain(model, samples.take(np.array([row])), flagged=True) for row in alarms]
    assert len(explanations) > 8 and all(explanations)
    assert all(part.weight > 0 and part.clean_share < 0.5 for parts in explanations for part in parts)
