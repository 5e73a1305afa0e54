"""Scanning through a site: the files are found here, and judged there."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from fedra.batching import batches, map_in_order
from fedra.data.extraction import Failure, Place, Unanalysed
from fedra.extractor.files import NamedFile, list_files
from fedra.rpc.extractor_client import TOO_LARGE, content_to_send
from fedra.rpc.scan_client import ScanClient
from fedra.runtime.retry import retry
from fedra.scanning.verdicts import Influence, ScanVerdict, plain_number
from fedra.v1 import scan_pb2 as pb

Item = tuple[str, bytes] | Unanalysed
"""A name with the content to send, or something that is not sent."""

_BATCH_ITEMS = 64
_BATCH_BYTES = 8 << 20
_CALLS_AT_ONCE = 3
_BYTES_IN_FLIGHT = 64 << 20  # with the largest file beside them, they still fit in a caller's share
_ATTEMPTS = 9
_OPTIONAL = ("container", "reason", "sha256", "score", "family", "confidence")


class RemoteScanner:
    """Sends files to a site in batches, a few calls at a time, and tries again while it is busy."""

    def __init__(self, client: ScanClient, explains: bool, passwords: Sequence[str] = ()) -> None:
        self._client = client
        self._explains = explains
        self._passwords = passwords
        self.model = retry(client.model, attempts=_ATTEMPTS)

    def files(self, paths: Iterable[str]) -> Iterator[ScanVerdict]:
        """The verdicts in order. What is neither a PE file nor a container is not sent."""
        work = batches(map(_loaded, list_files(paths)), _BATCH_ITEMS, size=_size, max_bytes=_BATCH_BYTES)
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            yield from map_in_order(
                self._judge, work, threads, _CALLS_AT_ONCE, size=_size, max_bytes=_BYTES_IN_FLIGHT
            )

    def _judge(self, batch: list[Item]) -> list[ScanVerdict]:
        uploads = [("", item[1]) for item in batch if isinstance(item, tuple)]  # the site needs no names
        scan = partial(self._client.scan_many, uploads, self._explains, self._passwords)
        findings = retry(scan, attempts=_ATTEMPTS) if uploads else []
        by_file = groupby(findings, key=lambda finding: finding.file)
        verdicts = []
        for item in batch:
            if isinstance(item, Unanalysed):
                verdicts.append(self._local(item))
                continue
            name = str(Place(item[0]))
            _, own_findings = next(by_file)
            for finding in own_findings:
                verdict = verdict_of(finding, self._explains)
                container = name if verdict.path else None
                verdicts.append(replace(verdict, path=name + verdict.path, container=container))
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


def _loaded(found: NamedFile | Unanalysed) -> Item:
    if isinstance(found, Unanalysed):
        return found
    name, source = found
    content = content_to_send(source)
    if content is TOO_LARGE:
        content = Failure.permanent(f"{TOO_LARGE}: scan it with --model")
    return Unanalysed(Place(name), content) if isinstance(content, Failure) else (name, content)


def _size(item: Item) -> int:
    return len(item[1]) if isinstance(item, tuple) else 0


def verdict_of(finding: pb.Finding, explained: bool) -> ScanVerdict:
    message: Any = finding
    values = {name: getattr(finding, name) for name in _OPTIONAL if message.HasField(name)}
    values["verdict"] = pb.Outcome.Name(finding.verdict).removeprefix("OUTCOME_").lower()
    if explained and "score" in values:
        values["explanation"] = tuple(map(_influence_of, finding.explanation))
    return ScanVerdict(
        path=finding.path,
        threshold=finding.threshold,
        model_version=finding.model_version,
        synthetic=finding.synthetic,
        flags=tuple(finding.flags),
        **values,
    )


def _influence_of(message: pb.Influence) -> Influence:
    share = message.clean_share if message.HasField("clean_share") else None
    return Influence(message.field, plain_number(message.value), message.weight, message.text, share)
