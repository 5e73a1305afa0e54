"""Parsing untrusted files in worker processes that may be killed."""

import hashlib
import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import Self

from fedra.data.extraction import Extraction
from fedra.extractor import wire

_MAX_DEFAULT_WORKERS = 8
_PATHS_PER_BATCH = 32
_BYTES_IN_FLIGHT = 64 << 20
_SLOWEST_READ = 10 << 20
"""Bytes a second. Hashing a file may take this long on top of the time limit."""


class Pool:
    """Workers with a time and a memory limit per file. One that dies or hangs is replaced."""

    def __init__(self, workers: int | None = None, seconds: float = 10, memory_mb: int = 1024) -> None:
        count = workers or min(os.cpu_count() or 1, _MAX_DEFAULT_WORKERS)
        self._workers = [_Worker(seconds, memory_mb) for _ in range(count)]
        self._threads = ThreadPoolExecutor(count, "extract")
        self._idle: LifoQueue[_Worker] = LifoQueue()  # last in, first out: the others start only under load
        for worker in self._workers:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        self._workers[-1].start()
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    def extract(self, items: Iterable[Path | bytes]) -> Iterator[Extraction]:
        """One extraction per file or content, in order. Several threads may call it at once."""
        pending: deque[tuple[Future[list[Extraction]], int]] = deque()
        try:
            for batch in _batches(items):
                held = sum(len(item) for item in batch if isinstance(item, bytes))
                pending.append((self._threads.submit(self._run, batch), held))
                while pending and (
                    pending[0][0].done()
                    or len(pending) > 4 * len(self._workers)
                    or sum(size for _, size in pending) > _BYTES_IN_FLIGHT
                ):
                    yield from pending.popleft()[0].result()
            while pending:
                yield from pending.popleft()[0].result()
        finally:
            for future, _ in pending:
                future.cancel()

    def _run(self, batch: Sequence[Path | bytes]) -> list[Extraction]:
        worker = self._idle.get()
        try:
            return worker.extract(batch)
        finally:
            self._idle.put(worker)


def _batches(items: Iterable[Path | bytes]) -> Iterator[Sequence[Path | bytes]]:
    """Content goes alone. Paths go in batches, which start small so that a few files still spread out."""
    paths: list[Path] = []
    for position, item in enumerate(items):
        if isinstance(item, Path):
            paths.append(item)
        if paths and (isinstance(item, bytes) or len(paths) >= min(position // 4, _PATHS_PER_BATCH)):
            yield paths
            paths = []
        if isinstance(item, bytes):
            yield [item]
    if paths:
        yield paths


class _Worker:
    """The pool's end of one process, and of each that replaces it. One thread uses it at a time."""

    def __init__(self, seconds: float, memory_mb: int) -> None:
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def start(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        # -P: the current folder may hold samples, and nothing is to be imported from it.
        command = [sys.executable, "-P", "-m", "fedra.extractor.worker", str(self._memory_mb)]
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )

    def stop(self) -> int | None:
        """End the process, and return its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        self._replies.close()
        self._socket.close()
        return process.wait()

    def retire(self) -> None:
        """Cut short what another thread is waiting for."""
        self._retired = True
        if process := self._process:
            process.kill()

    def extract(self, batch: Sequence[Path | bytes]) -> list[Extraction]:
        done: list[Extraction] = []
        suspect = None
        while len(done) < len(batch):
            try:
                for extraction in self._exchange(batch[len(done) :]):
                    done.append(extraction)
            except TimeoutError:
                self.stop()
                done.append(_failure(batch[len(done)], f"parsing took longer than {self._seconds:g} s"))
            except ConnectionError:
                if self.stop() == wire.OUT_OF_MEMORY:
                    done.append(_failure(batch[len(done)], f"parsing needs more than {self._memory_mb} MB"))
                elif suspect == len(done):
                    done.append(_failure(batch[len(done)], "the parser crashed on it"))
                else:  # something else may have killed the worker, so the file gets a second try
                    suspect = len(done)
        return done

    def _exchange(self, batch: Sequence[Path | bytes]) -> Iterator[Extraction]:
        if self._retired:
            raise RuntimeError("the pool is closed")
        if self._process is None:
            self.start()
        self._socket.settimeout(self._allowance(batch[0]))
        parts = [part for item in batch for part in wire.request(item)]
        with suppress(ConnectionError):  # the replies tell how far the worker came
            for part in parts if isinstance(batch[0], bytes) else [b"".join(parts)]:
                self._socket.sendall(part)
        for item in batch:
            self._socket.settimeout(self._allowance(item))
            yield wire.read_reply(self._replies)

    def _allowance(self, item: Path | bytes) -> float:
        try:
            return (
                self._seconds + (item.stat().st_size if isinstance(item, Path) else len(item)) / _SLOWEST_READ
            )
        except OSError:
            return self._seconds


def _failure(item: Path | bytes, error: str) -> Extraction:
    return Extraction(hashlib.sha256(item).hexdigest() if isinstance(item, bytes) else "", error=error)
