import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.defense.fed_lsae import LATENT_WIDTH, to_latent, train_encoder
from fedra.defense.similarity import cka, larger_cluster

ROWS = np.random.default_rng(0).normal(size=(30, 6))


def test_cka_ignores_sign_scale_and_rotation_but_not_the_order_of_rows():
    rotation = np.linalg.qr(ROWS[:6])[0]
    same, shuffled, constant = cka(ROWS, [-7 * ROWS @ rotation, ROWS[::-1], np.ones_like(ROWS)])
    assert same == pytest.approx(1)
    assert shuffled < 0.5
    assert constant == 0


@pytest.mark.parametrize(
    ("scores", "kept"),
    [
        ([0.9, 0.2, 0.95, 0.25, 0.92], [1, 0, 1, 0, 1]),
        ([0.9, 0.2, 0.21], [0, 1, 1]),
        ([0.9, 0.2, 0.21, 0.91], [1, 0, 0, 1]),
        ([0.5, 0.5, 0.5], [1, 1, 1]),
        ([0.5], [1]),
    ],
)
def test_the_larger_cluster_wins_and_of_two_equal_ones_the_higher(scores, kept):
    assert larger_cluster(np.array(scores)).tolist() == list(map(bool, kept))


@given(st.lists(st.integers(0, 50), min_size=2, max_size=12))
def test_no_other_split_has_less_variance_within_its_clusters(numbers):
    scores = np.array(numbers, dtype=float)

    def within(side):
        return sum(((part - part.mean()) ** 2).sum() for part in (scores[side], scores[~side]) if len(part))

    kept = larger_cluster(scores)
    assert 2 * kept.sum() >= len(scores)
    assert within(kept) <= min(within(scores > cut) for cut in scores) + 1e-6


def test_the_latent_space_keeps_the_structure_of_the_rows():
    rows = 0.01 * ROWS[:, :3] @ np.random.default_rng(1).normal(size=(3, 40))
    (latent,) = to_latent(train_encoder(rows, seed=0), [rows])
    assert latent.shape == (30, LATENT_WIDTH)
    assert cka(rows, [latent])[0] > 0.9
