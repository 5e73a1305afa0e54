"""Line charts as coordinates. The page's template draws them, and escapes their text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 520, 230
LEFT, RIGHT, TOP, BOTTOM = 56, WIDTH - 14, 10, HEIGHT - 38


@dataclass(frozen=True)
class Point:
    """One point of a line, with the note that it shows."""

    x: float
    y: float
    note: str
    marked: bool = False


@dataclass(frozen=True)
class Chart:
    """Lines and ticks, in the picture's coordinates."""

    lines: dict[str, list[Point]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def plot(lines: Mapping[str, Sequence[Point]], y_ticks: Mapping[str, float]) -> Chart:
    """Lay out points whose x is a round. The ticks must span their y."""
    rounds = [int(point.x) for points in lines.values() for point in points]
    first, last = min(rounds), max(rounds)
    low, high = min(y_ticks.values()), max(y_ticks.values())

    def x_of(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - first) / max(last - first, 1), 1)

    def y_of(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (y - low) / (high - low), 1)

    step = _step((last - first) / 8)
    return Chart(
        {
            name: [Point(x_of(point.x), y_of(point.y), point.note, point.marked) for point in points]
            for name, points in lines.items()
        },
        {f"{x:,}": x_of(x) for x in range(math.ceil(first / step) * step, last + 1, step)},
        {name: y_of(y) for name, y in y_ticks.items()},
    )


def percent_ticks(lowest: float) -> dict[str, float]:
    """From at or below this rate up to 100%."""
    step = _step((1 - lowest) * 100 / 5)
    return {
        f"{tick}%": tick / 100 for tick in range(min(int(lowest * 100 / step) * step, 100 - step), 101, step)
    }


def _step(least: float) -> int:
    """The smallest of 1, 2, 5, 10, 20 and so on that is large enough."""
    steps = (int(digit * 10**power) for power in range(12) for digit in (1, 2, 5))
    return next(step for step in steps if step >= least)
