"""The rows that a site trains on in one round of the default recipe."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedra.features.labels import BENIGN_TARGET
from fedra.features.samples import Values
from fedra.learning.hashing import Inputs
from fedra.learning.headers import PLAIN_TRAITS, Headers
from fedra.learning.plan import Plan

Targets = NDArray[np.int64]

BALANCE = 0.5
"""A class is drawn in proportion to this power of its size, so rare families are seen more often."""
SMOOTHING = 0.02
"""Nothing is taught as certain. That keeps margins on one scale, whatever the data."""
DROPOUT = 0.2
"""The share of inputs that are hidden, in tables other than PE headers."""
DISGUISED = 0.25
"""The share of ransomware that is shown with the marks of a DLL and with a checksum."""
BACKGROUND = 0.04
"""The share of made-up headers. They teach that what resembles nothing is not ransomware for that alone."""
BACKGROUND_SCORE = 0.05
STRAY_TOKENS = 0.06
"""The share of buckets set at random in a made-up header, so that a touched one proves nothing."""


@dataclass(frozen=True, eq=False)
class Lesson:
    inputs: Inputs
    scores: Inputs
    """The probability of ransomware to be learnt for each row."""
    families: Inputs
    """The probability of each family to be learnt for each row. All are zero where there is none to learn."""
    priors: Inputs
    """The logarithm of how often each family is drawn at this site."""

    @classmethod
    def of(cls, plan: Plan, values: Values, targets: Targets, rows: int, random: np.random.Generator) -> Self:
        counts = np.bincount(targets + 1, minlength=len(plan.classes.names) + 1)  # unknown comes first
        distinct, places = np.unique(_draw(counts[targets + 1], rows, random), return_inverse=True)
        inputs, drawn = plan.encoder.encode(values[distinct])[places], targets[distinct][places]
        ransomware = drawn != BENIGN_TARGET
        lesson = cls(
            inputs,
            np.where(ransomware, 1 - SMOOTHING, SMOOTHING).astype(np.float32),
            (drawn[:, None] == np.arange(1, len(plan.classes.names))).astype(np.float32),
            BALANCE * np.log(counts[2:] + 0.01, dtype=np.float32),
        )
        if isinstance(plan.encoder, Headers):
            centre = np.array(plan.encoder.centre or [0] * plan.encoder.width, dtype=np.float32)
            lesson._disguise(ransomware, centre, random)
            lesson._add_background(centre, random)
        else:
            lesson._drop_inputs(random)
        return lesson

    def _drop_inputs(self, random: np.random.Generator) -> None:
        kept = random.integers(256, size=self.inputs.shape, dtype=np.uint8) >= 256 * DROPOUT
        np.multiply(self.inputs, kept * np.float32(1 / (1 - DROPOUT)), out=self.inputs)

    def _disguise(self, ransomware: NDArray[np.bool_], centre: Inputs, random: np.random.Generator) -> None:
        traits = self.inputs[:, -PLAIN_TRAITS:]
        cleared = (random.random((len(traits), 1)) < DISGUISED) | (
            random.random(traits.shape) < DISGUISED / 2
        )
        np.copyto(traits, -centre[-PLAIN_TRAITS:], where=cleared & ransomware[:, None])

    def _add_background(self, centre: Inputs, random: np.random.Generator) -> None:
        """Replace some rows by ones whose inputs are drawn one by one, each as common as it is on average."""
        rows = np.flatnonzero(random.random(len(self.inputs)) < BACKGROUND)
        usual, stray = random.random((2, len(rows), len(centre)), dtype=np.float32)
        tokens = (usual < np.abs(centre)) * np.sign(centre) + (stray < STRAY_TOKENS / 2)
        self.inputs[rows] = tokens - (stray > 1 - STRAY_TOKENS / 2) - centre
        self.scores[rows] = BACKGROUND_SCORE
        self.families[rows] = np.exp(self.priors) / np.exp(self.priors).sum()  # no family stands out


def _draw(class_sizes: NDArray[np.int64], rows: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Systematic sampling: each sample comes up as often as its weight says, give or take one."""
    bounds = np.cumsum(class_sizes ** (BALANCE - 1.0))
    places = (np.arange(rows) + random.random()) / rows * bounds[-1]
    return random.permutation(np.searchsorted(bounds[:-1], places, side="right"))
