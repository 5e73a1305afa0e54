"""The client of a site's scan service, for gateways and for `fedra scan --site`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fedra.errors import LimitError, SettingsError
from fedra.rpc.channel import CALL_SECONDS, TRANSFER_SECONDS, Channel
from fedra.rpc.extractor_client import MAX_FILE_BYTES, TOO_LARGE
from fedra.runtime.settings import split_address
from fedra.text import valid_unicode
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Role, server_name
from fedra.v1 import scan_pb2 as pb
from fedra.v1.scan_pb2_grpc import ScanServiceStub

MAX_UPLOADS = 256
"""In one message."""
MAX_PASSWORDS = 16

_MESSAGE_BYTES = 3 << 20
_NAME_CHARACTERS = 1000
_RENEWAL_SECONDS = 60


class ScanClient:
    """A connection to a site's scan service. Threads may share one.

    `UnavailableError` means "try again", and no other error or finding does.
    """

    def __init__(self, address: str, keys: Path) -> None:
        """`keys` is the folder that `fedra identity issue` wrote. Its certificate is renewed there."""
        try:
            split_address(address)
        except ValueError as error:
            raise SettingsError(f"the site's address {error}, such as 127.0.0.1:7003") from error
        self._channel = Channel(address, Credentials(keys), server_name(Role.SCANNER))
        self._next_renewal = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def model(self) -> pb.GetModelResponse:
        self._renew()
        with self._channel.calling(ScanServiceStub) as site:
            return site.GetModel(pb.GetModelRequest(), timeout=CALL_SECONDS)

    def scan(
        self, name: str, content: bytes, explain: bool = False, passwords: Sequence[str] = ()
    ) -> list[pb.Finding]:
        """The finding on one file, or one on each member of a container."""
        return self.scan_many([(name, content)], explain, passwords)

    def scan_many(
        self, files: Iterable[tuple[str, bytes]], explain: bool = False, passwords: Sequence[str] = ()
    ) -> list[pb.Finding]:
        """The findings on several named contents, in order. `Finding.file` counts them from 0."""
        files = list(files)
        for name, content in files:
            if len(content) > MAX_FILE_BYTES:
                raise LimitError(f"{name} is {TOO_LARGE}")
        self._renew()
        options = {"explain": explain, "passwords": list(map(valid_unicode, passwords))}
        if len(files) == 1 and len(files[0][1]) <= _MESSAGE_BYTES:
            with suppress(LimitError):  # its findings do not fit in one message
                return self._scan_in_one_message(*files[0], options)
        with self._channel.calling(ScanServiceStub) as site:
            responses = site.Scan(_requests(files, options), timeout=TRANSFER_SECONDS)
            return [finding for response in responses for finding in response.findings]

    def _scan_in_one_message(self, name: str, content: bytes, options: dict[str, Any]) -> list[pb.Finding]:
        """Quicker than a stream, which costs a thread at each end."""
        request = pb.ScanBatchRequest(**options)
        request.uploads.add(name=_sendable(name), content=content)
        with self._channel.calling(ScanServiceStub) as site:
            return list(site.ScanBatch(request, timeout=TRANSFER_SECONDS).findings)

    def _renew(self) -> None:
        if time.monotonic() >= self._next_renewal:
            self._next_renewal = time.monotonic() + _RENEWAL_SECONDS
            self._channel.try_renewal()


def _sendable(name: str) -> str:
    return valid_unicode(name)[:_NAME_CHARACTERS]


def _requests(files: Iterable[tuple[str, bytes]], options: dict[str, Any]) -> Iterator[pb.ScanRequest]:
    """Small files share a message, and large ones span several."""
    request, size = pb.ScanRequest(**options), 0
    for name, content in files:
        for start in range(0, len(content) or 1, _MESSAGE_BYTES):
            piece = content[start : start + _MESSAGE_BYTES]
            if size + len(piece) > _MESSAGE_BYTES or len(request.uploads) == MAX_UPLOADS // 2:
                yield request
                request, size = pb.ScanRequest(**options), 0
            request.uploads.add(name=_sendable(name), content=piece, more=start + len(piece) < len(content))
            size += len(piece)
    yield request
