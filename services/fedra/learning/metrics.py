"""A model's quality on labelled samples."""

import numpy as np

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
from fedra.learning.model import Model


def headline(model: Model, samples: Samples) -> dict[str, float]:
    """Accuracy, macro F1, RDR and BDR. A rate with no samples behind it is left out."""
    truth, said = samples.labels, model.predict(samples.select(model.plan.fields).values).labels
    right, clean = truth == said, truth == BENIGN
    f1 = [2 * right[truth == c].sum() / ((truth == c).sum() + (said == c).sum()) for c in np.unique(truth)]
    figures = {
        "accuracy": right,
        "macro_f1": np.array(f1),
        "rdr": said[~clean] != BENIGN,
        "bdr": right[clean],
    }
    return {name: float(values.mean()) for name, values in figures.items() if len(values)}
