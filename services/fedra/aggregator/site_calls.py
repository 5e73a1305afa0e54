"""The calls that sites make."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import grpc

from fedra.aggregator.exchange import OpenRound, RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.releases import Releases
from fedra.aggregator.runs import Runs
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import LimitError, ModelError, RefusedError, UnavailableError
from fedra.learning import baseline
from fedra.learning.local import Contribution
from fedra.learning.rounds import Answer, admit, malformed
from fedra.rpc.access import caller_of
from fedra.rpc.blobs import Reader, stream
from fedra.rpc.messages import report_from
from fedra.runtime.faults import fault_point
from fedra.trust.authority import Authority, issued_at
from fedra.trust.identity import Role
from fedra.trust.keys import chain_pem, requested_key
from fedra.v1 import federation_pb2 as pb
from fedra.v1.federation_pb2_grpc import FederationServiceServicer

log = logging.getLogger(__name__)

POLL_SECONDS = 20


class SiteCalls(FederationServiceServicer):
    """The aggregator as sites see it."""

    def __init__(
        self,
        authority: Authority,
        members: Members,
        exchange: RoundExchange,
        releases: Releases,
        runs: Runs,
        valid_for: timedelta,
    ) -> None:
        self._authority = authority
        self._members = members
        self._exchange = exchange
        self._releases = releases
        self._runs = runs
        self._valid_for = valid_for

    def Enrol(self, request: pb.EnrolRequest, context: grpc.ServicerContext) -> pb.EnrolResponse:
        invitee = caller_of(context)
        key = requested_key(request.signing_request)
        self._members.enrol(invitee.identity, issued_at(invitee.certificate).timestamp(), key)
        fault_point("site-enrolled")
        site = replace(invitee.identity, role=Role.SITE)
        log.info("%s joined", site.name, extra={"site": site.name})
        return pb.EnrolResponse(chain=chain_pem(*self._authority.certify(site, key, self._valid_for)))

    def PullTask(
        self, request: pb.PullTaskRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.PullTaskResponse]:
        site = caller_of(context).identity.name
        seconds = min(POLL_SECONDS, context.time_remaining() / 2)
        current, notice = self._exchange.pull(site, request, seconds)
        if current is None:
            return stream(pb.PullTaskResponse, [], notice=notice)
        fault_point("task-assigned")
        return stream(pb.PullTaskResponse, [current.weights], task=current.task_for(site), notice=notice)

    def PushUpdate(
        self, request_iterator: Iterator[pb.PushUpdateRequest], context: grpc.ServicerContext
    ) -> pb.PushUpdateResponse:
        site = caller_of(context).identity.name
        request = Reader(request_iterator)
        ignored = pb.PushUpdateResponse(receipt=pb.RECEIPT_IGNORED, reason="no open round awaits this update")
        current = self._exchange.round_awaiting(site, request.head.task_id)
        if current is None:
            return ignored
        answer = receive_answer(site, current, request)
        fault_point("update-admitted")
        if not self._exchange.answer(site, current.id, answer):
            return ignored
        fault_point("update-taken")
        receipt = pb.RECEIPT_INVALID if answer.fault else pb.RECEIPT_ADMITTED
        return pb.PushUpdateResponse(receipt=receipt, reason=answer.fault or "")

    def FetchRelease(
        self, request: pb.FetchReleaseRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchReleaseResponse]:
        fault_point("release-requested")
        return stream(pb.FetchReleaseResponse, [self._releases.released_file(request.version)])

    def FetchBaseline(
        self, request: pb.FetchBaselineRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchBaselineResponse]:
        run = self._runs.running()
        if run is None or run.plan.baseline != request.digest:
            raise RefusedError("no running run trains against that baseline")
        found = baseline.known(request.digest)
        if found is None:
            raise UnavailableError("the aggregator has yet to get the baseline from the defense service")
        return stream(pb.FetchBaselineResponse, [found.content])

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.DescribeResponse:
        latest = self._runs.get()
        return pb.DescribeResponse(
            unix_time=time.time(),
            schema_version=SCHEMA_VERSION,
            suspended=not self._members.is_active(caller_of(context).identity.name),
            plan_json=latest.plan_json if latest else "",
        )


def receive_answer(site: str, current: OpenRound, request: Reader[pb.PushUpdateRequest]) -> Answer:
    """Decode a site's contribution, and put it to admission."""
    network = current.run.plan.network
    try:
        report = report_from(request.head.report)
        weights = network.load(request.buffer(network.max_bytes)) if current.trains else None
    except (ModelError, LimitError) as error:
        return malformed(error)
    return admit(site, Contribution(report, request.head.samples, weights), network, current.trains)
