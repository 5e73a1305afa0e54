"""A process that parses files for a `Pool`, over the socket that is its standard input."""

import os
import resource
import select
import sys
import threading
from pathlib import Path

import pefile

from fedra.extractor import wire
from fedra.extractor.parser import parse_bytes, parse_file


def main(memory_mb: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Unlike RLIMIT_AS, this limit leaves out the mapped file, which may be larger. Only Linux enforces it.
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the sample on a disk
    _patch_pefile_flag_parsing()
    with open(0, "wb", closefd=False) as replies:
        try:
            while (item := wire.read_request(sys.stdin.buffer)) is not None:
                extraction = parse_file(item) if isinstance(item, Path) else parse_bytes(item)
                replies.write(wire.reply(extraction))
                replies.flush()
                del item
        except MemoryError:
            os._exit(wire.OUT_OF_MEMORY)
        except ConnectionError:
            os._exit(0)


def _patch_pefile_flag_parsing() -> None:
    """Have pefile set only the two section flags that it reads. Setting all takes half of its time."""
    read = [
        (name, pefile.SECTION_CHARACTERISTICS[name])
        for name in ("IMAGE_SCN_MEM_EXECUTE", "IMAGE_SCN_MEM_WRITE")
    ]
    pefile.retrieve_flags = lambda _, prefix: read if prefix == "IMAGE_SCN_" else []


def _end_with_parent() -> None:
    """However the parent ends, its end of the socket closes, even while the parser is stuck."""
    watch = select.poll()
    watch.register(0, select.POLLHUP)
    watch.poll()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
