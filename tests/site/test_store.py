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
from fedra.site.store import samples as site_rows
from fedra.site.store.samples import open_store
from tests.support.federation import trusted_samples
from tests.support.sites import lone_site

NUMBERS = st.integers(0, 5)
LABELS = st.sampled_from(["benign", "akira", None])


def row(number):
    return np.arange(len(PE_FIELDS), dtype=float) + number // 2  # two hashes share each row


@given(st.lists(st.tuples(NUMBERS, LABELS), max_size=12), st.lists(st.tuples(NUMBERS, LABELS.filter(bool))))
def test_samples_are_the_distinct_files_by_hash_then_the_rows_whatever_the_history(steps, rows):
    with (
        TemporaryDirectory() as folder,
        open_store(lone_site(Path(folder))) as store,
        store.vault.transaction(),
    ):
        for number, label in steps:
            sha256 = f"{number:064x}"
            store.relabel(sha256, label, "", row(number).tobytes()) if label else store.forget(sha256)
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
            expected, found = distinct(whole, say=print), store.samples(PE_FIELDS[::-1])
            assert found.labels.tolist() == expected.labels.tolist()
            assert np.array_equal(found.values, expected.values[:, ::-1])


def test_only_sources_with_all_fields_count_and_the_error_names_no_source(tmp_path):
    with open_store(lone_site(tmp_path)) as store:
        store.relabel("a" * 64, "akira", "secret.exe", row(0).tobytes())
        store.put_table("/secret.csv", Samples(("Speed",), np.ones((1, 1)), np.array(["benign"])))
        assert store.samples(["speed"]).labels.tolist() == ["benign"]
        assert store.samples(["Machine"]).labels.tolist() == ["akira"]
        with pytest.raises(DataError, match=r"^the data lacks 1 needed fields: height$"):
            store.samples(["height"])


def test_the_revision_follows_the_samples_across_connections(tmp_path):
    settings = lone_site(tmp_path)
    with open_store(settings) as store, open_store(settings) as other:
        other.relabel("a" * 64, "akira", "", row(0).tobytes())
        first = store.revision
        other.relabel("a" * 64, "akira")
        other.relabel("b" * 64, "benign")
        assert store.revision == first is not None
        other.relabel("a" * 64, "benign")
        assert store.revision != first


def test_some_samples_of_a_label_are_all_of_few_and_a_share_of_many(tmp_path):
    values = np.arange(4000.0).reshape(-1, 1)
    with open_store(lone_site(tmp_path)) as store:
        store.put_table("rows", Samples(("speed",), values, np.array(["benign", "akira"] * 2000)))
        assert np.array_equal(store.some(["speed"], "benign").values, values[::2])
        share = store.some(["speed"], "benign", about=200).values
        assert 100 < len(share) < 300
        assert set(share.ravel() % 2) == {0}
        assert share.min() < 400 < 3600 < share.max()


def test_splitting_in_place_gives_the_same_local_data(monkeypatch):
    monkeypatch.setattr(site_rows, "_BLOCK_ROWS", 7)
    samples = trusted_samples()
    plan = make_plan("default", samples.fields, Classes.of(samples.labels[:-12].tolist()), None)
    expected = LocalData.of(plan, samples)
    found = site_rows.split_in_place(plan, samples.take(np.arange(len(samples))))
    assert found.unmapped == expected.unmapped != {}
    for ours, theirs in ((found.training, expected.training), (found.held_out, expected.held_out)):
        assert np.array_equal(ours.values, theirs.values)
        assert ours.labels.tolist() == theirs.labels.tolist() != []
