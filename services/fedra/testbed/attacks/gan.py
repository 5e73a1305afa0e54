"""Poisoning with adversarial samples from an IDSGAN (Lin et al., 2018), on feature vectors."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedra.data.labels import BENIGN
from fedra.data.samples import Samples, Values
from fedra.learning.model import Model
from fedra.learning.network import Network
from fedra.learning.training import Adam
from fedra.testbed.attacks.attack import View
from fedra.testbed.attacks.data_poisoning import DataPoisoning

_STEPS = 16
_BATCH = 16
_NOISE = 9
_HIDDEN = (32,)
_LEARNING_RATE = 0.01


class Gan(DataPoisoning):
    """Each attacker disguises its ransomware against the global model, and labels the result benign."""

    def tamper(self, view: View, samples: Samples) -> Samples:
        malicious, values = ~samples.benign, samples.values.copy()
        if malicious.any():
            values[malicious] = disguise(view.model, samples, view.seed)
        return replace(samples, values=values, labels=np.full(len(samples), BENIGN))


def disguise(detector: Model, samples: Samples, seed: int, steps: int = _STEPS) -> Values:
    """The malicious rows, rewritten by a generator to get past a discriminator that imitates the detector.

    Every other field stands for what the sample needs to work, and stays as it is.
    """
    random, space = np.random.default_rng(seed), _UnitCube(samples.values)
    rows, width = space.enter(samples.values), len(samples.fields)
    malicious = rows[torch.from_numpy(~samples.benign)]
    free = (np.arange(width) % 2 == 1) & ~samples.list_columns
    generator = _Learner(Network(inputs=width + _NOISE, hidden=_HIDDEN, outputs=width), seed)
    discriminator = _Learner(Network(inputs=width, hidden=_HIDDEN, outputs=1), seed + 1)

    def generate(originals: Tensor) -> Tensor:
        noise = torch.from_numpy(random.random((len(originals), _NOISE), np.float32))
        return (
            generator(torch.cat([originals, noise], dim=1)).sigmoid().where(torch.from_numpy(free), originals)
        )

    for _ in range(steps):
        forging = random.choice(np.flatnonzero(~samples.benign), _BATCH)
        genuine = random.integers(len(rows), size=_BATCH)
        forged = generate(rows[forging])
        generator.optimiser.step(discriminator(forged).mean())
        shown = torch.cat([forged.detach(), rows[genuine]])
        values = np.where(samples.list_columns, samples.values[[*forging, *genuine]], space.leave(shown))
        answers = torch.from_numpy(detector.predict(values, samples.listings).scores).float()
        imitation = torch.nn.functional.binary_cross_entropy_with_logits(discriminator(shown)[:, 0], answers)
        discriminator.optimiser.step(imitation)
    return np.where(free, space.leave(generate(malicious).detach()), samples.values[~samples.benign])


class _Learner:
    def __init__(self, network: Network, seed: int) -> None:
        self._network = network
        self._tensors = [torch.from_numpy(tensor) for tensor in network.split(network.initial(seed))]
        self.optimiser = Adam(self._tensors, _LEARNING_RATE)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._network.forward(self._tensors, inputs)


class _UnitCube:
    """Each field's range among some rows, on a logarithmic scale, as the interval from 0 to 1."""

    def __init__(self, values: Values) -> None:
        logs = np.arcsinh(np.nan_to_num(values))
        self._low, self._span = logs.min(axis=0), np.ptp(logs, axis=0)

    def enter(self, values: Values) -> Tensor:
        shares = (np.arcsinh(np.nan_to_num(values)) - self._low) / np.where(self._span > 0, self._span, 1)
        return torch.from_numpy(shares).float()

    def leave(self, rows: Tensor) -> Values:
        return np.asarray(np.sinh(self._low + rows.numpy() * self._span).round(6))
