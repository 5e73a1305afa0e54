"""The scan service, for the site's analysts and gateways: its calls, and the verdicts behind them."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import grpc
from prometheus_client import CollectorRegistry, Counter

from fedra.batching import batches
from fedra.data.extraction import Extraction, Failure, Parsed, Place, Unanalysed, Unpacking
from fedra.data.labels import BENIGN, UNKNOWN
from fedra.errors import (
    FedraError,
    LimitError,
    RefusedError,
    UnavailableError,
)
from fedra.extractor.files import parse_each
from fedra.learning.model import Model
from fedra.rpc.access import caller_of
from fedra.rpc.channel import MAX_MESSAGE_BYTES
from fedra.rpc.extractor_client import MAX_FILE_BYTES, TOO_LARGE, ExtractorClient, Room
from fedra.rpc.scan_client import MAX_PASSWORDS, MAX_UPLOADS
from fedra.scanning.scanner import Scanner
from fedra.scanning.verdicts import Outcome, ScanVerdict
from fedra.site import threshold
from fedra.site.memory import Account, BusyError, MemoryBudget
from fedra.site.releases import ReleaseInstaller
from fedra.site.store.samples import SampleStore
from fedra.text import valid_unicode
from fedra.v1 import scan_pb2 as pb
from fedra.v1.scan_pb2_grpc import ScanServiceServicer

CORRECTED = "corrected"

IDLE_SECONDS = 30
"""A call that holds memory is ended if its caller neither sends nor reads for this long."""
MAX_TEXT = 4096
"""Characters of a name or a reason. A zip's member may have a name of 64 KiB."""
_FINDINGS_PER_MESSAGE = 64
_DAMAGED_LABEL = "the site's record of this file is damaged: import or label it again"

File = tuple[str, bytes | Failure]
"""A name with the content, or with the reason why it was turned away."""


class SiteScanner:
    """A site's verdicts: its installed release, at its own threshold, under its own labels."""

    def __init__(self, installer: ReleaseInstaller, store: SampleStore, extractor: ExtractorClient) -> None:
        self._installer = installer
        self._store = store
        self._extractor = extractor
        self._lock = threading.Lock()
        self._model: Model | None = None
        self._made_from: tuple[Model, bytes | None] | None = None

    def model(self) -> Model:
        """The installed release, with the site's own threshold if it has one."""
        release = self._installer.model
        if release is None:
            raise UnavailableError("the site has no model yet: try again once one is released")
        with self._lock:
            current = release, threshold.revision(self._store.records)
            if self._model is None or self._made_from != current:
                threshold.require_file_model(release)
                calibration = threshold.load(self._store.records)
                self._model = calibration.applied(release) if calibration else release
                self._made_from = current
            return self._model

    def verdicts(
        self, files: Sequence[File], explain: bool, passwords: Sequence[str], room: Room
    ) -> Iterator[tuple[int, ScanVerdict]]:
        """Each verdict with the position of its file. One model judges them all."""
        model = self.model()
        positions: deque[int] = deque()

        def items() -> Iterator[Parsed | Unanalysed]:
            named = (
                Unanalysed(Place(name), content) if isinstance(content, Failure) else (name, content)
                for name, content in files
            )
            found = parse_each(named, partial(self._extracted, room), Unpacking(tuple(passwords)))
            for position, in_file in enumerate(found):
                for item in in_file:
                    positions.append(position)
                    yield item

        for verdict in Scanner(model, explain).files(items()):
            yield positions.popleft(), self._corrected(verdict, model)

    def _extracted(
        self, room: Room, contents: Iterable[Path | bytes], unpacking: Unpacking
    ) -> Iterator[Iterable[Extraction]]:
        """Whatever is wrong between the site and its extractor is no fault of the caller or the file."""
        try:
            yield from self._extractor.extract(contents, unpacking, room)
        except BusyError:
            raise
        except FedraError as error:
            raise UnavailableError(f"the site cannot use its extractor ({error}): try again") from error

    def _corrected(self, verdict: ScanVerdict, model: Model) -> ScanVerdict:
        """The site's label for this very file goes before the model's opinion. The score stays."""
        if not verdict.sha256 or verdict.score is None:
            return verdict
        entry = self._store.entry(verdict.sha256)
        label_is_lost = entry.damaged and not entry.correction
        if label_is_lost and verdict.verdict == "benign":  # it may have said ransomware
            return replace(verdict, verdict="error", reason=_DAMAGED_LABEL)
        classes = model.plan.classes
        label = entry.label and classes.resolve(entry.label)
        if not entry.correction and label not in (*classes.names, UNKNOWN):  # a folder's name makes no family
            return verdict
        said = BENIGN if verdict.verdict == "benign" else verdict.family
        if label == said or (label == UNKNOWN and verdict.verdict == "ransomware"):
            return verdict
        return replace(
            verdict,
            verdict="benign" if label == BENIGN else "ransomware",
            family=None if label == BENIGN else label,
            confidence=None if label == BENIGN else 1.0,
            flags=(*verdict.flags, CORRECTED),
        )


class ScanCalls(ScanServiceServicer):
    """The calls that analysts and gateways make."""

    def __init__(self, scanner: SiteScanner, budget: MemoryBudget, registry: CollectorRegistry) -> None:
        self._scanner = scanner
        self._budget = budget
        scans = Counter("fedra_scans", "Verdicts given.", ["verdict"], registry=registry)
        self._scans = {outcome: scans.labels(outcome) for outcome in get_args(Outcome)}

    def Scan(
        self, request_iterator: Iterator[pb.ScanRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ScanResponse]:
        self._scanner.model()  # without one, the caller need not upload
        with closing(self._account(context)) as account:
            assembler = UploadAssembler(account)
            judged = 0
            while True:
                with _idle_limit(context, account):
                    request = next(request_iterator, None)
                if request is None:
                    break
                files = assembler.add(request.uploads)
                for some in batches(self._findings(files, request, account, judged), _FINDINGS_PER_MESSAGE):
                    with _idle_limit(context, account):
                        yield pb.ScanResponse(findings=some)
                judged += len(files)
                assembler.release(files)
            assembler.finish()

    def ScanBatch(self, request: pb.ScanBatchRequest, context: grpc.ServicerContext) -> pb.ScanBatchResponse:
        with closing(self._account(context)) as account:
            assembler = UploadAssembler(account)
            files = assembler.add(request.uploads)
            assembler.finish()
            response, size = pb.ScanBatchResponse(), 0
            for finding in self._findings(files, request, account, 0):
                size += finding.ByteSize() + 4
                if size > MAX_MESSAGE_BYTES:
                    raise LimitError("the findings do not fit in one message: call Scan")
                response.findings.append(finding)
            return response

    def GetModel(self, request: pb.GetModelRequest, context: grpc.ServicerContext) -> pb.GetModelResponse:
        model = self._scanner.model()
        return pb.GetModelResponse(
            version=model.version, threshold=model.threshold, synthetic=model.plan.classes.synthetic
        )

    def _account(self, context: grpc.ServicerContext) -> Account:
        return Account(self._budget, caller_of(context).identity)

    def _findings(
        self, files: list[File], request: pb.ScanRequest | pb.ScanBatchRequest, account: Account, first: int
    ) -> Iterator[pb.Finding]:
        """Each is held back until the next shows whether it was its file's last."""
        if len(request.passwords) > MAX_PASSWORDS:
            raise LimitError(f"a message takes at most {MAX_PASSWORDS} passwords")
        if not files:
            return
        held = None
        for position, verdict in self._scanner.verdicts(
            files, request.explain, request.passwords, account.room
        ):
            self._scans[verdict.verdict].inc()
            if held is not None:
                held.last = held.file != first + position
                yield held
            held = finding_of(verdict, first + position)
        if held is not None:
            held.last = True
            yield held


@contextmanager
def _idle_limit(context: grpc.ServicerContext, account: Account) -> Iterator[None]:
    """For a wait on the caller."""
    timer = threading.Timer(IDLE_SECONDS, context.cancel)
    timer.daemon = True
    if account.uploaded:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


class UploadAssembler:
    """Joins one call's uploads into files."""

    def __init__(self, account: Account) -> None:
        self._take = account.change_uploads
        self._name: str | None = None
        self._content = bytearray()
        self._size = 0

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
                content = TOO_LARGE if self._size > MAX_FILE_BYTES else self._whole(piece)
                files.append((self._name, content))
                self._name, self._size = None, 0
        return files

    def release(self, files: list[File]) -> None:
        self._take(-sum(len(content) for _, content in files if isinstance(content, bytes)))
        files.clear()

    def finish(self) -> None:
        if self._name is not None:
            raise RefusedError("the last upload says that more of its file follows")

    def _whole(self, last_piece: bytes) -> bytes:
        content = bytes(self._content) or last_piece
        self._content.clear()
        return content


def finding_of(verdict: ScanVerdict, file: int) -> pb.Finding:
    values: dict[str, Any] = {
        name: value[:MAX_TEXT] if isinstance(value, str) else value
        for name, value in vars(verdict).items()
        if name != "row"
    }
    values["verdict"] = f"OUTCOME_{verdict.verdict.upper()}"
    values["explanation"] = [vars(influence) for influence in verdict.explanation or ()]
    values["reason"] = verdict.reason and valid_unicode(values["reason"])
    return pb.Finding(file=file, **values)
