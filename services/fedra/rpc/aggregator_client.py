"""A site's client of the aggregator. All that leaves a site passes through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from fedra.rpc.blobs import Blob, Reader, stream
from fedra.rpc.channel import CALL_SECONDS, TRANSFER_SECONDS, Channel
from fedra.runtime.faults import fault_point
from fedra.trust.authority import due_for_renewal
from fedra.v1 import federation_pb2 as pb
from fedra.v1.federation_pb2_grpc import FederationServiceStub


class RecordEgress(Protocol):
    """Writes an entry into the site's log of what it has sent."""

    def __call__(self, call: str, **content: object) -> None: ...


class AggregatorClient:
    """Each call is recorded before it is made, so that nothing leaves unrecorded."""

    def __init__(self, channel: Channel, record: RecordEgress) -> None:
        self.channel = channel
        self._record = record
        self._last_recorded: dict[str, dict[str, Any]] = {}

    def close(self) -> None:
        self.channel.close()

    def enrol(self, signing_request: bytes) -> bytes:
        """The site's certificate chain. The channel must hold an invitation's credentials."""
        self._record("Enrol", signing_request=signing_request.decode())
        with self.channel.calling(FederationServiceStub) as aggregator:
            return aggregator.Enrol(
                pb.EnrolRequest(signing_request=signing_request), timeout=CALL_SECONDS
            ).chain

    def renew_if_due(self) -> None:
        if due_for_renewal(self.channel.credentials.pair().certificate):
            self._record("Renew", content="a signing request for a new key")
            self.channel.renew_if_due()

    @contextmanager
    def pull_task(self, request: pb.PullTaskRequest) -> Iterator[Reader[pb.PullTaskResponse]]:
        """The answer, still open: a site checks a task's plan before it receives the weights."""
        self._record_unless_repeated("PullTask", _plain(request))
        with self.channel.calling(FederationServiceStub) as aggregator:
            yield Reader(aggregator.PullTask(request, timeout=TRANSFER_SECONDS))

    def push_update(
        self, task: pb.Task, samples: int, report: pb.Report, weights: Blob | None
    ) -> pb.PushUpdateResponse:
        blobs = [weights] if weights else []
        digests = [{"bytes": len(blob.content), "sha256": blob.sha256.hex()} for blob in blobs]
        content = {"run": task.run, "round": task.round, "samples": samples, "report": _plain(report)}
        self._record_unless_repeated("PushUpdate", content | {"weights": digests})
        fault_point("update-recorded")
        request = stream(pb.PushUpdateRequest, blobs, task_id=task.id, samples=samples, report=report)
        with self.channel.calling(FederationServiceStub) as aggregator:
            return aggregator.PushUpdate(request, timeout=TRANSFER_SECONDS)

    def fetch_release(self, version: int, max_bytes: int) -> bytes:
        self._record("FetchRelease", version=version)
        request = pb.FetchReleaseRequest(version=version)
        with self.channel.calling(FederationServiceStub) as aggregator:
            return Reader(aggregator.FetchRelease(request, timeout=TRANSFER_SECONDS)).last_blob(max_bytes)

    def fetch_baseline(self, digest: str, max_bytes: int) -> bytes:
        self._record_unless_repeated("FetchBaseline", {"digest": digest})
        request = pb.FetchBaselineRequest(digest=digest)
        with self.channel.calling(FederationServiceStub) as aggregator:
            return Reader(aggregator.FetchBaseline(request, timeout=TRANSFER_SECONDS)).last_blob(max_bytes)

    def describe(self, seconds: float) -> pb.DescribeResponse:
        self._record("Describe")
        with self.channel.calling(FederationServiceStub) as aggregator:
            return aggregator.Describe(pb.DescribeRequest(), timeout=seconds)

    def _record_unless_repeated(self, call: str, content: dict[str, Any]) -> None:
        """Polls and retries say nothing new."""
        if self._last_recorded.get(call) != content:
            self._record(call, **content)
            self._last_recorded[call] = content


def _plain(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)
