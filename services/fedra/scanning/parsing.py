"""Passing candidates through an extractor without losing their order among the other items."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedra.features.extraction import Extract
from fedra.scanning.items import Candidate, Parsed, Place, Unanalysed

_MAX_WAITING = 2048


def parse(items: Iterable[Candidate | Unanalysed], extract: Extract) -> Iterator[Parsed | Unanalysed]:
    """One result per item, in order and in flat memory."""
    remaining = iter(items)
    waiting: deque[Place | Unanalysed] = deque()

    def contents(first: Candidate) -> Iterator[Path | bytes]:
        """Ends early when many items wait: an extractor may hold results back until it gets more."""
        waiting.append(first.place)
        yield first.content
        while len(waiting) < _MAX_WAITING and (item := next(remaining, None)):
            if isinstance(item, Candidate):
                waiting.append(item.place)
                yield item.content
            else:
                waiting.append(item)

    for item in remaining:
        if isinstance(item, Unanalysed):
            yield item
            continue
        for extraction in extract(contents(item)):
            while isinstance(place := waiting.popleft(), Unanalysed):
                yield place
            if extraction.error:
                yield Unanalysed(place, "error", extraction.error, extraction.sha256)
            else:
                yield Parsed(place, extraction)
        while waiting:
            left = waiting.popleft()
            yield (
                left
                if isinstance(left, Unanalysed)
                else Unanalysed(left, "error", "the extractor gave no answer")
            )
