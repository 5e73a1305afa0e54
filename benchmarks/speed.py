"""All speed benchmarks, one after another, each in a process of its own. Run it on a quiet machine.

python -m benchmarks.speed --clean FOLDER [--only NAME]...
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

CLEAN = object()
"""Stands for the folder of clean files."""
PARTS = {
    "training": ["rounds", "--only", "training"],
    "large": ["rounds", "--only", "large"],
    "deployment": ["rounds", "--only", "deployment"],
    "crowd": ["crowd"],
    "scanning": ["scanning", CLEAN],
    "containers": ["containers", CLEAN],
    "site": ["site_scale"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clean", type=Path, help="a folder that holds only PE files")
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    chosen, failed = options.only or list(PARTS), []
    if any(CLEAN in PARTS[name] for name in chosen) and not (options.clean and options.clean.is_dir()):
        parser.error("--clean must name a folder of PE files")
    for name in chosen:
        module, *arguments = (options.clean if word is CLEAN else word for word in PARTS[name])
        print(f"\n## {name}\n", flush=True)
        started = time.monotonic()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments]).returncode:
            failed.append(name)
        print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
