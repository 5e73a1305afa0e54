"""TODO."""

import random
from collections.abc import Iterator


def backoff(longest: float = 10) -> Iterator[float]:
    """Growing pauses between tries, with jitter so that callers do not return all at once."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.5, longest)
