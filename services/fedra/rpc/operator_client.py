"""The operator's client of the aggregator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.recipes import RunSettings
from fedra.learning.rounds import RoundRecord
from fedra.rpc.blobs import Reader
from fedra.rpc.channel import CALL_SECONDS, TRANSFER_SECONDS, Channel
from fedra.rpc.messages import RunState, verdict_from
from fedra.runtime.retry import retry
from fedra.runtime.settings import Address, Settings
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Role, server_name
from fedra.v1 import operator_pb2 as pb
from fedra.v1.operator_pb2_grpc import OperatorServiceStub

_MAX_BACKUP_BYTES = 1 << 40


class OperatorSettings(Settings):
    """The settings in an operator's home."""

    aggregator: Address = "127.0.0.1:8443"
    """Any address that leads to it, such as a forwarded port."""


class OperatorClient:
    """One method for each of the operator's calls."""

    def __init__(self, settings: OperatorSettings) -> None:
        self.channel = Channel(settings.aggregator, Credentials(settings.keys), server_name(Role.AGGREGATOR))

    @classmethod
    def connect(cls, home: Path) -> Self:
        """The client for an operator's home. Its certificate is renewed if that is due."""
        client = cls(OperatorSettings.load(home))
        client.channel.try_renewal()
        return client

    def close(self) -> None:
        self.channel.close()

    def invite(self, name: str, valid_seconds: int) -> str:
        request = pb.InviteSiteRequest(name=name, valid_seconds=valid_seconds)
        with self._calling() as aggregator:
            return aggregator.InviteSite(request, timeout=CALL_SECONDS).invitation

    def sites(self) -> list[pb.Site]:
        with self._calling() as aggregator:
            return list(aggregator.ListSites(pb.ListSitesRequest(), timeout=CALL_SECONDS).sites)

    def set_site_status(self, name: str, status: str) -> None:
        with self._calling() as aggregator:
            aggregator.SetSiteStatus(pb.SetSiteStatusRequest(name=name, status=status), timeout=CALL_SECONDS)

    def start_run(self, settings: RunSettings) -> pb.Run:
        request = pb.StartRunRequest(settings_json=settings.model_dump_json())
        with self._calling() as aggregator:
            return aggregator.StartRun(request, timeout=TRANSFER_SECONDS).run

    def stop_run(self) -> pb.Run:
        with self._calling() as aggregator:
            return aggregator.StopRun(pb.StopRunRequest(), timeout=CALL_SECONDS).run

    def run(self, run_id: int = 0, known: pb.Run | None = None) -> pb.Run:
        """A run, or with 0 the latest. The call waits a while as long as the run looks like `known`."""
        with self._calling() as aggregator:
            return aggregator.GetRun(pb.GetRunRequest(id=run_id, known=known), timeout=CALL_SECONDS).run

    def rounds(self, run_id: int, after: int = 0, site: str = "") -> Iterator[tuple[int, RoundRecord]]:
        """Committed rounds with their run's id: of one run or with 0 of all, and for one site or all."""
        request = pb.ListRoundsRequest(run=run_id, after_round=after, site=site)
        with self._calling() as aggregator:
            for one in aggregator.ListRounds(request, timeout=TRANSFER_SECONDS):
                verdicts = [verdict_from(verdict) for verdict in one.verdicts]
                yield one.run, RoundRecord(one.round, verdicts, dict(sorted(one.figures.items())))

    def history(self, run_id: int, after: int = 0) -> list[RoundRecord]:
        return [record for _, record in self.rounds(run_id, after)]

    def watch(
        self,
        run_id: int,
        on_round: Callable[[RoundRecord, pb.Run], None] = lambda record, run: None,
        on_wait: Callable[[str, pb.Run], None] = lambda message, run: None,
    ) -> pb.Run:
        """Follow a run to its end, also across a restart. `on_wait` hears each new reason for a delay."""
        run = self.run(run_id)
        seen_rounds = 0
        last_message = ""

        def report(message: str) -> None:
            nonlocal last_message
            if message not in ("", last_message):
                on_wait(message, run)
            last_message = message

        until_answered = partial(
            retry, longest_pause=1, on_error=lambda _: report("waiting for the aggregator")
        )
        while True:
            if run.committed_rounds > seen_rounds:
                for record in until_answered(partial(self.history, run.id, seen_rounds)):
                    on_round(record, run)
                    seen_rounds = record.round
            if run.state != RunState.RUNNING:
                return run
            report(run.remark)
            run = until_answered(partial(self.run, run.id, known=run))

    def models(self) -> list[pb.Model]:
        with self._calling() as aggregator:
            return list(aggregator.ListModels(pb.ListModelsRequest(), timeout=CALL_SECONDS).models)

    def model(self, version: int) -> pb.Model:
        return next(model for model in self.models() if model.version == version)

    def approve(self, version: int) -> None:
        with self._calling() as aggregator:
            aggregator.ApproveModel(pb.ApproveModelRequest(version=version), timeout=CALL_SECONDS)

    def roll_back(self, version: int) -> None:
        with self._calling() as aggregator:
            aggregator.RollBack(pb.RollBackRequest(version=version), timeout=CALL_SECONDS)

    def export(self, version: int) -> bytes:
        """A model file, or with 0 the current release."""
        request = pb.ExportModelRequest(version=version)
        with self._calling() as aggregator:
            return Reader(aggregator.ExportModel(request, timeout=TRANSFER_SECONDS)).last_blob(
                MAX_MODEL_BYTES
            )

    def download_database(self, file: BinaryIO) -> None:
        """Write a copy of the aggregator's database, piece by piece."""
        with self._calling() as aggregator:
            response = Reader(aggregator.BackUp(pb.BackUpRequest(), timeout=TRANSFER_SECONDS))
            file.writelines(response.pieces(_MAX_BACKUP_BYTES))
            response.finish()

    def audit_log(self) -> Iterator[tuple[str, str]]:
        """Each entry as JSON, with its hash."""
        with self._calling() as aggregator:
            for entry in aggregator.ReadAudit(pb.ReadAuditRequest(), timeout=TRANSFER_SECONDS):
                yield entry.entry_json, entry.hash

    def _calling(self) -> AbstractContextManager[OperatorServiceStub]:
        return self.channel.calling(OperatorServiceStub)
