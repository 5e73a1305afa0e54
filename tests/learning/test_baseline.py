"""Training against the clean baseline, on records with lists."""

import hashlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedra.data.labels import Classes
from fedra.data.listings import enter, pack, unpack
from fedra.data.samples import Samples
from fedra.data.schema import DLL_FLAG, DLLS, FUNCTIONS, LIST_FIELDS, SECTIONS
from fedra.defense import gate
from fedra.errors import DataError
from fedra.learning import baseline, disguises
from fedra.learning.batches import Draw
from fedra.learning.recipes import make_plan
from fedra.learning.record_encoder import BLOCK, COSMETIC_FIELDS, ENTROPY, RecordEncoder
from fedra.learning.standalone import train_model
from tests.learning.examples import changed, files


def ransomware(seed=0):
    return files(seed).take(~files(seed).benign)


def plan_for(samples, recipe="default"):
    classes = Classes.of(samples.labels.tolist(), needs_benign=False)
    return make_plan(recipe, samples.fields, classes, samples, baseline.shipped())


@cache
def model():
    return train_model(ransomware(), baseline.shipped(), "default", 0)


def drawn_from(samples):
    plan = plan_for(samples)
    own = Draw(samples.select(plan.fields).values, samples.listings, plan.classes.targets(samples.labels))
    return plan, Draw.of(plan, own, 4000, np.random.default_rng(0))


def encoded(field, items):
    listings = {}
    return RecordEncoder(fields=(field,)).encode(
        np.array([[float(enter(listings, pack(field, items)))]]), listings
    )


def test_the_shipped_baseline_is_small_and_its_parts_share_no_project_and_no_build():
    shipped = baseline.shipped()
    assert len(shipped.content) < 5_000_000
    assert min(shipped.training.program_kinds()["exe"].sum() / 4, len(shipped.calibration) / 3) > 300
    assert not set(shipped.training_projects) & set(shipped.calibration_projects)
    assert not set(shipped.training.groups()) & set(shipped.calibration.groups())


@pytest.mark.parametrize("cut", [0, 10, 100_000])
def test_a_damaged_baseline_is_refused(cut):
    with pytest.raises(DataError, match="damaged"):
        baseline.parse(baseline.shipped().content[:cut])


def test_a_baseline_with_a_list_of_the_wrong_type_is_refused():
    listings = {}
    samples = Samples((DLLS,), np.array([[float(enter(listings, b"[1]"))]]), np.array(["benign"]), listings)
    with pytest.raises(DataError, match="list of names"):
        baseline.parse(baseline._dump(samples, ["project"]))


def test_ransomware_alone_makes_a_model_that_passes_real_clean_programs():
    assert model().predict_samples(ransomware(1)).flagged.mean() > 0.9
    assert model().predict_samples(baseline.shipped().calibration).flagged.mean() < 0.005


def test_the_gate_refuses_a_model_that_flags_the_baseline():
    assert gate.judge(model(), ransomware(), [], gate.Floors()).passed
    (reason,) = gate.judge(replace(model(), threshold=0.0), ransomware(), [], gate.Floors()).reasons
    assert "baseline's EXEs" in reason


def test_the_calibration_part_is_never_drawn():
    plan, drawn = drawn_from(ransomware())
    clean = Samples(plan.fields, drawn.values[~drawn.ransomware], drawn.targets[~drawn.ransomware])
    assert set(clean.groups()) <= set(baseline.shipped().training.groups())


def test_recipe_dra_takes_no_baseline_and_no_list():
    plan = plan_for(files(), "dra")
    assert plan.baseline is None
    assert not set(plan.fields) & set(LIST_FIELDS)


def test_a_run_leaves_out_what_no_ransomware_has():
    samples = replace(ransomware(), values=changed(ransomware(), **{FUNCTIONS: np.nan}))
    assert {DLLS, FUNCTIONS} & set(plan_for(samples).fields) == {DLLS}


def test_a_field_is_absent_as_often_in_both_classes():
    samples = ransomware()
    old = np.arange(len(samples)) % 2 == 0
    keys = samples.select([FUNCTIONS]).values[:, 0]
    plan, drawn = drawn_from(
        replace(samples, values=changed(samples, **{FUNCTIONS: np.where(old, np.nan, keys)}))
    )
    is_absent = np.isnan(drawn.values[:, plan.fields.index(FUNCTIONS)])
    assert is_absent[~drawn.ransomware].mean() == pytest.approx(is_absent[drawn.ransomware].mean(), abs=0.05)
    assert is_absent.mean() > 0.4


def test_a_site_without_ransomware_shows_no_absence():
    plan, clean = plan_for(files()), files().take(files().benign)
    own = Draw(changed(clean, **{SECTIONS: np.nan}), clean.listings, np.zeros(len(clean), int))
    drawn = Draw.of(plan, own, 1000, np.random.default_rng(0))
    assert not np.isnan(drawn.values[:, plan.fields.index(SECTIONS)]).any()


def with_sections(samples, change):
    listings = dict(samples.listings)
    keys = [
        enter(listings, pack(SECTIONS, change(unpack(listings[int(key)]))))
        for key in samples.select([SECTIONS]).values[:, 0]
    ]
    return replace(samples, values=changed(samples, **{SECTIONS: keys}), listings=listings)


def test_sections_without_entropy_tell_no_label():
    plan, drawn = drawn_from(
        with_sections(ransomware(), lambda listed: [{"Name": one["Name"]} for one in listed])
    )
    inputs, layout = plan.encoder.uncentred(drawn.values, drawn.listings), plan.encoder.layout
    assert inputs[:, layout.names[ENTROPY]].any()
    disguises.disguise_at_random(inputs, drawn.ransomware, layout, np.random.default_rng(0))
    assert not inputs[:, layout.names[ENTROPY]].any()


def test_an_installers_stub_is_not_learnt_as_ransomware():
    _, drawn = drawn_from(with_sections(ransomware(), lambda listed: [*listed, {"Name": ".ndata"}]))
    assert not drawn.ransomware.any()


@given(st.integers(0, 2**63))
def test_cosmetic_fields_are_no_inputs(value):
    samples = files().take(np.arange(0, 200, 40))
    flags = samples.select(["Characteristics"]).values[:, 0].astype(int) | DLL_FLAG
    values = changed(samples, Characteristics=flags, **dict.fromkeys(COSMETIC_FIELDS, float(value)))
    encoder = RecordEncoder(fields=samples.fields)
    before, after = (encoder.encode(rows, samples.listings) for rows in (samples.values, values))
    np.testing.assert_array_equal(before, after)


def test_letter_case_and_the_spelling_of_ordinals_tell_no_source():
    plain = encoded(FUNCTIONS, ["CreateFileW"])
    assert plain.any()
    np.testing.assert_array_equal(plain, encoded(FUNCTIONS, ["createfilew", "ord500", "Ord(17)", "#3", "12"]))


def test_the_encoding_never_changes():
    """Released models depend on it: a change needs a new kind of encoder."""
    numbers = RecordEncoder(fields=("Characteristics", "SizeOfCode")).encode(np.array([[0x102, 25088.0]]))
    lists = [encoded(DLLS, ["KERNEL32.dll"]), encoded(FUNCTIONS, ["ReadFile"])]
    sections = encoded(SECTIONS, [{"Name": ".text", "entropy": 6.6}])
    assert (
        hashlib.sha256(np.hstack([numbers, *lists, sections]).tobytes()).hexdigest()[:16]
        == "e1965c4e9c7447b2"
    )


def test_the_worst_disguise_is_small_and_lowers_the_score():
    plan, samples = model().plan, ransomware().select(model().plan.fields)
    encoder = plan.encoder
    before = encoder.uncentred(samples.values, samples.listings)
    tensors = [torch.from_numpy(tensor) for tensor in plan.network.split(model().weights)]
    after = disguises.disguise_worst(
        torch.from_numpy(before), torch.from_numpy(encoder.offset), plan.network, tensors, encoder.layout,
        np.random.default_rng(0),
    ).numpy()  # fmt: skip
    numbers = BLOCK * len(encoder.layout.numbers)
    fields_changed = (before != after)[:, :numbers].reshape(len(before), -1, BLOCK).any(axis=2).sum(axis=1)
    assert 0 < fields_changed.max() <= disguises.FIELDS_CHANGED[1]
    assert (after >= before)[:, numbers:].all()
    assert (after > before)[:, numbers:].sum(axis=1).max() == disguises.IMPORTS_ADDED
    margins = [model().outputs(inputs - encoder.offset)[:, 0] for inputs in (before, after)]
    assert (margins[1] < margins[0]).mean() > 0.9
