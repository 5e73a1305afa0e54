"""Which fields a verdict rests on."""

import numpy as np

from fedra.features.samples import Values
from fedra.learning.model import Model
from fedra.scanning.verdicts import Influence

_FIELDS_NAMED = 5


def explain(model: Model, row: Values, flagged: bool) -> tuple[Influence, ...]:
    """Withhold each field in turn, and name those without which the score moves most against the verdict."""
    variants = np.tile(row, (len(row) + 1, 1))
    np.fill_diagonal(variants, np.nan)  # the last variant stays whole
    margins = model.predict(variants).margins
    weights = margins[-1] - margins[:-1]
    support = np.where(np.isfinite(row), weights if flagged else -weights, 0)
    return tuple(
        Influence(model.plan.fields[column], _plain(row[column].item()), round(weights[column].item(), 4))
        for column in np.argsort(-support, kind="stable")[:_FIELDS_NAMED]
        if support[column] > 0
    )


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value
