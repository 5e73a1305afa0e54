"""Limits on each caller, so that one cannot crowd out the others."""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedra.errors import UnavailableError


@dataclass
class _Account:
    tokens: float
    updated: float
    open_calls: int = 0


class Throttle:
    """A token bucket that holds one second's calls, and a cap on the calls in progress."""

    def __init__(self, calls_per_second: float, open_calls: int) -> None:
        self._rate, self._open_calls = calls_per_second, open_calls
        self._accounts: dict[Hashable, _Account] = {}
        self._lock = threading.Lock()

    @contextmanager
    def admit(self, caller: Hashable) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            account = self._accounts.setdefault(caller, _Account(self._rate, now))
            account.tokens = min(self._rate, account.tokens + (now - account.updated) * self._rate)
            account.updated = now
            if account.tokens < 1:
                raise UnavailableError(f"over the limit of {self._rate:g} calls a second: try again")
            if account.open_calls >= self._open_calls:
                raise UnavailableError(f"over the limit of {self._open_calls} calls at once: try again")
            account.tokens -= 1
            account.open_calls += 1
        try:
            yield
        finally:
            with self._lock:
                account.open_calls -= 1
