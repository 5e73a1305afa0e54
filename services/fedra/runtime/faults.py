"""Fault points: named moments at which a test may kill the process. In production they do nothing."""

from collections.abc import Callable

listeners: list[Callable[[str], None]] = []


def fault_point(name: str) -> None:
    for listener in listeners:
        listener(name)
