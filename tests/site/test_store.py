"""The store's samples depend on its content alone."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.data.cleaning import distinct
from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError
from fedra.learning.local import LocalData
from fedra.learning.recipes import make_plan
from fedra.site.store.opening import open_store
from fedra.site.training import held_back, local_data
from tests.support.federation import trusted_samples
from tests.support.sites import lone_site, record

NUMBERS = st.integers(0, 5)
CLASSES = Classes(families=["akira"], aliases={"legit": "benign"})
LABELS = st.sampled_from(["benign", "akira", None])


def row(number):
    return np.arange(len(PE_FIELDS), dtype=float) + number // 2  # two hashes share each row


@given(st.lists(st.tuples(NUMBERS, LABELS), max_size=12), st.lists(st.tuples(NUMBERS, LABELS.filter(bool))))
def test_samples_are_the_distinct_files_by_hash_then_the_rows_whatever_the_history(steps, rows):
    with (
        TemporaryDirectory() as folder,
        open_store(lone_site(Path(folder))) as store,
        store.records.transaction(),
    ):
        for number, label in steps:
            sha256 = f"{number:064x}"
            if label:
                store.relabel([record(sha256, row(number))], label)
            else:
                store.forget([sha256])
        if rows:
            table = Samples(
                PE_FIELDS, np.array([row(n) for n, _ in rows]), np.array([one for _, one in rows])
            )
            store.put_table("rows", table.take(np.arange(1)))
            store.put_table("rows", table)
        held = [(number, label) for number, label in sorted(dict(steps).items()) if label] + rows
        assert store.counts() == Counter(label for _, label in held)
        assert store.is_empty() == (not held)
        if held:
            whole = Samples(
                PE_FIELDS, np.array([row(n) for n, _ in held]), np.array([one for _, one in held])
            )
            expected, found = distinct(whole, say=print), store.samples(PE_FIELDS[::-1], CLASSES).samples
            assert found.labels.tolist() == expected.labels.tolist()
            assert np.array_equal(found.values, expected.values[:, ::-1])


def test_unrelated_sources_do_not_count_and_the_error_names_no_source(tmp_path):
    with open_store(lone_site(tmp_path)) as store:
        store.relabel([record("a" * 64, row(0))], "akira")
        store.put_table("/secret.csv", Samples(("Speed",), np.ones((1, 1)), np.array(["benign"])))
        assert store.samples(["speed"], CLASSES).samples.labels.tolist() == ["benign"]
        assert store.samples(["Machine"], CLASSES).samples.labels.tolist() == ["akira"]
        with pytest.raises(DataError, match=r"^the data lacks 1 needed fields: height$"):
            store.samples(["height"], CLASSES)


def test_the_revision_follows_the_samples_across_connections(tmp_path):
    settings = lone_site(tmp_path)
    with open_store(settings) as store, open_store(settings) as other:
        other.relabel([record("a" * 64, row(0))], "akira")
        first = store.revision
        other.relabel([record("a" * 64)], "akira")
        other.relabel([record("b" * 64)], "benign")
        assert store.revision == first is not None
        other.relabel([record("a" * 64)], "benign")
        assert store.revision != first


def test_some_samples_of_a_label_are_all_of_few_and_a_share_of_many(tmp_path):
    values = np.arange(4000.0).reshape(-1, 1)
    with open_store(lone_site(tmp_path)) as store:
        store.put_table(
            "rows", Samples(("speed",), values, np.array(["benign", "akira", "legit", "akira"] * 1000))
        )
        assert np.array_equal(store.benign_samples(["speed"], CLASSES).values, values[::2])
        share = store.benign_samples(["speed"], CLASSES, about=200).values
        assert 100 < len(share) < 300
        assert set(share.ravel() % 2) == {0}
        assert share.min() < 400 < 3600 < share.max()


def test_splitting_in_place_gives_the_same_local_data():
    samples = trusted_samples()
    plan = make_plan("default", samples.fields, Classes.of(samples.labels[:-12].tolist()), None)
    expected = LocalData.of(plan, samples)
    found = LocalData.of(plan, samples.take(np.arange(len(samples))), in_place=True)
    assert found.unmapped == expected.unmapped != {}
    for ours, theirs in ((found.training, expected.training), (found.held_out, expected.held_out)):
        assert np.array_equal(ours.values, theirs.values)
        assert ours.labels.tolist() == theirs.labels.tolist() != []


@given(st.integers(0, 300), st.integers(0, 300), st.integers(0, 300), st.integers(1, 300))
def test_a_field_is_absent_about_as_often_in_either_class(old_benign, new_benign, old_bad, new_bad):
    fields = ("a", "b", "c", "d", "new")
    sizes = {("old", "benign"): old_benign, ("new", "benign"): new_benign + 1}
    sizes |= {("old", "akira"): old_bad, ("new", "akira"): new_bad}
    random = np.random.default_rng(0)
    with TemporaryDirectory() as folder, open_store(settings := lone_site(Path(folder))) as store:
        for (age, label), size in sizes.items():
            table = Samples(fields, random.random((5 * size, 5)), np.full(5 * size, label))
            store.put_table(age + label, table.select(fields[:-1] if age == "old" else fields))
        data = local_data(settings, store, make_plan("default", fields, CLASSES, None))
    absent, benign = np.isnan(data.training.values), data.training.benign
    assert len(data.training) + len(data.held_out) == 5 * sum(sizes.values())
    assert not absent[:, :-1].any()
    smaller_class = min(benign.sum(), (~benign).sum())
    assert abs(absent[benign, -1].mean() - absent[~benign, -1].mean()) <= 2 / smaller_class**0.5


def test_a_site_with_one_class_holds_back_what_lacks_fields(tmp_path):
    samples = trusted_samples()
    plan = make_plan("default", samples.fields, Classes.of(samples.labels.tolist()), None)
    ransomware = samples.take(~samples.benign)
    with open_store(settings := lone_site(tmp_path)) as store:
        store.put_table("headers", ransomware.take(np.arange(20)).select(samples.fields[:50]))
        with pytest.raises(DataError, match=f"lacks {len(plan.fields) - 50} needed fields"):
            local_data(settings, store, plan)
        store.put_table("whole", ransomware.take(np.arange(20, 50)))
        data = local_data(settings, store, plan)
    assert held_back(data) == ["20 samples: they lack fields of the run"]
    assert not np.isnan(data.training.values).any()
