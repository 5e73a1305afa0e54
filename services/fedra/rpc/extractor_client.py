"""A site's client of its extractor service."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path

from fedra.batching import batches, map_in_order
from fedra.data.extraction import Extraction, Failure, FailureKind
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import RefusedError
from fedra.rpc.blobs import stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.runtime.faults import fault_point
from fedra.runtime.retry import retry
from fedra.v1 import extractor_pb2 as pb
from fedra.v1.extractor_pb2_grpc import ExtractorServiceStub

MAX_FILE_BYTES = 256 << 20
MAX_FILES_PER_CALL = 32
_BYTES_PER_CALL = 8 << 20
_CALLS_AT_ONCE = 3
_ATTEMPTS = 7

_FAILURE_KINDS = {pb.FailureKind.Value(f"FAILURE_KIND_{kind.name}"): kind for kind in FailureKind}

Batch = list[bytes | Extraction]
"""Contents to parse, among files that failed before they could be sent."""


class ExtractorClient:
    """Sends files in batches, each a call of its own, so that replicas share them and can fail alone."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def extract(self, items: Iterable[Path | bytes]) -> Iterator[Extraction]:
        """One extraction per item, in order. Raises `UnavailableError` if no replica answers."""
        work = batches(map(_content, items), MAX_FILES_PER_CALL, size=_size, max_bytes=_BYTES_PER_CALL)
        first = list(islice(work, 2))
        if len(first) == 1:  # a single scan need not wait for threads
            yield from self._call(first[0])
            return
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            yield from map_in_order(self._call, chain(first, work), threads, _CALLS_AT_ONCE)

    def _call(self, batch: Batch) -> list[Extraction]:
        contents = [item for item in batch if isinstance(item, bytes)]
        results = iter(retry(partial(self._send, contents), attempts=_ATTEMPTS))
        fault_point("files-extracted")
        return [next(results) if isinstance(item, bytes) else item for item in batch]

    def _send(self, contents: list[bytes]) -> list[Extraction]:
        with self._channel.calling(ExtractorServiceStub) as extractor:
            request = stream(pb.ExtractRequest, contents, files=len(contents))
            response = extractor.Extract(request, timeout=TRANSFER_SECONDS)
        if response.schema_version != SCHEMA_VERSION:
            raise RefusedError(
                f"the extractor has field schema {response.schema_version} and the site {SCHEMA_VERSION}: "
                "run the same version of Fedra on both"
            )
        return [_extraction_from(message) for message in response.extractions]


def _content(item: Path | bytes) -> bytes | Extraction:
    try:
        if (item.stat().st_size if isinstance(item, Path) else len(item)) <= MAX_FILE_BYTES:
            content = item.read_bytes() if isinstance(item, Path) else item
            if len(content) <= MAX_FILE_BYTES:  # it may have grown meanwhile
                return content
    except OSError as error:
        return Extraction("", failure=Failure.unreadable(error))
    reason = f"larger than {MAX_FILE_BYTES >> 20} MiB, the extractor service's limit"
    return Extraction("", failure=Failure.permanent(reason))


def _size(item: bytes | Extraction) -> int:
    return len(item) if isinstance(item, bytes) else 0


def extraction_message(extraction: Extraction) -> pb.Extraction:
    message = pb.Extraction(sha256=extraction.sha256, fields=extraction.fields, flags=extraction.flags)
    if failure := extraction.failure:
        message.error = failure.reason
        message.error_detail = failure.detail
        message.error_kind = pb.FailureKind.Value(f"FAILURE_KIND_{failure.kind.name}")
    return message


def _extraction_from(message: pb.Extraction) -> Extraction:
    if not message.error:
        return Extraction(message.sha256, dict(message.fields), tuple(message.flags))
    kind = _FAILURE_KINDS.get(message.error_kind, FailureKind.TRANSIENT)
    return Extraction(message.sha256, failure=Failure(kind, message.error, message.error_detail))
