"""The extractor service: it parses PE files for one site, and keeps nothing."""

from collections.abc import Iterable, Iterator

import grpc
from prometheus_client import CollectorRegistry, Counter
from pydantic import Field

from fedra.batching import batches
from fedra.data.extraction import Extraction, FailureKind, Unpacking
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import LimitError
from fedra.extractor.pool import Pool
from fedra.rpc.blobs import CHUNK_BYTES, Reader
from fedra.rpc.channel import REPLICATED_SERVER_OPTIONS
from fedra.rpc.extractor_client import MAX_FILE_BYTES, MAX_FILES_PER_CALL, extraction_message
from fedra.rpc.server import GrpcService
from fedra.runtime.faults import fault_point
from fedra.runtime.settings import Address, ServiceSettings
from fedra.trust.identity import Role
from fedra.v1 import extractor_pb2 as pb
from fedra.v1.extractor_pb2_grpc import ExtractorServiceServicer

_EXTRACTIONS_PER_MESSAGE = 256


class ExtractorSettings(ServiceSettings):
    """The extractor's settings."""

    listen: Address = "127.0.0.1:7002"
    http: Address = "127.0.0.1:9402"
    issuer: Address | None = None
    """The site, which renews this service's certificate."""
    open_calls: int = Field(default=256, ge=1)
    """Its one caller, the site, calls on behalf of all its gateways."""
    calls_per_second: float = Field(default=20_000, ge=1)
    workers: int | None = Field(default=None, ge=1, le=256)
    seconds_per_file: float = Field(default=10, gt=0, le=600)
    worker_memory_mb: int = Field(default=1024, ge=512)


class ExtractorService(GrpcService):
    """A pool of workers behind a gRPC server."""

    settings: ExtractorSettings

    def start(self) -> None:
        settings = self.settings
        credentials = self.load_credentials(Role.EXTRACTOR, settings.issuer, Role.SCANNER)
        pool = Pool(settings.workers, settings.seconds_per_file, settings.worker_memory_mb)
        calls = ExtractorCalls(self.resources.enter_context(pool), self.registry)
        self.listen(credentials, [calls], server_options=REPLICATED_SERVER_OPTIONS)


class ExtractorCalls(ExtractorServiceServicer):
    """The call that a site makes."""

    def __init__(self, pool: Pool, registry: CollectorRegistry) -> None:
        self._pool = pool
        files = Counter("fedra_extractions", "Files given to the parser.", ["outcome"], registry=registry)
        self._parsed, self._not_pe, self._failed = map(files.labels, ("parsed", "not_pe", "failed"))

    def ExtractFiles(
        self, request_iterator: Iterator[pb.ExtractFilesRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ExtractFilesResponse]:
        request = Reader(request_iterator, with_digests=False)
        head = request.head
        if head.files > MAX_FILES_PER_CALL:
            raise LimitError(f"a call takes at most {MAX_FILES_PER_CALL} files")
        fault_point("extraction-requested")
        contents = (request.blob(MAX_FILE_BYTES) for _ in range(head.files))
        answers = self._pool.extract(
            contents, Unpacking(tuple(head.passwords), head.is_collection, head.is_frugal)
        )
        messages = self._messages(answers)
        for some in batches(
            messages, _EXTRACTIONS_PER_MESSAGE, size=pb.Extraction.ByteSize, max_bytes=CHUNK_BYTES
        ):
            fault_point("extraction-done")
            yield pb.ExtractFilesResponse(schema_version=SCHEMA_VERSION, extractions=some)

    def _messages(self, answers: Iterable[Iterable[Extraction]]) -> Iterator[pb.Extraction]:
        for file, extractions in enumerate(answers):
            for extraction in extractions:
                self._count(extraction)
                yield extraction_message(extraction, file)

    def _count(self, extraction: Extraction) -> None:
        if extraction.failure is None:
            self._parsed.inc()
        elif extraction.is_skipped:
            self._not_pe.inc()
        elif extraction.failure.kind is not FailureKind.NEEDS_ROOM:  # it comes again
            self._failed.inc()
