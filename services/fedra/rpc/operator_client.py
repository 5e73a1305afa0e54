"""The operator's client of the aggregator."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from fedra.errors import UnavailableError
from fedra.learning.rounds import RoundRecord
from fedra.rpc.blobs import Reader
from fedra.rpc.channel import CALL_SECONDS, TRANSFER_SECONDS, Channel
from fedra.rpc.messages import verdict_from
from fedra.runtime.settings import Address, Settings
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Role, server_name
from fedra.v1 import operator_pb2 as pb
from fedra.v1.operator_pb2_grpc import OperatorServiceStub

_MAX_DOWNLOAD_BYTES = 16 << 30


class OperatorSettings(Settings):
    aggregator: Address = "127.0.0.1:8443"
    """Any address that leads to it, such as a forwarded port."""


class OperatorClient:
    def __init__(self, settings: OperatorSettings) -> None:
        self.link = Channel(settings.aggregator, Credentials(settings.keys), server_name(Role.AGGREGATOR))

    def calling(self) -> AbstractContextManager[OperatorServiceStub]:
        return self.link.calling(OperatorServiceStub)

    def run(self, run_id: int = 0, known: pb.Run | None = None) -> pb.Run:
        with self.calling() as aggregator:
            return aggregator.GetRun(pb.GetRunRequest(id=run_id, known=known), timeout=CALL_SECONDS).run

    def rounds(self, run_id: int, after: int = 0, site: str = "") -> Iterator[tuple[int, RoundRecord]]:
        request = pb.ListRoundsRequest(run=run_id, after_round=after, site=site)
        with self.calling() as aggregator:
            for one in aggregator.ListRounds(request, timeout=TRANSFER_SECONDS):
                verdicts = [verdict_from(verdict) for verdict in one.verdicts]
                yield one.run, RoundRecord(one.round, verdicts, dict(sorted(one.figures.items())))

    def watch(
        self, run_id: int, on_round: Callable[[RoundRecord, pb.Run], None], on_remark: Callable[[str], None]
    ) -> pb.Run:
        """Follow a run to its end, also across a restart of the aggregator."""
        run, after, said = self.run(run_id), 0, ""

        def remark(text: str) -> None:
            nonlocal said
            news, said = text not in ("", said), text
            if news:
                on_remark(text)

        while True:
            try:
                for _, record in self.rounds(run.id, after) if run.committed_rounds > after else ():
                    on_round(record, run)
                    after = record.round
                if run.state != "running":
                    return run
                remark(run.remark)
                run = self.run(run.id, known=run)
            except UnavailableError:
                remark("waiting for the aggregator")
                time.sleep(1)

    def sites(self) -> list[pb.Site]:
        with self.calling() as aggregator:
            return list(aggregator.ListSites(pb.ListSitesRequest(), timeout=CALL_SECONDS).sites)

    def models(self) -> list[pb.Model]:
        with self.calling() as aggregator:
            return list(aggregator.ListModels(pb.ListModelsRequest(), timeout=CALL_SECONDS).models)

    def export(self, version: int) -> bytes:
        with self.calling() as aggregator:
            return _download(
                aggregator.ExportModel(pb.ExportModelRequest(version=version), timeout=TRANSFER_SECONDS)
            )

    def back_up(self) -> bytes:
        with self.calling() as aggregator:
            return _download(aggregator.BackUp(pb.BackUpRequest(), timeout=TRANSFER_SECONDS))

    def audit_log(self) -> Iterator[tuple[str, str]]:
        with self.calling() as aggregator:
            for entry in aggregator.ReadAudit(pb.ReadAuditRequest(), timeout=TRANSFER_SECONDS):
                yield entry.entry_json, entry.hash


def _download(messages: Iterator[pb.ExportModelResponse | pb.BackUpResponse]) -> bytes:
    response = Reader(messages)
    content = response.blob(_MAX_DOWNLOAD_BYTES)
    response.finish()
    return content
