"""What the testbed's entry points in containers share."""

import signal
import sys
from collections.abc import Callable

from fedra.errors import FedraError
from fedra.text import printable


def say(message: str) -> None:
    print(printable(message), flush=True)


def run(main: Callable[..., None]) -> None:
    """Call `main` with the process's arguments, and turn a failure into a message."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # process 1 would ignore it
    try:
        main(*sys.argv[1:])
    except (FedraError, OSError) as error:
        sys.exit(f"fedra: {printable(error)}")
