"""The extractor service."""

from collections.abc import Iterator

import grpc
from prometheus_client import CollectorRegistry, Counter

from fedra.errors import LimitError
from fedra.extractor.pool import Pool
from fedra.extractor.settings import ExtractorSettings
from fedra.features.extraction import NOT_PE
from fedra.features.fields import SCHEMA_VERSION
from fedra.rpc import options
from fedra.rpc.blobs import Reader
from fedra.rpc.extraction import MAX_FILE_BYTES, MAX_FILES_PER_CALL
from fedra.rpc.heap import keep_buffers
from fedra.rpc.service import Service
from fedra.trust.identity import Role
from fedra.v1 import extractor_pb2 as pb
from fedra.v1.extractor_pb2_grpc import ExtractorServiceServicer


class Extractor(Service):
    settings: ExtractorSettings

    def start(self) -> None:
        settings = self.settings
        credentials = self.hold_issued(Role.EXTRACTOR, settings.issuer, Role.SCANNER)
        keep_buffers()
        pool = Pool(settings.workers, settings.seconds_per_file, settings.worker_memory_mb)
        calls = _Calls(self.resources.enter_context(pool), self.registry)
        self.listen(credentials, [calls], server_options=options.REPLICATED_SERVER)


class _Calls(ExtractorServiceServicer):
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
