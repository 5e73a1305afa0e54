"""The scan service, for the site's analysts and gateways."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import get_args

import grpc
from prometheus_client import CollectorRegistry, Counter

from fedra.errors import LimitError, RefusedError, UnavailableError
from fedra.rpc.extraction import MAX_FILE_BYTES
from fedra.rpc.options import MAX_MESSAGE_BYTES
from fedra.rpc.scan_client import MAX_UPLOADS, TOO_LARGE
from fedra.scanning.verdicts import Outcome
from fedra.site.findings import MAX_TEXT, finding_of
from fedra.site.judge import File, Judge
from fedra.v1 import scan_pb2 as pb
from fedra.v1.scan_pb2_grpc import ScanServiceServicer

MAX_HELD_BYTES = 1 << 30
"""Of all uploads that are being received or judged."""
_FINDINGS_PER_MESSAGE = 64


class ScanCalls(ScanServiceServicer):
    def __init__(self, judge: Judge, registry: CollectorRegistry) -> None:
        self._judge, self._room = judge, _Room()
        scans = Counter("fedra_scans", "Verdicts given.", ["verdict"], registry=registry)
        self._scans = {outcome: scans.labels(outcome) for outcome in get_args(Outcome)}

    def Scan(
        self, request_iterator: Iterator[pb.ScanRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ScanResponse]:
        self._judge.model()  # without one, the caller need not upload
        with closing(_Assembly(self._room)) as assembly:
            judged = 0
            for request in request_iterator:
                files = assembly.add(request.uploads)
                findings = self._findings(files, request.explain, judged)
                while some := list(islice(findings, _FINDINGS_PER_MESSAGE)):
                    yield pb.ScanResponse(findings=some)
                judged += len(files)
                assembly.release(files)
            assembly.finish()

    def ScanBatch(self, request: pb.ScanBatchRequest, context: grpc.ServicerContext) -> pb.ScanBatchResponse:
        with closing(_Assembly(self._room)) as assembly:
            files = assembly.add(request.uploads)
            assembly.finish()
            response, size = pb.ScanBatchResponse(), 0
            for finding in self._findings(files, request.explain, 0):
                if (size := size + finding.ByteSize() + 4) > MAX_MESSAGE_BYTES:
                    raise LimitError("the findings do not fit in one message: call Scan")
                response.findings.append(finding)
            return response

    def GetModel(self, request: pb.GetModelRequest, context: grpc.ServicerContext) -> pb.GetModelResponse:
        model = self._judge.model()
        return pb.GetModelResponse(
            version=model.version, threshold=model.threshold, synthetic=model.plan.classes.synthetic
        )

    def _findings(self, files: list[File], explain: bool, first: int) -> Iterator[pb.Finding]:
        """Each is held back until the next shows whether it was its file's last."""
        held = None
        for position, verdict in self._judge.verdicts(files, explain) if files else ():
            self._scans[verdict.verdict].inc()
            if held is not None:
                held.last = held.file != first + position
                yield held
            held = finding_of(verdict, first + position)
        if held is not None:
            held.last = True
            yield held


class _Room:
    """The memory that all calls share."""

    def __init__(self) -> None:
        self._held, self._lock = 0, threading.Lock()

    def take(self, size: int) -> None:
        """A negative size gives room back."""
        with self._lock:
            if size > 0 and self._held + size > MAX_HELD_BYTES:
                raise UnavailableError("the site is busy with other uploads: try again")
            self._held += size


class _Assembly:
    """Joins one call's uploads into files."""

    def __init__(self, room: _Room) -> None:
        self._room, self._held = room, 0
        self._name: str | None = None
        self._content, self._size = bytearray(), 0

    def add(self, uploads: Iterable[pb.Upload]) -> list[File]:
        """The files that these uploads complete."""
        files: list[File] = []
        for number, upload in enumerate(uploads):
            if number == MAX_UPLOADS:
                raise LimitError(f"a message takes at most {MAX_UPLOADS} uploads")
            piece = upload.content
            self._name = upload.name[:MAX_TEXT] if self._name is None else self._name
            self._size += len(piece)
            if self._size > MAX_FILE_BYTES:  # the rest of it is read and dropped, so that it fails alone
                self._take(-len(self._content))
                self._content.clear()
            else:
                self._take(len(piece))
                if upload.more or self._content:
                    self._content += piece
            if not upload.more:
                files.append((self._name, TOO_LARGE if self._size > MAX_FILE_BYTES else self._whole(piece)))
                self._name, self._size = None, 0
        return files

    def release(self, files: list[File]) -> None:
        self._take(-sum(len(content) for _, content in files if isinstance(content, bytes)))
        files.clear()

    def finish(self) -> None:
        if self._name is not None:
            raise RefusedError("the last upload says that more of its file follows")

    def close(self) -> None:
        self._take(-self._held)

    def _whole(self, last_piece: bytes) -> bytes:
        content = bytes(self._content) or last_piece
        self._content.clear()
        return content

    def _take(self, size: int) -> None:
        self._room.take(size)
        self._held += size
