import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fedra.data.labels import Classes
from fedra.errors import SettingsError
from fedra.learning.batches import Draw
from fedra.learning.local import Assignment, LocalData
from fedra.learning.metrics import headline
from fedra.learning.model import MISSING_FIELDS, OUTSIDE_COVERAGE, Model
from fedra.learning.plan import Training
from fedra.learning.recipes import make_plan, start_from
from fedra.learning.training import train_locally
from tests.learning.examples import blobs, changed, files, plan_for, trained


@pytest.mark.parametrize("recipe", ["default", "dra"])
@pytest.mark.parametrize("data", [blobs, files])
def test_a_recipe_learns_and_repeats_itself(recipe, data):
    plan = plan_for(data(), recipe)
    model = trained(data(), plan)
    assert headline(model, data(1))["accuracy"] > (0.8 if recipe == "default" else 0.6)
    assert model.weights.tobytes() == trained(data(), plan).weights.tobytes()


def test_the_default_recipe_needs_no_reference_set():
    classes = Classes.of(files().labels.tolist())
    model = trained(files(), make_plan("default", files().fields, classes, None))
    assert headline(model, files(1))["accuracy"] > 0.7
    for recipe in ("dra", "other"):
        with pytest.raises(SettingsError, match=recipe):
            make_plan(recipe, files().fields, classes, None)


def test_ransomware_of_unknown_family_teaches_detection():
    labels = ("benign", "a", "unknown")
    flagged = trained(blobs(0, labels)).predict(blobs(1, labels).values).flagged
    assert flagged[120:].mean() > 0.9 > 0.1 > flagged[:60].mean()


def test_a_doubtful_family_is_unknown():
    plan = plan_for(files())
    weights = np.zeros(plan.network.size, dtype=np.float32)
    bias, row = plan.network.split(weights)[-1], files().take([0])
    said = []
    for bias[0], bias[1] in ((5, 0), (5, 9), (-5, 9)):
        said += Model(plan, weights).predict_samples(row).labels.tolist()
    assert said == ["unknown", plan.classes.families[0], "benign"]


def test_marks_that_only_benign_files_had_hide_nothing():
    clean = files().labels == "benign"
    samples = replace(files(), values=changed(files(), EXPORT_Size=90 * clean, CheckSum=77 * clean))
    marked = changed(samples, EXPORT_Size=90, CheckSum=77)[~clean]
    assert trained(samples, rounds=15).predict(marked, samples.listings).flagged.mean() > 0.95


def test_kinds_without_ransomware_in_the_reference_set_are_outside_coverage():
    rows = files().take(np.arange(5))
    values = changed(
        rows, Characteristics=[2, 0x2002, 2, 2, 2], COM_DESCRIPTOR_Size=[0, 0, 72, 0, 0],
        Subsystem=[2, 2, 2, 1, np.nan], Machine=0x8664,
    )  # fmt: skip
    labels = np.array(["a", "benign", "a", "benign", "benign"])
    plan = plan_for(replace(rows, values=values, labels=labels))
    flags = Model(plan, plan.network.initial(0)).predict(values, rows.listings).flags
    assert flags[OUTSIDE_COVERAGE].tolist() == [False, True, False, True, False]
    assert flags[MISSING_FIELDS].tolist() == [False, False, False, False, True]


def test_a_later_run_keeps_the_verdicts_and_learns_a_new_family():
    labels = ("benign", "a", "b", "new")
    parent, later = trained(blobs()), blobs(1, labels)
    plan, weights = start_from(parent, Classes.listed([["new"], ["b"]]))
    assert plan.classes.families == ("a", "b", "new")
    before, after = parent.predict(blobs().values), Model(plan, weights).predict(blobs().values)
    np.testing.assert_allclose(after.margins, before.margins, atol=1e-5)
    assert after.labels.tolist() == before.labels.tolist()
    assert headline(trained(later, plan, weights), blobs(2, labels))["accuracy"] > 0.9


def test_rare_classes_are_drawn_more_often():
    samples = blobs(rows=400).take(np.r_[400:800, 800:804])
    plan = plan_for(blobs())
    own = Draw(samples.values, {}, plan.classes.targets(samples.labels))
    drawn = Draw.of(plan, own, 1100, np.random.default_rng(0))
    assert np.bincount(drawn.targets)[1:] == pytest.approx([1000, 100], abs=1)


def test_the_work_of_a_round():
    balanced = Training(method="balanced")
    assert [balanced.schedule(rows) for rows in (5, 1000, 10**6)] == [(16, 32), (16, 250), (64, 256)]
    assert Training().schedule(100) == (16, 32)
    assert Training(method="balanced", epochs=0).schedule(100)[0] == 0


def test_a_large_site_is_never_encoded_at_once():
    plan, samples = plan_for(files()), files().take(np.arange(100_000) % len(files()))
    data = LocalData.of(plan, samples)
    tracemalloc.start()
    train_locally(Assignment(Model(plan, plan.network.initial(0)), 1, 0, True), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(samples) * plan.encoder.width * 4 / 2


def test_local_data_spells_aliases_and_holds_back_other_labels():
    plan = plan_for(blobs()).model_copy(update={"classes": Classes.listed([["a", "alpha"], ["b"]])})
    data = LocalData.of(plan, blobs(0, ("benign", "alpha", "stranger", "unknown")))
    assert data.unmapped == {"stranger": 60}
    assert set(data.training.labels) == {"benign", "a", "unknown"}
    assert len(data.training) + len(data.held_out) == 180
    assert not set(data.training.groups()) & set(data.held_out.groups())


def test_a_familys_only_samples_are_never_held_out():
    plan = plan_for(blobs())
    held_out = LocalData.of(plan, blobs()).held_out
    assert len(held_out) > 10
    assert len(LocalData.of(plan, held_out).training) == len(held_out)
