"""Working through a long stream in batches and in parallel, in order and in flat memory."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batches(
    items: Iterable[Item],
    max_items: int,
    *,
    size: Callable[[Item], int] = lambda item: 0,
    max_bytes: float = math.inf,
    max_seconds: float = math.inf,
    ramp_up: bool = False,
) -> Iterator[list[Item]]:
    """Consecutive items in lists. A list ends with the item that reaches one of the limits.

    With `ramp_up` the first lists are short, so that a few items still spread over several workers.
    """
    batch: list[Item] = []
    batch_bytes = 0
    started = time.monotonic()
    for position, item in enumerate(items):
        batch.append(item)
        batch_bytes += size(item)
        wanted = min(position // 4, max_items) if ramp_up else max_items
        if len(batch) >= wanted or batch_bytes >= max_bytes or time.monotonic() - started > max_seconds:
            yield batch
            batch, batch_bytes = [], 0
            started = time.monotonic()
    if batch:
        yield batch


def map_in_order(
    function: Callable[[list[Item]], list[Result]],
    work: Iterable[list[Item]],
    threads: Executor,
    max_pending: int,
    *,
    size: Callable[[Item], int] = lambda item: 0,
    max_bytes: float = math.inf,
) -> Iterator[Result]:
    """The results of each batch in turn. No further batch is read while those under way reach a limit."""
    pending: deque[tuple[Future[list[Result]], int]] = deque()

    def must_take_oldest() -> bool:
        oldest, _ = pending[0]
        pending_bytes = sum(batch_bytes for _, batch_bytes in pending)
        return oldest.done() or len(pending) >= max_pending or pending_bytes > max_bytes

    def take_oldest() -> list[Result]:
        oldest, _ = pending.popleft()
        return oldest.result()

    try:
        for batch in work:
            pending.append((threads.submit(function, batch), sum(map(size, batch))))
            while pending and must_take_oldest():
                yield from take_oldest()
        while pending:
            yield from take_oldest()
    finally:
        for future, _ in pending:
            future.cancel()
