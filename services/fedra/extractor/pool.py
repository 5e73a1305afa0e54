"""Opening and parsing untrusted files in worker processes that may be killed."""

import hashlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from queue import LifoQueue
from typing import Self

from fedra.batching import batches, map_in_order
from fedra.data.extraction import PE_MAGIC, Extraction, Failure, FailureKind, Unpacking
from fedra.extractor import wire

_MAX_DEFAULT_WORKERS = 8
_PATHS_PER_BATCH = 32
_BYTES_IN_FLIGHT = 64 << 20
_SLOWEST_READ = 10 << 20
"""Bytes a second. Hashing a file may take this long on top of the time limit."""
_SLOWEST_UNPACKING = 2 << 20
_FRUGAL_REPLY_BYTES = 192 << 10
"""About 50 programs. The answers on more take memory too, all the way to the caller."""
_FRUGAL_WORK_BYTES = 32 << 20
"""What a frugal try may unpack, beside four times the file's size. More would keep small files waiting."""
_NEEDS_ROOM = Failure(FailureKind.NEEDS_ROOM, "it needs a worker's full memory")

Lines = list[bytes]
"""A worker's replies on one file. They take less memory than the extractions in them."""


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
        """Start the first worker at once. Any other starts when it is first needed."""
        self._workers[-1].start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    def extract(self, items: Iterable[Path | bytes], unpacking: Unpacking) -> Iterator[Iterator[Extraction]]:
        """What is in each file or content, in order. Several threads may call it at once."""
        answers = map_in_order(
            partial(self._run, unpacking),
            _worker_batches(items),
            self._threads,
            max_pending=4 * len(self._workers) + 1,
            size=_held_bytes,
            max_bytes=_BYTES_IN_FLIGHT,
        )
        return (map(wire.load, lines) for lines in answers)

    def _run(self, unpacking: Unpacking, batch: Sequence[Path | bytes]) -> list[Lines]:
        worker = self._idle.get()
        try:
            return worker.extract(batch, unpacking)
        finally:
            self._idle.put(worker)


def _worker_batches(items: Iterable[Path | bytes]) -> Iterator[list[Path | bytes]]:
    """Content goes to a worker alone, and paths go in batches."""
    for is_content, alike in groupby(items, key=lambda item: isinstance(item, bytes)):
        yield from batches(alike, 1 if is_content else _PATHS_PER_BATCH, ramp_up=True)


def _held_bytes(item: Path | bytes) -> int:
    return len(item) if isinstance(item, bytes) else 0


class _NotFrugalError(Exception):
    """A frugal try has unpacked or found more than it may."""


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

    def extract(self, batch: Sequence[Path | bytes], unpacking: Unpacking) -> list[Lines]:
        done: list[Lines] = []
        crashed_at = None
        while len(done) < len(batch):
            found: Lines = []
            try:
                self._send(batch[len(done) :], unpacking)
                for item in batch[len(done) :]:
                    found = []
                    self._receive(item, unpacking, found)
                    done.append(found)
                break
            except TimeoutError:
                self.stop()
                failure = Failure.transient(f"parsing took longer than {self._seconds:g} s")
            except _NotFrugalError:
                self.stop()
                failure = _NEEDS_ROOM
            except ConnectionError:
                exit_code = self.stop()
                if unpacking.is_frugal:  # a library may crash where it runs short of memory
                    failure = _NEEDS_ROOM
                elif exit_code == wire.OUT_OF_MEMORY:
                    failure = Failure.permanent(f"parsing needs more than {self._memory_mb} MB")
                elif crashed_at == len(done):
                    failure = Failure.transient("the parser crashed on it")
                else:  # something else may have killed the worker, so the file gets a second try
                    crashed_at = len(done)
                    continue
            kept = [] if failure is _NEEDS_ROOM else found
            done.append([*kept, _failed(batch[len(done)], failure)])
        return done

    def _send(self, batch: Sequence[Path | bytes], unpacking: Unpacking) -> None:
        if self._retired:
            raise RuntimeError("the pool is closed")
        if self._process is None:
            self.start()
        self._socket.settimeout(self._allowance(batch[0]))
        parts = [part for item in batch for part in wire.request(item, unpacking)]
        if isinstance(batch[0], Path):  # small enough for one write
            parts = [b"".join(parts)]
        with suppress(ConnectionError):  # the replies tell how far the worker came
            for part in parts:
                self._socket.sendall(part)

    def _receive(self, item: Path | bytes, unpacking: Unpacking, found: Lines) -> None:
        """Add the replies on one file to `found`. Unpacking earns more time, which cannot be saved up."""
        allowance = self._allowance(item)
        deadline = time.monotonic() + allowance
        replied = 0
        work_left = _FRUGAL_WORK_BYTES + 4 * _held_bytes(item)
        while (line := self._read_line(deadline)) != wire.END:
            if line.startswith(wire.WORK):
                earned = int(line) / _SLOWEST_UNPACKING
                deadline = min(deadline, time.monotonic() + allowance) + earned
                work_left -= int(line)
            else:
                found.append(line)
                replied += len(line)
            if unpacking.is_frugal and (replied > _FRUGAL_REPLY_BYTES or work_left < 0):
                raise _NotFrugalError

    def _read_line(self, deadline: float) -> bytes:
        self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return line

    def _allowance(self, item: Path | bytes) -> float:
        """The seconds that one file may take."""
        try:
            size = item.stat().st_size if isinstance(item, Path) else len(item)
        except OSError:
            size = 0
        return self._seconds + size / _SLOWEST_READ


def _failed(item: Path | bytes, failure: Failure) -> bytes:
    sha256 = hashlib.sha256(item).hexdigest() if isinstance(item, bytes) and item.startswith(PE_MAGIC) else ""
    return wire.dump(Extraction(sha256, failure=failure))
