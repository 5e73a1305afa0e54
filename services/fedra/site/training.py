"""Whether a site will do what a task asks."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from google.protobuf.json_format import MessageToDict

from fedra.data.labels import BENIGN, UNKNOWN
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import DataError, FedraError, LimitError, ModelError, UnavailableError
from fedra.learning.local import Assignment, Contribution, LocalData, Worker
from fedra.learning.model import Model
from fedra.learning.network import weights_limit
from fedra.learning.plan import Plan, parse_plan
from fedra.rpc.blobs import Blob, Reader, stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.rpc.messages import report_message
from fedra.site.releases import ReleaseInstaller
from fedra.site.settings import SiteSettings, TrainingLimits
from fedra.site.store.encrypted import record_egress
from fedra.site.store.samples import SampleStore, split_in_place
from fedra.v1 import federation_pb2 as pb
from fedra.v1.federation_pb2_grpc import FederationServiceStub

_DAY_SECONDS = 86_400


class TaskLimits:
    """Its refusals go to the aggregator, so they name limits and never samples."""

    def __init__(self, limits: TrainingLimits) -> None:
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


log = logging.getLogger(__name__)

_RECONSIDER_SECONDS = 600
_RETRY_RELEASE_SECONDS = 30


@dataclass(frozen=True)
class _Refusal:
    """It lapses when the samples change, and after a while."""

    message: pb.Refusal
    revision: bytes | None
    until: float


class Participant:
    def __init__(
        self,
        settings: SiteSettings,
        store: SampleStore,
        shelf: ReleaseInstaller,
        link: Channel,
        worker: Worker,
    ) -> None:
        self._settings, self._store, self._shelf, self._link, self._worker = (
            settings,
            store,
            shelf,
            link,
            worker,
        )
        self._consent = TaskLimits(settings.limits)
        self._refusal: _Refusal | None = None
        self._put_off = 0, 0.0
        self._last_pull: pb.PullTaskRequest | None = None
        self._prepared: tuple[Plan, bytes | None, LocalData] | None = None
        self._unsent: Callable[[], None] | None = None

    def step(self) -> None:
        """One exchange with the aggregator. If it fails, the next step goes on without training again."""
        if not self._unsent:
            self._pull()
        if self._unsent:
            try:
                self._unsent()
            except FedraError as error:
                self._unsent = self._unsent if isinstance(error, UnavailableError) else None
                raise
            self._unsent = None

    def _pull(self) -> None:
        request, assignment = self._request(), None
        with self._link.calling(FederationServiceStub) as aggregator:
            response = Reader(aggregator.PullTask(request, timeout=TRANSFER_SECONDS))
            task, revision = response.head.task, self._store.revision
            try:
                if response.head.HasField("task"):
                    assignment = self._assignment(task, response)
                response.finish()
            except (LimitError, ModelError) as error:
                self._refuse(task, error, revision)
        if response.head.HasField("notice"):
            self._follow(response.head.notice)
        if assignment:
            try:
                data = self._local_data(assignment.model.plan, revision)
                self._consent.check_work(assignment.model.plan, len(data.training))
            except (LimitError, DataError) as error:
                self._refuse(task, error, revision)
            else:
                self._unsent = self._sender(task, assignment.model.plan, self._worker(assignment, data))

    def _request(self) -> pb.PullTaskRequest:
        sequence, until = self._put_off
        request = pb.PullTaskRequest(
            notice_sequence=sequence if time.monotonic() < until else self._shelf.seen
        )
        refusal = self._refusal
        if self._settings.scan_only:
            request.refusal.reason = "the site only scans"
        elif refusal and refusal.revision == self._store.revision and time.monotonic() < refusal.until:
            request.refusal.CopyFrom(refusal.message)
        if request != self._last_pull:
            record_egress(
                self._store.vault, "PullTask", **MessageToDict(request, preserving_proto_field_name=True)
            )
            self._last_pull = request
        return request

    def _assignment(self, task: pb.Task, response: Reader[pb.PullTaskResponse]) -> Assignment:
        if self._settings.scan_only:
            raise LimitError("the site only scans")
        plan = parse_plan(task.plan_json)
        self._consent.check_plan(plan)
        weights = plan.network.load(response.buffer(weights_limit(plan.network)))
        return Assignment(Model(plan, weights), task.round, task.seed, task.trains)

    def _refuse(self, task: pb.Task, error: FedraError, revision: bytes | None) -> None:
        log.warning("sitting out run %d: %s", task.run, error)
        message = pb.Refusal(run=task.run, reason=str(error))
        self._refusal = _Refusal(message, revision, time.monotonic() + _RECONSIDER_SECONDS)

    def _follow(self, notice: pb.ReleaseNotice) -> None:
        """A release that cannot be installed is put off, and does not hold up training."""
        try:
            self._shelf.follow(notice, self._link)
        except UnavailableError:
            raise
        except (FedraError, OSError) as error:
            log.error("did not install a release: %s", error)
            self._put_off = notice.sequence, time.monotonic() + _RETRY_RELEASE_SECONDS

    def _local_data(self, plan: Plan, revision: bytes | None) -> LocalData:
        if self._prepared is None or self._prepared[:2] != (plan, revision):
            self._prepared = None  # frees the old rows before the new ones are read
            samples = self._store.samples(plan.fields)
            if self._settings.withhold_families:
                # The plan's classes play no part: counts that follow them would tell the families.
                samples = replace(samples, labels=np.where(samples.labels == BENIGN, BENIGN, UNKNOWN))
            data = split_in_place(plan, samples)
            for label, count in data.unmapped.items():
                log.warning("held back %d samples: the run has no class %s", count, label)
            self._prepared = plan, revision, data
        return self._prepared[2]

    def _sender(self, task: pb.Task, plan: Plan, contribution: Contribution) -> Callable[[], None]:
        report, weights = report_message(contribution.report), contribution.weights
        blobs = [] if weights is None else [Blob(plan.network.dump(weights))]
        record_egress(
            self._store.vault, "PushUpdate", run=task.run, round=task.round, samples=contribution.samples,
            report=MessageToDict(report, preserving_proto_field_name=True),
            weights=[{"bytes": len(blob.content), "sha256": blob.sha256.hex()} for blob in blobs],
        )  # fmt: skip

        def send() -> None:
            request = stream(
                pb.PushUpdateRequest, blobs, task_id=task.id, samples=contribution.samples, report=report
            )
            with self._link.calling(FederationServiceStub) as aggregator:
                response = aggregator.PushUpdate(request, timeout=TRANSFER_SECONDS)
            if response.receipt == pb.RECEIPT_ADMITTED:
                log.debug("round %d: sent an update from %d samples", task.round, contribution.samples)
            else:
                log.warning("round %d: the update did not count: %s", task.round, response.reason)

        return send
