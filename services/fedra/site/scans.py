"""A site's verdicts: its installed release, at its own threshold, under its own labels."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import grpc
from prometheus_client import CollectorRegistry, Counter

from fedra.data.extraction import Candidate, Extract, Extraction, Place, Unanalysed
from fedra.data.labels import BENIGN, UNKNOWN
from fedra.data.schema import PE_FIELDS
from fedra.errors import FedraError, LimitError, ModelError, RefusedError, UnavailableError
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

File = tuple[str, bytes | str]
"""A name with the content, or with the reason why it was turned away."""


class SiteScanner:
    def __init__(self, shelf: ReleaseInstaller, store: SampleStore, extract: Extract) -> None:
        self._shelf, self._store, self._extract = shelf, store, extract
        self._lock = threading.Lock()
        self._calibrated: tuple[Model, bytes | None, Model] | None = None

    def model(self) -> Model:
        if (release := self._shelf.model) is None:
            raise UnavailableError("the site has no model yet: try again once one is released")
        with self._lock:
            key = release, threshold.revision(self._store.vault)
            if self._calibrated is None or self._calibrated[:2] != key:
                if not set(release.plan.fields) <= set(PE_FIELDS):
                    raise ModelError("the site's model judges table rows, not files")
                calibration = threshold.load(self._store.vault)
                self._calibrated = *key, calibration.applied(release) if calibration else release
            return self._calibrated[2]

    def verdicts(self, files: Sequence[File], explain: bool) -> Iterator[tuple[int, ScanVerdict]]:
        """Each verdict with the position of its file. One model judges them all."""
        model, positions = self.model(), list[int]()

        def items() -> Iterator[Candidate | Unanalysed]:
            for position, (name, content) in enumerate(files):
                for item in _opened(name, content):
                    positions.append(position)
                    yield item

        for number, verdict in enumerate(
            Scanner(model, explain).files(parse_candidates(items(), self._extracted))
        ):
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
        entry, classes = self._store.entry(verdict.sha256), model.plan.classes
        label = entry.label and classes.aliases.get(entry.label, entry.label)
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


def _opened(name: str, content: bytes | str) -> Iterable[Candidate | Unanalysed]:
    return [Unanalysed(Place(name), "error", content)] if isinstance(content, str) else unpack(name, content)


MAX_HELD_BYTES = 1 << 30
"""Of all uploads that are being received or judged."""
_FINDINGS_PER_MESSAGE = 64


class ScanCalls(ScanServiceServicer):
    def __init__(self, judge: SiteScanner, registry: CollectorRegistry) -> None:
        self._judge, self._room = judge, MemoryBudget()
        scans = Counter("fedra_scans", "Verdicts given.", ["verdict"], registry=registry)
        self._scans = {outcome: scans.labels(outcome) for outcome in get_args(Outcome)}

    def Scan(
        self, request_iterator: Iterator[pb.ScanRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ScanResponse]:
        self._judge.model()  # without one, the caller need not upload
        with closing(UploadAssembler(self._room)) as assembly:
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
        with closing(UploadAssembler(self._room)) as assembly:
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


class MemoryBudget:
    """The memory that all calls share."""

    def __init__(self) -> None:
        self._held, self._lock = 0, threading.Lock()

    def take(self, size: int) -> None:
        """A negative size gives room back."""
        with self._lock:
            if size > 0 and self._held + size > MAX_HELD_BYTES:
                raise UnavailableError("the site is busy with other uploads: try again")
            self._held += size


class UploadAssembler:
    """Joins one call's uploads into files."""

    def __init__(self, room: MemoryBudget) -> None:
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


MAX_TEXT = 4096
"""Characters of a name or a reason. A zip's member may have a name of 64 KiB."""
