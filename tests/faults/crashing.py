"""A party that sends itself SIGKILL at chosen fault points.

Each file in its home's `crashes` folder holds a point's name, and the time that it is reached at which to
die. The file goes as that happens, so the restarted party gets past it.
"""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from fedra.runtime import faults
from fedra.testbed import entrypoint


def plant(folder):
    planted = {tuple(json.loads(path.read_text())): path for path in folder.glob("*")}
    reached = Counter()

    def crash(name):
        reached[name] += 1
        if path := planted.get((name, reached[name])):
            path.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    faults.listeners.append(crash)


if __name__ == "__main__":
    plant(Path(sys.argv[2], "crashes"))
    entrypoint.main(*sys.argv[1:])
