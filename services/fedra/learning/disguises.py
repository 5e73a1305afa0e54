"""Training against what an author can change cheaply: a few fields, and added imports."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedra.data.schema import FUNCTIONS, SECTIONS
from fedra.learning.batches import opposites
from fedra.learning.network import Network
from fedra.learning.record_encoder import BLOCK, COARSE, ENTROPY, NAME_BLOCKS, Inputs, Layout

SWAPPED = 0.15
"""The mean share of a row's numbers that it takes from a clean row. Half of the rows take none."""
BORROWED = 0.15
"""The same for clean rows that take from ransomware: a few such values prove nothing."""
PADDED = 0.25
"""The mean share of a clean row's names that a row gains. Half of the rows gain none."""
RENAMED = 0.4
"""The share of rows that take the names of a clean row's sections."""
ATTACKED = 0.6
"""The share of ransomware rows that get the changes which lower their score most."""
FIELDS_CHANGED = (2, 5)
IMPORTS_ADDED = 24


def disguise_at_random(
    inputs: Inputs, ransomware: NDArray[np.bool_], layout: Layout, random: Generator
) -> None:
    """Mix rows with one another, in place. The inputs are not centred."""
    rows, clean = len(inputs), np.flatnonzero(~ransomware)
    if not len(clean):
        return
    partners = opposites(ransomware, random)
    if place := layout.names.get(ENTROPY):  # some sources list sections without it
        inputs[inputs[partners, place].sum(axis=1) == 0, place] = 0

    def rates(mean: float) -> NDArray[np.float64]:
        return 2 * mean * random.random((rows, 1)) * (random.random((rows, 1)) < 0.5)

    donors = random.choice(clean, rows)
    fields = len(layout.numbers)
    sources = np.where(
        random.random((rows, fields)) < rates(SWAPPED), donors[:, None], np.arange(rows)[:, None]
    )
    is_borrowed = (random.random((rows, fields)) < rates(BORROWED)) & ~ransomware[:, None]
    sources = np.where(is_borrowed, partners[:, None], sources)
    blocks = inputs.reshape(rows, -1, BLOCK)
    changed, field = np.nonzero(sources != np.arange(rows)[:, None])
    blocks[changed, field] = blocks[sources[changed, field], field]

    if place := layout.names.get(SECTIONS):
        renamed = (random.random(rows) < RENAMED) & inputs[:, place].any(axis=1)
        inputs[renamed, place] = inputs[donors[renamed], place]

    shares = rates(PADDED)[:, 0]
    for name, place in layout.names.items():
        if name != ENTROPY:
            names = inputs[:, place]
            gaining = np.flatnonzero((shares > 0) & names.any(axis=1))
            row, bucket = np.nonzero(names[donors[gaining]])
            gained = random.random(len(row)) < shares[gaining[row]]
            names[gaining[row[gained]], bucket[gained]] = NAME_BLOCKS[name].value


def disguise_worst(
    inputs: Tensor, offset: Tensor, network: Network, tensors: list[Tensor], layout: Layout, random: Generator
) -> Tensor:
    """Rows with a few numbers changed, or with imports added, as the score's gradient says is worst."""
    centred = (inputs - offset).requires_grad_()
    margins = network.forward([tensor.detach() for tensor in tensors], centred)[:, 0]
    (slopes,) = torch.autograd.grad(margins.sum(), centred)
    inputs = inputs.clone()
    changes = torch.from_numpy(random.integers(*FIELDS_CHANGED, (len(inputs), 1), endpoint=True))
    if place := layout.names.get(FUNCTIONS):
        imports = inputs[:, place]
        adds = torch.from_numpy(random.random((len(inputs), 1)) < 0.5) & imports.any(1, keepdim=True)
        worst = (slopes[:, place] * (imports == 0)).topk(IMPORTS_ADDED, largest=False).indices
        value = NAME_BLOCKS[FUNCTIONS].value
        imports.scatter_(1, worst, torch.where(adds, value, imports.gather(1, worst)))
        changes = changes * ~adds

    blocks, slopes = (one.view(len(inputs), -1, BLOCK)[:, : len(layout.numbers)] for one in (inputs, slopes))
    lowest = functional.one_hot(slopes[..., :COARSE].argmin(2), BLOCK)
    lowest += functional.one_hot(COARSE + slopes[..., COARSE:].argmin(2), BLOCK)
    lowest = lowest * blocks.amax(2, keepdim=True)  # a missing value stays missing
    is_changed = ((lowest - blocks) * slopes).sum(2).argsort(1).argsort(1) < changes
    blocks[is_changed] = lowest[is_changed]
    return inputs
