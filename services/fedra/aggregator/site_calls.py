"""The calls that sites make."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import grpc

from fedra.aggregator.exchange import Answer, OpenRound, RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.releases import Releases
from fedra.aggregator.runs import Runs
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import LimitError, ModelError
from fedra.learning.network import weights_limit
from fedra.learning.rounds import Update
from fedra.rpc.access import caller_of
from fedra.rpc.blobs import Reader, stream
from fedra.rpc.messages import report_from
from fedra.trust.authority import Authority, issued_at
from fedra.trust.identity import Role
from fedra.trust.keys import chain_pem, requested_key
from fedra.v1 import federation_pb2 as pb
from fedra.v1.federation_pb2_grpc import FederationServiceServicer

log = logging.getLogger(__name__)

POLL_SECONDS = 20
_MAX_MAGNITUDE = 1e30


class SiteCalls(FederationServiceServicer):
    def __init__(
        self,
        authority: Authority,
        members: Members,
        board: RoundExchange,
        releases: Releases,
        runs: Runs,
        valid_for: timedelta,
    ) -> None:
        self._authority, self._members, self._board, self._releases = authority, members, board, releases
        self._runs, self._valid_for = runs, valid_for

    def Enrol(self, request: pb.EnrolRequest, context: grpc.ServicerContext) -> pb.EnrolResponse:
        invitee, key = caller_of(context), requested_key(request.signing_request)
        self._members.enrol(invitee.identity, issued_at(invitee.certificate).timestamp(), key)
        site = replace(invitee.identity, role=Role.SITE)
        log.info("%s joined", site.name, extra={"site": site.name})
        return pb.EnrolResponse(chain=chain_pem(*self._authority.certify(site, key, self._valid_for)))

    def PullTask(
        self, request: pb.PullTaskRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.PullTaskResponse]:
        site = caller_of(context).identity.name
        seconds = min(POLL_SECONDS, context.time_remaining() / 2)
        current, notice = self._board.pull(site, request, seconds)
        if current is None:
            return stream(pb.PullTaskResponse, [], notice=notice)
        return stream(pb.PullTaskResponse, [current.weights], task=current.task_for(site), notice=notice)

    def PushUpdate(
        self, request_iterator: Iterator[pb.PushUpdateRequest], context: grpc.ServicerContext
    ) -> pb.PushUpdateResponse:
        site, request = caller_of(context).identity.name, Reader(request_iterator)
        if current := self._board.round_awaiting(site, request.head.task_id):
            answer = admit(site, current, request)
            if self._board.answer(site, current.id, answer):
                receipt = pb.RECEIPT_INVALID if answer.fault else pb.RECEIPT_ADMITTED
                return pb.PushUpdateResponse(receipt=receipt, reason=answer.fault or "")
        return pb.PushUpdateResponse(receipt=pb.RECEIPT_IGNORED, reason="no open round awaits this update")

    def FetchRelease(
        self, request: pb.FetchReleaseRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchReleaseResponse]:
        return stream(pb.FetchReleaseResponse, [self._releases.released_file(request.version)])

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.DescribeResponse:
        latest = self._runs.get()
        return pb.DescribeResponse(
            unix_time=time.time(),
            schema_version=SCHEMA_VERSION,
            suspended=not self._members.is_active(caller_of(context).identity.name),
            plan_json=latest.plan_json if latest else "",
        )


def admit(site: str, current: OpenRound, request: Reader[pb.PushUpdateRequest]) -> Answer:
    """Check one answer on its own: its report, its count, and its weights' size, shapes and values."""
    network = current.run.plan.network
    try:
        report = report_from(request.head.report)
        if not current.trains:
            return Answer(report)
        if not request.head.samples:
            raise ModelError("it claims to have trained on no samples")
        weights = network.load(request.buffer(weights_limit(network)))
        if max(weights.max(), -weights.min()) > _MAX_MAGNITUDE:
            raise ModelError("its weights are so large that an average could overflow")
    except (ModelError, LimitError) as error:
        return Answer(fault=f"malformed update: {error}")
    return Answer(report, Update(site, weights, request.head.samples))
