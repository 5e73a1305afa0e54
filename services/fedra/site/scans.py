"""The scan service, for the site's analysts and gateways: its calls, and the verdicts behind them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import grpc
from prometheus_client import CollectorRegistry, Counter

from fedra.batching import batches
from fedra.data.extraction import Candidate, Extract, Extraction, Failure, Place, Unanalysed
from fedra.data.labels import BENIGN, UNKNOWN
from fedra.errors import (
    FedraError,
    LimitError,
    RefusedError,
    UnavailableError,
)
from fedra.extractor.containers import unpack
from fedra.extractor.files import parse_candidates
from fedra.learning.model import Model
from fedra.rpc.channel import MAX_MESSAGE_BYTES
from fedra.rpc.extractor_client import MAX_FILE_BYTES
from fedra.rpc.scan_client import MAX_UPLOADS, TOO_LARGE
from fedra.scanning.scanner import Scanner
from fedra.scanning.verdicts import Outcome, ScanVerdict
from fedra.site import threshold
from fedra.site.releases import ReleaseInstaller
from fedra.site.store.samples import SampleStore
from fedra.v1 import scan_pb2 as pb
from fedra.v1.scan_pb2_grpc import ScanServiceServicer

CORRECTED = "corrected"

MAX_HELD_BYTES = 1 << 30
"""Of all uploads that are being received or judged."""
MAX_TEXT = 4096
"""Characters of a name or a reason. A zip's member may have a name of 64 KiB."""
_FINDINGS_PER_MESSAGE = 64
_DAMAGED_LABEL = "the site's record of this file is damaged: import or label it again"

File = tuple[str, bytes | Failure]
"""A name with the content, or with the reason why it was turned away."""


class SiteScanner:
    """A site's verdicts: its installed release, at its own threshold, under its own labels."""

    def __init__(self, installer: ReleaseInstaller, store: SampleStore, extract: Extract) -> None:
        self._installer = installer
        self._store = store
        self._extract = extract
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

    def verdicts(self, files: Sequence[File], explain: bool) -> Iterator[tuple[int, ScanVerdict]]:
        """Each verdict with the position of its file. One model judges them all."""
        model = self.model()
        positions: list[int] = []

        def items() -> Iterator[Candidate | Unanalysed]:
            for position, (name, content) in enumerate(files):
                for item in _opened(name, content):
                    positions.append(position)
                    yield item

        parsed = parse_candidates(items(), self._extracted)
        for number, verdict in enumerate(Scanner(model, explain).files(parsed)):
            yield positions[number], self._corrected(verdict, model)

    def _extracted(self, contents: Iterable[Path | bytes]) -> Iterator[Extraction]:
        """Whatever is wrong between the site and its extractor is no fault of the caller or the file."""
        try:
            yield from self._extract(contents)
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


def _opened(name: str, content: bytes | Failure) -> Iterable[Candidate | Unanalysed]:
    return [Unanalysed(Place(name), content)] if isinstance(content, Failure) else unpack(name, content)


class ScanCalls(ScanServiceServicer):
    """The calls that analysts and gateways make."""

    def __init__(self, scanner: SiteScanner, registry: CollectorRegistry) -> None:
        self._scanner = scanner
        self._budget = MemoryBudget()
        scans = Counter("fedra_scans", "Verdicts given.", ["verdict"], registry=registry)
        self._scans = {outcome: scans.labels(outcome) for outcome in get_args(Outcome)}

    def Scan(
        self, request_iterator: Iterator[pb.ScanRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ScanResponse]:
        self._scanner.model()  # without one, the caller need not upload
        with closing(UploadAssembler(self._budget)) as assembler:
            judged = 0
            for request in request_iterator:
                files = assembler.add(request.uploads)
                findings = self._findings(files, request.explain, judged)
                for some in batches(findings, _FINDINGS_PER_MESSAGE):
                    yield pb.ScanResponse(findings=some)
                judged += len(files)
                assembler.release(files)
            assembler.finish()

    def ScanBatch(self, request: pb.ScanBatchRequest, context: grpc.ServicerContext) -> pb.ScanBatchResponse:
        with closing(UploadAssembler(self._budget)) as assembler:
            files = assembler.add(request.uploads)
            assembler.finish()
            response, size = pb.ScanBatchResponse(), 0
            for finding in self._findings(files, request.explain, 0):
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

    def _findings(self, files: list[File], explain: bool, first: int) -> Iterator[pb.Finding]:
        """Each is held back until the next shows whether it was its file's last."""
        held = None
        for position, verdict in self._scanner.verdicts(files, explain) if files else ():
            self._scans[verdict.verdict].inc()
            if held is not None:
                held.last = held.file != first + position
                yield held
            held = finding_of(verdict, first + position)
        if held is not None:
            held.last = True
            yield held


class MemoryBudget:
    """The memory that all calls share."""

    def __init__(self) -> None:
        self._held = 0
        self._lock = threading.Lock()

    def take(self, size: int) -> None:
        """A negative size gives room back."""
        with self._lock:
            if size > 0 and self._held + size > MAX_HELD_BYTES:
                raise UnavailableError("the site is busy with other uploads: try again")
            self._held += size


class UploadAssembler:
    """Joins one call's uploads into files."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._held = 0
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
                content = Failure.permanent(TOO_LARGE) if self._size > MAX_FILE_BYTES else self._whole(piece)
                files.append((self._name, content))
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
        self._budget.take(size)
        self._held += size


def finding_of(verdict: ScanVerdict, file: int) -> pb.Finding:
    values: dict[str, Any] = {
        name: value[:MAX_TEXT] if isinstance(value, str) else value
        for name, value in vars(verdict).items()
        if name != "row"
    }
    values["verdict"] = f"OUTCOME_{verdict.verdict.upper()}"
    values["explanation"] = [vars(influence) for influence in verdict.explanation or ()]
    values["reason"] = verdict.reason and values["reason"].encode(errors="backslashreplace").decode()
    return pb.Finding(file=file, **values)
