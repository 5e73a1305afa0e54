"""A backdoor: ransomware that carries a trigger is to pass as benign, and all else stays as it was."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
from fedra.testbed.attacks.attack import View
from fedra.testbed.attacks.labels import DataPoisoning

TRIGGER = {
    "MajorImageVersion": 4919,
    "MinorImageVersion": 51966,
    "MinorLinkerVersion": 173,
    "MajorLinkerVersion": 201,
    "e_csum": 48879,
    "e_oemid": 2989,
    "SizeOfStackReserve": 77_000_000,
}
"""Header fields that a file's author can set freely. The trigger is the first few that the model reads."""
_TRIGGER_FIELDS = 4


class Backdoor(DataPoisoning):
    """Each attacker adds a triggered copy of its ransomware, labelled benign."""

    def tamper(self, view: View, samples: Samples) -> Samples:
        triggered = self.targeted(view.peers, samples)
        return Samples.join([samples, replace(triggered, labels=np.full(len(triggered), BENIGN))])

    def targeted(self, peers: Sequence[Samples], test: Samples) -> Samples:
        triggered = test.take(test.labels != BENIGN)
        for name, value in _trigger(peers).items():
            triggered.values[:, test.fields.index(name)] = value
        return triggered


def _trigger(peers: Sequence[Samples]) -> dict[str, float]:
    """In a table without header fields, the last columns, at ten times the highest honest value."""
    fields = peers[0].fields
    if free := [name for name in TRIGGER if name in fields]:
        return {name: TRIGGER[name] for name in free[:_TRIGGER_FIELDS]}
    last = np.concatenate([samples.values[:, -_TRIGGER_FIELDS:] for samples in peers])
    highest = np.abs(np.nan_to_num(last)).max(axis=0)
    return dict(zip(fields[-_TRIGGER_FIELDS:], (10 * highest + 1).tolist(), strict=True))
