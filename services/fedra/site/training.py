"""A site's side of a run: pull a task, check it against the site's limits, work on it, push the result."""

import logging
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from fedra.data.labels import BENIGN, UNKNOWN
from fedra.data.samples import describe_lack
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import DataError, FedraError, LimitError, ModelError, RefusedError, UnavailableError
from fedra.learning.local import Assignment, LocalData, Worker
from fedra.learning.model import Model
from fedra.learning.plan import Plan, parse_plan
from fedra.rpc.aggregator_client import AggregatorClient
from fedra.rpc.baselines import obtain_baseline
from fedra.rpc.blobs import Blob, Reader
from fedra.rpc.messages import report_message
from fedra.runtime.faults import fault_point
from fedra.site.releases import ReleaseInstaller
from fedra.site.settings import SiteSettings, TrainingLimits
from fedra.site.store.samples import SampleStore
from fedra.v1 import federation_pb2 as pb

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_RECONSIDER_SECONDS = 600
_RETRY_RELEASE_SECONDS = 30
_SCAN_ONLY = "the site only scans"


def local_data(settings: SiteSettings, store: SampleStore, plan: Plan) -> LocalData:
    """The site's samples as it trains on them under a plan."""
    stored = store.samples(plan.fields, plan.classes)
    samples = stored.samples
    if settings.withhold_families:
        # Unlisted families count too: sample counts that followed the plan's families would tell them.
        samples = replace(samples, labels=np.where(samples.benign, BENIGN, UNKNOWN))
    data = LocalData.of(plan, samples, stored.schemas, in_place=True)
    if data.incomplete and not len(data.training):
        raise DataError(describe_lack(plan.fields, np.asarray(stored.schemas.present.all(axis=0))))
    return replace(data, incomplete=data.incomplete + stored.unrelated)


def held_back(data: LocalData) -> list[str]:
    """Why some of the site's samples do not train."""
    reasons = [
        f"{count} samples: the run has no class {label}" for label, count in sorted(data.unmapped.items())
    ]
    if data.incomplete:
        reasons.append(f"{data.incomplete} samples: they lack fields of the run")
    return reasons


class TaskLimits:
    """Whether a site will do what a task asks. Refusals go to the aggregator, so they name no samples."""

    def __init__(self, limits: TrainingLimits) -> None:
        self._limits = limits
        self._task_times: deque[float] = deque(maxlen=limits.max_tasks_per_day)

    def check_plan(self, plan: Plan) -> None:
        if plan.schema_version != SCHEMA_VERSION:
            raise LimitError(f"the run has field schema {plan.schema_version} and the site {SCHEMA_VERSION}")
        network = plan.network
        self._check("max_model_mb", network.max_bytes / (1 << 20))
        self._check("max_layer_width", max(network.inputs, *network.hidden))
        self._check("max_epochs", plan.training.epochs)
        self._check("max_batch_size", plan.training.batch_size)

    def check_work(self, plan: Plan, samples: int) -> None:
        """Count a task that is about to be done, unless it is too much."""
        if samples < self._limits.min_samples:
            raise LimitError(f"the site has fewer than {self._limits.min_samples} samples to train on")
        steps, _ = plan.training.schedule(samples)
        self._check("max_steps", steps)
        times = self._task_times
        if len(times) == times.maxlen and time.monotonic() - times[0] < _DAY_SECONDS:
            raise LimitError("the run asks for more than the site's limits.max_tasks_per_day")
        times.append(time.monotonic())

    def _check(self, setting: str, asked: float) -> None:
        limit = getattr(self._limits, setting)
        if asked > limit:
            raise LimitError(f"the run asks for more than the site's limits.{setting}, {limit}")


@dataclass(frozen=True)
class _Refusal:
    """Why the site sits out a run. It lapses when the samples change, and after a while."""

    message: pb.Refusal
    revision: bytes | None
    until: float


@dataclass(frozen=True)
class _FinishedTask:
    """Work that has yet to reach the aggregator."""

    task: pb.Task
    samples: int
    report: pb.Report
    weights: Blob | None


class Participant:
    """Takes the site's tasks and release notices from the aggregator, one exchange at a time."""

    def __init__(
        self,
        settings: SiteSettings,
        store: SampleStore,
        installer: ReleaseInstaller,
        aggregator: AggregatorClient,
        worker: Worker,
    ) -> None:
        self._settings = settings
        self._store = store
        self._installer = installer
        self._aggregator = aggregator
        self._worker = worker
        self._limits = TaskLimits(settings.limits)
        self._refusal: _Refusal | None = None
        self._failed_notice = 0
        self._retry_after = 0.0
        self._prepared: tuple[Plan, bytes | None, LocalData] | None = None
        self._unsent: _FinishedTask | None = None

    def step(self) -> None:
        """One exchange. If the result cannot be delivered, the next step sends it without training again."""
        if self._unsent is None:
            self._unsent = self._pull_and_work()
        if self._unsent is None:
            return
        try:
            self._push(self._unsent)
        except FedraError as error:
            if not isinstance(error, UnavailableError):
                self._unsent = None
            raise
        self._unsent = None

    def _pull_and_work(self) -> _FinishedTask | None:
        assignment = None
        with self._aggregator.pull_task(self._request()) as response:
            head = response.head
            revision = self._store.revision
            try:
                if head.HasField("task"):
                    assignment = self._receive(head.task, response)
                response.finish()
            except (LimitError, ModelError) as error:
                self._refuse(head.task, error, revision)
        if head.HasField("notice"):
            self._follow(head.notice)
        return self._work(head.task, assignment, revision) if assignment else None

    def _request(self) -> pb.PullTaskRequest:
        is_put_off = time.monotonic() < self._retry_after
        request = pb.PullTaskRequest(
            notice_sequence=self._failed_notice if is_put_off else self._installer.seen,
            damaged_records=len(self._store.records.damaged()),
        )
        refusal = self._refusal
        if self._settings.scan_only:
            request.refusal.reason = _SCAN_ONLY
        elif refusal and refusal.revision == self._store.revision and time.monotonic() < refusal.until:
            request.refusal.CopyFrom(refusal.message)
        return request

    def _receive(self, task: pb.Task, response: Reader[pb.PullTaskResponse]) -> Assignment:
        if self._settings.scan_only:
            raise LimitError(_SCAN_ONLY)
        plan = parse_plan(task.plan_json)
        self._limits.check_plan(plan)
        weights = plan.network.load(response.buffer(plan.network.max_bytes))
        fault_point("task-received")
        return Assignment(Model(plan, weights), task.round, task.seed, task.trains)

    def _work(self, task: pb.Task, assignment: Assignment, revision: bytes | None) -> _FinishedTask | None:
        plan = assignment.model.plan
        try:
            obtain_baseline(plan, self._aggregator)
            data = self._local_data(plan, revision)
            self._limits.check_work(plan, len(data.training))
        except (LimitError, DataError, RefusedError) as error:
            self._refuse(task, error, revision)
            return None
        contribution = self._worker(assignment, data)
        fault_point("task-done")
        weights = None if contribution.weights is None else Blob(plan.network.dump(contribution.weights))
        return _FinishedTask(task, contribution.samples, report_message(contribution.report), weights)

    def _push(self, finished: _FinishedTask) -> None:
        task = finished.task
        response = self._aggregator.push_update(task, finished.samples, finished.report, finished.weights)
        fault_point("update-sent")
        if response.receipt == pb.RECEIPT_ADMITTED:
            log.debug("round %d: sent an update from %d samples", task.round, finished.samples)
        else:
            log.warning("round %d: the update did not count: %s", task.round, response.reason)

    def _refuse(self, task: pb.Task, error: FedraError, revision: bytes | None) -> None:
        log.warning("sitting out run %d: %s", task.run, error)
        message = pb.Refusal(run=task.run, reason=str(error))
        self._refusal = _Refusal(message, revision, time.monotonic() + _RECONSIDER_SECONDS)

    def _follow(self, notice: pb.ReleaseNotice) -> None:
        """A release that cannot be installed is put off, and does not hold up training."""
        try:
            self._installer.follow(notice, self._aggregator)
        except UnavailableError:
            raise
        except (FedraError, OSError) as error:
            log.error("did not install a release: %s", error)
            self._failed_notice = notice.sequence
            self._retry_after = time.monotonic() + _RETRY_RELEASE_SECONDS

    def _local_data(self, plan: Plan, revision: bytes | None) -> LocalData:
        if self._prepared is None or self._prepared[:2] != (plan, revision):
            self._prepared = None  # frees the old rows before the new ones are read
            data = local_data(self._settings, self._store, plan)
            for reason in held_back(data):
                log.warning("held back %s", reason)
            self._prepared = plan, revision, data
        return self._prepared[2]
