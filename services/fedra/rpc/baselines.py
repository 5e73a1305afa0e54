"""Delivering a run's clean baseline: from the defense service to the aggregator, and from there to sites."""

import hashlib
from typing import Protocol

from fedra.errors import DataError
from fedra.learning import baseline
from fedra.learning.plan import Plan


class BaselineSource(Protocol):
    """A client of a service that has the baseline."""

    def fetch_baseline(self, digest: str, max_bytes: int) -> bytes: ...


def obtain_baseline(plan: Plan, source: BaselineSource) -> None:
    """Make the plan's baseline known to this process. Other content is refused before it is parsed."""
    if plan.baseline is None or baseline.known(plan.baseline):
        return
    content = source.fetch_baseline(plan.baseline, baseline.MAX_BYTES)
    if hashlib.sha256(content).hexdigest() != plan.baseline:
        raise DataError(f"the baseline that was sent is not {plan.baseline[:12]}, which the run's plan names")
    baseline.parse(content)
