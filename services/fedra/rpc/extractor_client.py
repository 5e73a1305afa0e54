"""A site's client of its extractor service."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from fedra.batching import batches, map_in_order
from fedra.data.extraction import NOT_A_PROGRAM, Extraction, Failure, FailureKind, Unpacking
from fedra.data.formats import may_hold_program
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import RefusedError, UnavailableError
from fedra.files import open_regular
from fedra.rpc.blobs import Blob, stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.runtime.faults import fault_point
from fedra.runtime.retry import retry
from fedra.text import valid_unicode
from fedra.v1 import extractor_pb2 as pb
from fedra.v1.extractor_pb2_grpc import ExtractorServiceStub

MAX_FILE_BYTES = 256 << 20
MAX_FILES_PER_CALL = 32
TOO_LARGE = Failure.permanent(f"larger than {MAX_FILE_BYTES >> 20} MiB, the limit of a site's services")
_BYTES_PER_CALL = 8 << 20
_CALLS_AT_ONCE = 3
_ATTEMPTS = 7
_PLAIN = Unpacking()

_FAILURE_KINDS = {pb.FailureKind.Value(f"FAILURE_KIND_{kind.name}"): kind for kind in FailureKind}

Room = Callable[[], AbstractContextManager[object]]
"""Sets aside the memory for one large file, for as long as its block lasts."""
Answer = list[pb.Extraction]
"""All about one file. Messages take less memory than the extractions in them."""


class ExtractorClient:
    """Sends files in batches, each a call of its own, so that replicas share them and can fail alone."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def extract(
        self, items: Iterable[Path | bytes], unpacking: Unpacking = _PLAIN, room: Room = nullcontext
    ) -> Iterator[Iterator[Extraction]]:
        """What is in each item, in order. Raises `UnavailableError` if no replica answers.

        Each gets a frugal try first. One that needs more is sent again by itself, once there is `room`.
        """
        for item, answer in self._frugal_answers(items, unpacking):
            if answer[0].error_kind != pb.FAILURE_KIND_NEEDS_ROOM:
                yield map(_extraction_from, answer)
                continue
            with room():
                ((_, answer),) = self._call(unpacking, [item])
                yield map(_extraction_from, answer)

    def _frugal_answers(
        self, items: Iterable[Path | bytes], unpacking: Unpacking
    ) -> Iterator[tuple[Path | bytes, Answer]]:
        call = partial(self._call, replace(unpacking, is_frugal=True))
        work = batches(items, MAX_FILES_PER_CALL, size=_size, max_bytes=_BYTES_PER_CALL)
        first = list(islice(work, 2))
        if len(first) == 1:  # a single scan need not wait for threads
            yield from call(first[0])
            return
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            work = chain(first, work)
            yield from map_in_order(
                call, work, threads, _CALLS_AT_ONCE, size=_size, max_bytes=MAX_FILE_BYTES // 2
            )

    def _call(self, unpacking: Unpacking, batch: list[Path | bytes]) -> list[tuple[Path | bytes, Answer]]:
        loaded = [content_to_send(item) for item in batch]
        contents = [one for one in loaded if isinstance(one, bytes)]
        answers = iter(
            retry(partial(self._send, contents, unpacking), attempts=_ATTEMPTS) if contents else []
        )
        fault_point("files-extracted")
        return [
            (
                item,
                next(answers)
                if isinstance(one, bytes)
                else [extraction_message(Extraction("", failure=one))],
            )
            for item, one in zip(batch, loaded, strict=True)
        ]

    def _send(self, contents: list[bytes], unpacking: Unpacking) -> list[Answer]:
        answers: list[Answer] = [[] for _ in contents]
        with self._channel.calling(ExtractorServiceStub) as extractor:
            blobs = (Blob(content, with_digest=False) for content in contents)
            request = stream(pb.ExtractFilesRequest, blobs, files=len(contents), **asdict(unpacking))
            for response in extractor.ExtractFiles(request, timeout=TRANSFER_SECONDS):
                if response.schema_version != SCHEMA_VERSION:
                    raise RefusedError(
                        f"the extractor has field schema {response.schema_version} and the site "
                        f"{SCHEMA_VERSION}: run the same version of Fedra on both"
                    )
                for message in response.extractions:
                    answers[message.file].append(message)
        if not all(answers):
            raise UnavailableError("the extractor gave no answer on a file")
        return answers


def content_to_send(item: Path | bytes) -> bytes | Failure:
    """A file's content, unless it is too large or plainly holds no program."""
    if isinstance(item, bytes):
        return item if len(item) <= MAX_FILE_BYTES else TOO_LARGE
    try:
        with open_regular(item) as file:
            if not may_hold_program(file):
                return NOT_A_PROGRAM
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            return file.read(size) if size <= MAX_FILE_BYTES else TOO_LARGE
    except OSError as error:
        return Failure.unreadable(error)


def _size(item: Path | bytes) -> int:
    try:
        return len(item) if isinstance(item, bytes) else item.stat().st_size
    except OSError:
        return 0


def extraction_message(extraction: Extraction, file: int = 0) -> pb.Extraction:
    message = pb.Extraction(sha256=extraction.sha256, fields=extraction.fields, flags=extraction.flags)
    message.file = file
    message.lists.update(extraction.lists)
    message.members.extend(map(valid_unicode, extraction.members))
    if failure := extraction.failure:
        message.error = failure.reason
        message.error_detail = valid_unicode(failure.detail)
        message.error_kind = pb.FailureKind.Value(f"FAILURE_KIND_{failure.kind.name}")
    return message


def _extraction_from(message: pb.Extraction) -> Extraction:
    failure = None
    if message.error:
        kind = _FAILURE_KINDS.get(message.error_kind, FailureKind.TRANSIENT)
        failure = Failure(kind, message.error, message.error_detail)
    return Extraction(
        message.sha256,
        dict(message.fields),
        tuple(message.flags),
        failure,
        tuple(message.members),
        dict(message.lists),
    )
