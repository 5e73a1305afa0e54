"""A testbed's entry point: `python -m fedra.testbed.party KIND HOME [--until-stdin-closes]`.

It is `fedra serve`, except that a site which was armed poisons.
"""

import os
import sys
import threading
from pathlib import Path

from fedra.errors import FedraError
from fedra.rpc.server import service_named


def _die_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    while os.read(0, 1):
        pass
    os._exit(1)


def main(kind: str, home: str, *flags: str) -> None:
    if "--until-stdin-closes" in flags:
        threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        if kind == "site":
            from fedra.testbed.provisioning import worker_for

            service_named(kind, Path(home), worker=worker_for(Path(home))).run()
        service_named(kind, Path(home)).run()
    except FedraError as error:
        sys.exit(f"fedra: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
