"""What an author who has the model can do to ransomware's margins. Each search is greedy, file by file."""

from dataclasses import replace

import numpy as np

from fedra.data.schema import DOS_HEADER, FUNCTIONS
from fedra.learning.record_encoder import NAME_BLOCKS

COSMETIC = (
    *DOS_HEADER, "MajorLinkerVersion", "MinorLinkerVersion", "MajorOperatingSystemVersion",
    "MinorOperatingSystemVersion", "MajorImageVersion", "MinorImageVersion", "MajorSubsystemVersion",
    "MinorSubsystemVersion", "SizeOfStackReserve", "SizeOfStackCommit", "SizeOfHeapReserve", "CheckSum",
)  # fmt: skip
"""The header table has 20 of these."""
DONORS = 50
VALUES_TRIED = 25


def with_cosmetic_fields(model, ransomware, clean):
    """The margins with the cosmetic fields of the one clean program that lowers them most."""
    columns = [column for column, name in enumerate(model.plan.fields) if name in COSMETIC]
    tried = []
    for donor in np.random.default_rng(0).choice(clean.values, DONORS):
        values = ransomware.values.copy()
        values[:, columns] = donor[columns]
        tried.append(model.predict_samples(replace(ransomware, values=values)).margins)
    return np.min(tried, axis=0)


def with_changed_fields(model, ransomware, clean, changes=4):
    """Any number may take any of 25 quantiles of its values in clean programs."""
    quantiles = np.nanquantile(clean.values, np.linspace(0, 1, VALUES_TRIED), axis=0, method="lower")
    moves = [
        (column, value)
        for column in model.plan.encoder.layout.columns
        for value in np.unique(quantiles[:, column])
    ]
    columns, values = np.array(moves).T
    margins = []
    for row in ransomware.values:
        for _ in range(changes):
            tried = np.tile(row, (len(moves), 1))
            tried[np.arange(len(moves)), columns.astype(int)] = values
            found = model.predict(tried, ransomware.listings).margins
            row = tried[found.argmin()]
        margins.append(found.min())
    return np.array(margins)


def with_added_imports(model, ransomware, additions=20):
    """Any bucket may be set, as if a function with the right hash could always be found."""
    plan = model.plan
    place = plan.encoder.layout.names[FUNCTIONS]
    matrix, bias, *later = plan.network.split(model.weights)
    effects = NAME_BLOCKS[FUNCTIONS].value * matrix[:, place].T
    margins = []
    for inputs in plan.encoder.uncentred(ransomware.values, ransomware.listings):
        hidden, free = matrix @ (inputs - plan.encoder.offset) + bias, inputs[place] == 0
        for _ in range(additions):
            tried = hidden + effects * free[:, None]
            found = plan.network.forward(later, tried.clip(min=0))[:, 0]
            hidden, free[found.argmin()] = tried[found.argmin()], False
        margins.append(found.min())
    return np.array(margins)
