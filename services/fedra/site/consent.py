"""Whether a site will do what a task asks."""

import time
from collections import deque

from fedra.errors import LimitError
from fedra.features.fields import SCHEMA_VERSION
from fedra.learning.plan import Plan
from fedra.rpc.messages import weights_limit
from fedra.site.settings import Limits

_DAY_SECONDS = 86_400


class Consent:
    """Its refusals go to the aggregator, so they name limits and never samples."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._task_times: deque[float] = deque(maxlen=limits.max_tasks_per_day)

    def check_plan(self, plan: Plan) -> None:
        if plan.schema_version != SCHEMA_VERSION:
            raise LimitError(f"the run has field schema {plan.schema_version} and the site {SCHEMA_VERSION}")
        network = plan.network
        self._check("max_model_mb", weights_limit(network) / (1 << 20))
        self._check("max_layer_width", max(network.inputs, *network.hidden))
        self._check("max_epochs", plan.training.epochs)
        self._check("max_batch_size", plan.training.batch_size)

    def check_work(self, plan: Plan, samples: int) -> None:
        """Count a task that is about to be done, unless it is too much."""
        if samples < self._limits.min_samples:
            raise LimitError(f"the site has fewer than {self._limits.min_samples} samples to train on")
        self._check("max_steps", plan.training.schedule(samples)[0])
        times = self._task_times
        if len(times) == times.maxlen and time.monotonic() - times[0] < _DAY_SECONDS:
            raise LimitError("the run asks for more than the site's limits.max_tasks_per_day")
        times.append(time.monotonic())

    def _check(self, setting: str, asked: float) -> None:
        if asked > (limit := getattr(self._limits, setting)):
            raise LimitError(f"the run asks for more than the site's limits.{setting}, {limit}")
