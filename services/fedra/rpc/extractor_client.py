"""A site's client of its extractor service."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

from fedra.data.extraction import Extraction
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import RefusedError, UnavailableError
from fedra.rpc.blobs import stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.runtime.retry import backoff
from fedra.v1.extractor_pb2 import ExtractRequest
from fedra.v1.extractor_pb2_grpc import ExtractorServiceStub

MAX_FILE_BYTES = 256 << 20
MAX_FILES_PER_CALL = 32
_BYTES_PER_CALL = 8 << 20
_CALLS_AT_ONCE = 3
_RETRIES = 6

Batch = list[bytes | Extraction]
"""Contents to parse, among files that failed before they could be sent."""


class ExtractorClient:
    """Sends files in batches, each a call of its own, so that replicas share them and can fail alone."""

    def __init__(self, link: Channel) -> None:
        self._link = link

    def extract(self, items: Iterable[Path | bytes]) -> Iterator[Extraction]:
        """One extraction per item, in order. Raises `UnavailableError` if no replica answers."""
        batches = _batches(map(_content, items))
        first = list(islice(batches, 2))
        if len(first) == 1:  # a single scan need not wait for threads
            yield from self._call(first[0])
            return
        pending: deque[Future[list[Extraction]]] = deque()
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            for batch in chain(first, batches):
                pending.append(threads.submit(self._call, batch))
                if len(pending) == _CALLS_AT_ONCE:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()

    def _call(self, batch: Batch) -> list[Extraction]:
        contents = [item for item in batch if isinstance(item, bytes)]
        results = iter(self._retrying(contents))
        return [next(results) if isinstance(item, bytes) else item for item in batch]

    def _retrying(self, contents: list[bytes]) -> list[Extraction]:
        for pause in islice(backoff(), _RETRIES):
            try:
                return self._send(contents)
            except UnavailableError:
                time.sleep(pause)
        return self._send(contents)

    def _send(self, contents: list[bytes]) -> list[Extraction]:
        with self._link.calling(ExtractorServiceStub) as extractor:
            request = stream(ExtractRequest, contents, files=len(contents))
            response = extractor.Extract(request, timeout=TRANSFER_SECONDS)
        if response.schema_version != SCHEMA_VERSION:
            raise RefusedError(
                f"the extractor has field schema {response.schema_version} and the site {SCHEMA_VERSION}: "
                "run the same version of Fedra on both"
            )
        return [
            Extraction(one.sha256, dict(one.fields), tuple(one.flags), one.error or None)
            for one in response.extractions
        ]


def _content(item: Path | bytes) -> bytes | Extraction:
    try:
        if (item.stat().st_size if isinstance(item, Path) else len(item)) <= MAX_FILE_BYTES:
            content = item.read_bytes() if isinstance(item, Path) else item
            if len(content) <= MAX_FILE_BYTES:  # it may have grown meanwhile
                return content
    except OSError as error:
        return Extraction("", error=f"cannot be read: {error.strerror}")
    return Extraction("", error=f"larger than {MAX_FILE_BYTES >> 20} MiB, the extractor service's limit")


def _batches(items: Iterable[bytes | Extraction]) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item) if isinstance(item, bytes) else 0
        if len(batch) == MAX_FILES_PER_CALL or size >= _BYTES_PER_CALL:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
