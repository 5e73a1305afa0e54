import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.data.samples import Samples
from fedra.errors import DataError, SettingsError
from fedra.testbed.layout import partition_samples, split_dataset


def builds(rows=600):
    """Three builds of each program. CheckSum numbers the rows."""
    numbers = np.arange(rows)
    values = np.column_stack([numbers // 3, numbers // 3, numbers]).astype(float)
    labels = np.array(["benign", "benign", "a", "b"])[numbers // 3 % 4]
    return Samples(("SizeOfCode", "AddressOfEntryPoint", "CheckSum"), values, labels)


@given(
    st.integers(0, 2**32),
    st.integers(2, 12),
    st.sampled_from(["iid", "dirichlet:0.3", "dirichlet:0.0001", "one-class"]),
)
def test_every_row_lands_once_and_near_duplicates_stay_together(seed, sites, partition):
    layout = split_dataset(builds(), sites, partition, seed)
    parts = [layout.reference, layout.test, Samples.join(list(layout.sites.values()))]
    assert sorted(Samples.join(parts).values[:, 2]) == list(range(600))
    assert sum(len(set(part.groups())) for part in parts) == 200
    assert all(set(part.labels) == {"benign", "a", "b"} for part in parts)


def test_many_small_families_still_give_ransomware_to_the_reference_set_and_the_test():
    labels = np.array(["benign"] * 40 + [f"family-{n // 2}" for n in range(60)])
    layout = split_dataset(Samples(("x",), np.arange(100.0)[:, None], labels), 4, "iid", 0)
    assert [(part.labels != "benign").sum() for part in (layout.reference, layout.test)] == [12, 10]
    assert set(Samples.join(list(layout.sites.values())).labels) == set(labels)


def test_a_given_test_set_takes_no_rows():
    layout = split_dataset(builds(6000), 4, "iid", 0, test := builds(9))
    assert layout.test is test
    assert len(layout.reference) == pytest.approx(300, abs=5)
    assert [len(site) for site in layout.sites.values()] == pytest.approx([1425] * 4, abs=5)


def test_one_class_sites():
    sites = partition_samples(builds(), 10, "one-class", np.random.default_rng(0))
    shares = [(site.labels == "benign").mean() for site in sites]
    assert shares == pytest.approx([0.5] * 6 + [1, 0, 1, 0], abs=0.03)


def test_refusals():
    with pytest.raises(SettingsError, match="two sites"):
        split_dataset(builds(), 1, "one-class", 0)
    with pytest.raises(SettingsError, match="no partition"):
        split_dataset(builds(), 4, "dirichlet:0", 0)
    with pytest.raises(DataError, match="too few for 50 sites"):
        split_dataset(builds(72), 50, "iid", 0)
    with pytest.raises(DataError, match="none for the test"):
        split_dataset(builds(12), 2, "iid", 0)
