"""Trying again, with exponential backoff and jitter."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from fedra.errors import UnavailableError

Result = TypeVar("Result")
Errors = type[Exception] | tuple[type[Exception], ...]

_FIRST_PAUSE = 0.05
_GROWTH = 1.5


class StoppedError(Exception):
    """The process is stopping, so the work was given up."""


def retry(
    work: Callable[[], Result],
    *,
    errors: Errors = UnavailableError,
    attempts: int | None = None,
    longest_pause: float = 10,
    on_error: Callable[[BaseException], None] = lambda error: None,
    stopping: threading.Event | None = None,
) -> Result:
    """Call `work` until it raises none of `errors`. There are three ways to give up:

    - After `attempts` calls, the last error is raised.
    - `on_error` hears of each error before the pause, and may raise.
    - Once `stopping` is set, `StoppedError` is raised.
    """

    def report(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            on_error(error)

    def pause(seconds: float) -> None:
        if stopping is None:
            time.sleep(seconds)
        elif stopping.wait(seconds):
            raise StoppedError

    # Half of each pause is random, so that callers do not return all at once.
    half = _FIRST_PAUSE / 2, longest_pause / 2, _GROWTH
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(errors),
        wait=tenacity.wait_exponential(*half) + tenacity.wait_random_exponential(*half),
        stop=tenacity.stop_after_attempt(attempts) if attempts else tenacity.stop_never,
        before_sleep=report,
        sleep=pause,
        reraise=True,
    )
    for attempt in retrying:  # unlike a call of `retrying`, this keeps no reference to `work` or its result
        with attempt:
            return work()
    raise AssertionError("tenacity either yields an attempt or raises")
