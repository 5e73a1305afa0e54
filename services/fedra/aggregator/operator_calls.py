"""The calls that the operator's commands make."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta

import grpc

from fedra.aggregator import audit
from fedra.aggregator.backup import open_snapshot
from fedra.aggregator.coordinator import Coordinator, RunStatus
from fedra.aggregator.exchange import RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.releases import Releases
from fedra.aggregator.site_calls import POLL_SECONDS
from fedra.aggregator.telemetry import Telemetry
from fedra.errors import RefusedError, StoreError
from fedra.learning.recipes import RunSettings
from fedra.rpc.access import caller_of
from fedra.rpc.blobs import FileBlob, stream
from fedra.rpc.messages import RunState, verdict_message
from fedra.runtime.database import Database
from fedra.trust.invitation import Invitation
from fedra.v1 import operator_pb2 as pb
from fedra.v1.operator_pb2_grpc import OperatorServiceServicer

Context = grpc.ServicerContext

MAX_INVITATION_LIFE = timedelta(days=30)


class OperatorCalls(OperatorServiceServicer):
    """The aggregator as its operator sees it."""

    def __init__(
        self,
        database: Database,
        members: Members,
        exchange: RoundExchange,
        coordinator: Coordinator,
        releases: Releases,
        telemetry: Telemetry,
        invite: Callable[[str, timedelta], Invitation],
    ) -> None:
        self._database = database
        self._members = members
        self._exchange = exchange
        self._coordinator = coordinator
        self._releases = releases
        self._telemetry = telemetry
        self._invite = invite

    def InviteSite(self, request: pb.InviteSiteRequest, context: Context) -> pb.InviteSiteResponse:
        valid_for = timedelta(seconds=request.valid_seconds)
        if not timedelta() < valid_for <= MAX_INVITATION_LIFE:
            raise RefusedError(f"an invitation lasts from a second to {MAX_INVITATION_LIFE.days} days")
        self._members.wait_past_revocation(request.name)
        invitation = self._invite(request.name, valid_for)
        audit.record(self._database, "site-invited", site=request.name, by=_name(context))
        return pb.InviteSiteResponse(invitation=invitation.encode())

    def ListSites(self, request: pb.ListSitesRequest, context: Context) -> pb.ListSitesResponse:
        response = pb.ListSitesResponse()
        for member in self._members:
            state = self._exchange.state_of(member.name)
            response.sites.add(
                name=member.name,
                status=member.status,
                joined=member.joined,
                last_seen=state.last_seen,
                sitting_out=state.sitting_out,
                damaged_records=state.damaged_records,
            )
        return response

    def SetSiteStatus(self, request: pb.SetSiteStatusRequest, context: Context) -> pb.SetSiteStatusResponse:
        self._members.set_status(request.name, request.status, _name(context))
        self._telemetry.forget(request.name)
        self._exchange.wake()
        return pb.SetSiteStatusResponse()

    def StartRun(self, request: pb.StartRunRequest, context: Context) -> pb.StartRunResponse:
        run_id = self._coordinator.start(RunSettings.parse(request.settings_json), _name(context))
        return pb.StartRunResponse(run=self._describe(run_id))

    def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.StopRunResponse:
        return pb.StopRunResponse(run=self._describe(self._coordinator.stop(_name(context))))

    def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        seen = self._coordinator.changes
        if self._describe(request.id) == request.known:
            self._coordinator.await_change(seen, min(POLL_SECONDS, context.time_remaining() / 2))
        return pb.GetRunResponse(run=self._describe(request.id))

    def ListRounds(self, request: pb.ListRoundsRequest, context: Context) -> Iterator[pb.ListRoundsResponse]:
        if request.site and not any(member.name == request.site for member in self._members):
            raise RefusedError(f"there is no site {request.site}")
        for run, record in self._coordinator.runs.rounds(request.run, request.after_round, request.site):
            verdicts = map(verdict_message, record.verdicts)
            yield pb.ListRoundsResponse(
                run=run, round=record.round, figures=record.figures, verdicts=verdicts
            )

    def ListModels(self, request: pb.ListModelsRequest, context: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=self._releases.models())

    def ApproveModel(self, request: pb.ApproveModelRequest, context: Context) -> pb.ApproveModelResponse:
        self._releases.approve(request.version, _name(context))
        self._coordinator.announce()
        return pb.ApproveModelResponse()

    def RollBack(self, request: pb.RollBackRequest, context: Context) -> pb.RollBackResponse:
        self._releases.roll_back(request.version, _name(context))
        self._coordinator.announce()
        return pb.RollBackResponse()

    def ExportModel(
        self, request: pb.ExportModelRequest, context: Context
    ) -> Iterator[pb.ExportModelResponse]:
        notice = self._releases.notice()
        version = request.version or (notice and notice.version)
        if not version:
            raise RefusedError("no model is released yet: name a version")
        return stream(pb.ExportModelResponse, [self._releases.file(version)])

    def ReadAudit(self, request: pb.ReadAuditRequest, context: Context) -> Iterator[pb.ReadAuditResponse]:
        for entry, digest in audit.entries(self._database):
            yield pb.ReadAuditResponse(entry_json=entry, hash=digest)

    def BackUp(self, request: pb.BackUpRequest, context: Context) -> Iterator[pb.BackUpResponse]:
        with suppress(StoreError):  # a full disk is just when a backup is wanted
            audit.record(self._database, "backed-up", by=_name(context))
        with open_snapshot(self._database) as snapshot:
            yield from stream(pb.BackUpResponse, [FileBlob(snapshot)])

    def _describe(self, run_id: int) -> pb.Run:
        run = self._coordinator.runs.get(run_id or None)
        if run is None:
            raise RefusedError(f"there is no run {run_id}" if run_id else "there has been no run yet")
        is_running = run.state == RunState.RUNNING
        status = self._coordinator.status if is_running else RunStatus(run.remark)
        return pb.Run(
            id=run.id,
            state=run.state,
            rounds=run.settings.rounds,
            committed_rounds=run.committed,
            quorum=run.settings.quorum_among(len(self._exchange.available(run.id).eligible)),
            awaited=self._exchange.awaited() if is_running else (),
            defense=run.defense,
            remark=status.message,
            stuck=status.stuck,
            model_version=self._releases.version_of(run.id),
        )


def _name(context: Context) -> str:
    return caller_of(context).identity.name
