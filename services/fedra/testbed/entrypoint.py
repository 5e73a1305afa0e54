"""A testbed's entry point: `python -m fedra.testbed.entrypoint KIND HOME [--until-stdin-closes]`.

It is `fedra serve`, except that a site poisons if an attack was configured for it.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from fedra.errors import FedraError
from fedra.runtime.service import load_service
from fedra.text import printable


def say(message: str) -> None:
    print(printable(message), flush=True)


def container_main(main: Callable[..., None]) -> None:
    """Call `main` with the process's arguments, and turn a failure into a message."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # process 1 would ignore it
    try:
        main(*sys.argv[1:])
    except (FedraError, OSError) as error:
        sys.exit(f"fedra: {printable(error)}")


def main(kind: str, home: str, *flags: str) -> None:
    if "--until-stdin-closes" in flags:
        threading.Thread(target=_die_with_parent, daemon=True).start()
    parts = {}
    if kind == "site":
        from fedra.testbed.provisioning import worker_for  # the other parties must not load all that it does

        parts["worker"] = worker_for(Path(home))
    load_service(kind, Path(home), **parts).run()


def _die_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    while os.read(0, 1):
        pass
    os._exit(1)


if __name__ == "__main__":
    container_main(main)
