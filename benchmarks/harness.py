"""Measuring contenders in turns, and printing medians, spreads and ratios."""

import resource
import statistics
import subprocess
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    """Of the command and of all processes that it waited for."""
    stdout: bytes


def run(command, exit_codes=(0,)):
    """Time a whole command. One that fails must not count as a quick one."""
    cpu, started = _children_cpu(), time.perf_counter()
    result = subprocess.run(command, capture_output=True)
    seconds = time.perf_counter() - started
    if result.returncode not in exit_codes:
        raise RuntimeError(f"{command} ended with {result.returncode}: {result.stderr.decode()[-2000:]}")
    return Run(seconds, _children_cpu() - cpu, result.stdout)


def alternate(contenders, repeats):
    """Call each named function `repeats` times, in turns, so that the machine's moods hit all alike."""
    results = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def report(title, figures, unit="s", target=None):
    """Print each contender's median and range, and how the first, which is ours, compares with the others."""
    print(title + (f" (target: {target})" if target else ""))
    (our_name, ours), *_ = figures.items()
    width = max(map(len, figures))
    for name, values in figures.items():
        median = statistics.median(values)
        spread = f"{min(values):.3f} to {max(values):.3f}, n={len(values)}"
        line = f"  {name:{width}}  {median:8.3f} {unit}  ({spread})"
        if name != our_name:
            ratio = statistics.median(ours) / median
            line += f"  {our_name} takes {ratio:.3f} of this: {1 / ratio:.1f} times"
        print(line, flush=True)


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
