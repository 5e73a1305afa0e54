"""`fedra scan --site`: the files are found here, and judged by a running site."""

import io
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

from fedra.data.extraction import PE_MAGIC, Place, Unanalysed
from fedra.errors import UnavailableError
from fedra.extractor.containers import NEITHER, unreadable
from fedra.extractor.files import list_files
from fedra.extractor.formats import HEAD_BYTES, container_format
from fedra.rpc.extractor_client import MAX_FILE_BYTES
from fedra.rpc.scan_client import TOO_LARGE, ScanClient
from fedra.runtime.retry import backoff
from fedra.scanning.verdicts import Influence, ScanVerdict
from fedra.v1 import scan_pb2 as pb

Item = tuple[str, bytes] | Unanalysed
Result = TypeVar("Result")

_BATCH_ITEMS = 64
_BATCH_BYTES = 8 << 20
_CALLS_AT_ONCE = 3
_RETRIES = 8


class RemoteScanner:
    def __init__(self, client: ScanClient, explains: bool) -> None:
        self._client, self._explains = client, explains
        self.model = _retrying(client.model)

    def files(self, paths: Iterable[str]) -> Iterator[ScanVerdict]:
        """In order. What is neither a PE file nor a container is not sent."""
        pending: deque[Future[list[ScanVerdict]]] = deque()
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            for batch in _batches(map(_loaded, list_files(paths))):
                pending.append(threads.submit(self._judge, batch))
                while pending and (pending[0].done() or len(pending) == _CALLS_AT_ONCE):
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()

    def _judge(self, batch: list[Item]) -> list[ScanVerdict]:
        uploads = [("", item[1]) for item in batch if isinstance(item, tuple)]  # the site needs no names
        findings = _retrying(lambda: self._client.scan_many(uploads, self._explains)) if uploads else []
        by_file = groupby(findings, key=lambda finding: finding.file)
        verdicts = []
        for item in batch:
            if isinstance(item, Unanalysed):
                verdicts.append(self._local(item))
                continue
            name = str(Place(item[0]))
            for finding in next(by_file)[1]:
                verdict = verdict_of(finding, self._explains)
                verdicts.append(
                    replace(verdict, path=name + verdict.path, container=name if verdict.path else None)
                )
        return verdicts

    def _local(self, item: Unanalysed) -> ScanVerdict:
        return ScanVerdict(
            path=str(item.place),
            verdict=item.verdict,
            reason=item.reason,
            threshold=self.model.threshold,
            model_version=self.model.version,
            synthetic=self.model.synthetic,
        )


def _retrying(call: Callable[[], Result]) -> Result:
    for pause in islice(backoff(), _RETRIES):
        with suppress(UnavailableError):
            return call()
        time.sleep(pause)
    return call()


def _loaded(found: tuple[str, Path | bytes] | Unanalysed) -> Item:
    if isinstance(found, Unanalysed):
        return found
    name, source = found
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            head = file.read(HEAD_BYTES)
            if not head.startswith(PE_MAGIC) and container_format(file, head) is None:
                return Unanalysed(Place(name), "skipped", NEITHER)
            if (size := file.seek(0, io.SEEK_END)) > MAX_FILE_BYTES:
                return Unanalysed(Place(name), "error", f"{TOO_LARGE}: scan it with --model")
            file.seek(0)
            return name, file.read(size)
    except OSError as error:
        return unreadable(Place(name), error)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, size = list[Item](), 0
    for item in items:
        batch.append(item)
        size += len(item[1]) if isinstance(item, tuple) else 0
        if len(batch) == _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def verdict_of(finding: pb.Finding, explained: bool) -> ScanVerdict:
    message: Any = finding
    values = {name: getattr(finding, name) for name in _OPTIONAL if message.HasField(name)}
    values["verdict"] = pb.Outcome.Name(finding.verdict).removeprefix("OUTCOME_").lower()
    if explained and "score" in values:
        values["explanation"] = tuple(
            Influence(one.field, int(one.value), one.weight) for one in finding.explanation
        )
    return ScanVerdict(
        path=finding.path,
        threshold=finding.threshold,
        model_version=finding.model_version,
        synthetic=finding.synthetic,
        flags=tuple(finding.flags),
        **values,
    )


_OPTIONAL = ("container", "reason", "sha256", "score", "family", "confidence")
