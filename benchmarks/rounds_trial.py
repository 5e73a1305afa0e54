"""Watching a federation's processes from outside, in the same way for Fedra and its peers. Needs Linux."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks import harness

PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Trial:
    start_seconds: list[float]
    """From the first command to the end of the first round. Each figure is a list, so that trials pool."""
    round_seconds: list[float]
    """Of each later round."""
    cpu_seconds: list[float]
    """Of all watched processes together, in the mean of those rounds."""
    server_mb: list[float]
    """The peak resident memory of the aggregator, or of Flower's server."""
    operator_mb: list[float]
    """The same, plus the peak of the defense service if there is one."""


def observe(started, rounds, round_ends, check, server, defense=None, others=()):
    """Follow one round and then `rounds` more.

    `round_ends` gives the Unix times at which the server saw rounds end, and `check` raises if a party died.
    """
    operator = [pid for pid in (server, defense) if pid]

    def after(count):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(ends := round_ends()) < count:
            check()
            if time.monotonic() > deadline:
                raise RuntimeError(f"round {len(ends) + 1} did not end")
            time.sleep(_POLL_SECONDS)
        return ends, sum(map(_cpu_seconds, [*operator, *others]))

    first, cpu_before = after(1)
    ends, cpu_after = after(len(first) + rounds)
    peaks = [_peak_mb(pid) for pid in operator]
    return Trial(
        start_seconds=[ends[0] - started],
        round_seconds=[later - earlier for earlier, later in pairwise(ends)],
        cpu_seconds=[(cpu_after - cpu_before) / (len(ends) - len(first))],
        server_mb=peaks[:1],
        operator_mb=[sum(peaks)],
    )


def report(title, trials, figure, target=None):
    """Print one of `Trial`'s figures for each contender."""
    pooled = {name: [value for one in trials[name] for value in getattr(one, figure)] for name in trials}
    harness.report(title, pooled, "MB" if figure.endswith("_mb") else "s", target)


def whole_lines(path):
    """Of a file that is being written."""
    return path.read_text(errors="replace").split("\n")[:-1]


def _family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def _cpu_seconds(pid):
    """With that of its descendants, living or ended."""
    total = 0
    for process in _family(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _peak_mb(pid):
    """With those of its living descendants. The kernel keeps the peak, so no spike slips between samples."""
    total = 0
    for process in _family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            total += sum(
                map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            )
    return total * 1024 / 1e6
