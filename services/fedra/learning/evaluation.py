"""All that `fedra evaluate` finds, as plain values that are ready for JSON."""

from typing import Any

from fedra.features.labels import BENIGN
from fedra.features.samples import Samples
from fedra.learning.metrics import Confusion, Rate, detection_at
from fedra.learning.model import Model

FALSE_ALARM_RATES = (0.01, 0.001)
TOO_FEW = "too few samples"


def evaluate(model: Model, samples: Samples) -> dict[str, Any]:
    classes = model.plan.classes
    truth = classes.spell(samples.labels)
    found = model.predict(samples.select(model.plan.fields).values)
    matrix, clean = Confusion.of(truth, found.labels), truth == BENIGN
    return (
        dict.fromkeys(matrix.rates())
        | matrix.figures()
        | {
            "samples": len(samples),
            "threshold": model.threshold,
            "counts": {name: _plain(rate) for name, rate in matrix.rates().items()},
            "detection_at_false_alarms": {
                str(share): _plain(detection_at(share, found.margins[clean], found.margins[~clean]))
                for share in FALSE_ALARM_RATES
            },
            "classes": {
                label: {"in_model": label in classes.names} | {name: _plain(r) for name, r in rates.items()}
                for label, rates in matrix.by_class().items()
            },
            "confusion": {"labels": matrix.labels, "counts": matrix.counts.tolist()},
            "flags": {name: int(rows.sum()) for name, rows in found.flags.items()},
        }
    )


def _plain(rate: Rate) -> dict[str, Any]:
    if rate.value is None:
        return {"rate": None, "note": TOO_FEW}
    return {"rate": rate.value, "count": rate.count, "total": rate.total}
