"""Distances, kernel alignment and clustering."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedra.defense.fedavg import Mask, Scores
from fedra.learning.network import Vector

Matrix = NDArray[np.float64]


def lengths(rows: Vector) -> Scores:
    """Euclidean norms, in 64 bits so that no finite update overflows."""
    return np.array([np.linalg.norm(row.astype(np.float64)) for row in rows])


def squared_distances(rows: Matrix) -> Matrix:
    products = rows @ rows.T
    squares = products.diagonal()
    distances: Matrix = (squares[:, None] + squares - 2 * products).clip(min=0)
    return distances


def cka(anchor: Matrix, others: Iterable[Matrix]) -> Scores:
    """The centred kernel alignment of each matrix with the anchor: 1 if their rows lie alike, down to 0.

    The kernel is an RBF whose bandwidth is the median distance, so sign, scale and rotation do not count.
    """
    kernel = _unit_kernel(anchor)
    return np.array([np.vdot(kernel, _unit_kernel(other)) for other in others])


def _unit_kernel(rows: Matrix) -> Matrix:
    distances = squared_distances(rows)
    apart = distances[distances > 0]
    if not len(apart):
        return np.zeros_like(distances)
    kernel = np.exp(-distances / (2 * np.median(apart)))
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    return np.asarray(kernel / np.linalg.norm(kernel))


def larger_cluster(scores: Scores) -> Mask:
    """Exact two-means on a line. Of two equal clusters the higher wins; equal scores are one cluster."""
    ordered = np.sort(scores)
    if ordered[0] == ordered[-1]:
        return np.ones(len(scores), dtype=bool)
    below = np.arange(1, len(scores))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    between[np.diff(ordered) == 0] = -1
    high: Mask = scores > ordered[between.argmax()]
    return high if 2 * high.sum() >= len(scores) else ~high
