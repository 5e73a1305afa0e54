"""A party that sends itself SIGKILL at chosen points.

Each file in its home's `crashes` folder holds one point: a function, whether before or after it, and at
which call. The file goes as the point is reached, so the restarted party gets past it.
"""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

from fedra.testbed.entrypoint import main


def plant(path):
    target, when, call = json.loads(path.read_text())
    owner, _, name = target.rpartition(".")
    owner, calls = resolve_name(owner), count(1)
    function = getattr(owner, name)

    def reach(moment):
        if moment == when and next(calls) == call:
            path.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def mined(*arguments, **options):
        reach("before")
        result = function(*arguments, **options)
        reach("after")
        return result

    setattr(owner, name, mined)


if __name__ == "__main__":
    for point in Path(sys.argv[2], "crashes").glob("*"):
        plant(point)
    main(*sys.argv[1:])
