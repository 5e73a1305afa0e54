"""All defences against all attacks, side by side: `python -m benchmarks.defense --data DIR`."""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks import defense_cost, defense_figures
from benchmarks.defense_cells import Cache

PARTS = {
    "targets": defense_figures.targets,
    "lone-family": defense_figures.lone_family,
    "rivals": defense_figures.rivals,
    "ablation": defense_figures.ablation,
    "cost": defense_cost.cost,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the public tables")
    parser.add_argument("--cache", type=Path, help="keep each result in this file, and resume from it")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = Cache(arguments.data, arguments.cache or Path(scratch) / "cells.jsonl")
        for part in arguments.parts:
            PARTS[part](cache, arguments.seeds)


if __name__ == "__main__":
    main()
