"""The extractor service."""

from collections.abc import Iterator

import grpc
from prometheus_client import CollectorRegistry, Counter
from pydantic import Field

from fedra.data.extraction import NOT_PE
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import LimitError
from fedra.extractor.pool import Pool
from fedra.rpc.blobs import Reader
from fedra.rpc.channel import REPLICATED_SERVER_OPTIONS
from fedra.rpc.extractor_client import MAX_FILE_BYTES, MAX_FILES_PER_CALL
from fedra.rpc.heap import keep_buffers
from fedra.rpc.server import Service
from fedra.runtime.settings import Address, ServiceSettings
from fedra.trust.identity import Role
from fedra.v1 import extractor_pb2 as pb
from fedra.v1.extractor_pb2_grpc import ExtractorServiceServicer


class ExtractorSettings(ServiceSettings):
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


class ExtractorService(Service):
    settings: ExtractorSettings

    def start(self) -> None:
        settings = self.settings
        credentials = self.hold_issued(Role.EXTRACTOR, settings.issuer, Role.SCANNER)
        keep_buffers()
        pool = Pool(settings.workers, settings.seconds_per_file, settings.worker_memory_mb)
        calls = ExtractorCalls(self.resources.enter_context(pool), self.registry)
        self.listen(credentials, [calls], server_options=REPLICATED_SERVER_OPTIONS)


class ExtractorCalls(ExtractorServiceServicer):
    def __init__(self, pool: Pool, registry: CollectorRegistry) -> None:
        self._pool = pool
        files = Counter("fedra_extractions", "Files given to the parser.", ["outcome"], registry=registry)
        self._parsed, self._not_pe, self._failed = map(files.labels, ("parsed", "not_pe", "failed"))

    def Extract(
        self, request_iterator: Iterator[pb.ExtractRequest], context: grpc.ServicerContext
    ) -> pb.ExtractResponse:
        request = Reader(request_iterator)
        if request.head.files > MAX_FILES_PER_CALL:
            raise LimitError(f"a call takes at most {MAX_FILES_PER_CALL} files")
        response = pb.ExtractResponse(schema_version=SCHEMA_VERSION)
        for result in self._pool.extract(request.blob(MAX_FILE_BYTES) for _ in range(request.head.files)):
            {None: self._parsed, NOT_PE: self._not_pe}.get(result.error, self._failed).inc()
            response.extractions.add(**vars(result))
        return response
