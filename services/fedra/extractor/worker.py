"""A process that opens and parses files for a `Pool`, over the socket that is its standard input."""

import os
import resource
import select
import sys
import threading
from pathlib import Path
from typing import BinaryIO

import pefile

from fedra.data.extraction import Extraction, Unpacking
from fedra.extractor import wire
from fedra.extractor.containers import extract_all
from fedra.extractor.members import COLLECTION_LIMITS, SCAN_LIMITS, Budget

_FRUGAL_BYTES = 128 << 20
"""The memory of a frugal try, beside the file's own content."""


def main(memory_mb: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the sample on a disk
    _patch_pefile_flag_parsing()
    with open(0, "wb", closefd=False) as replies:
        try:
            while request := wire.read_request(sys.stdin.buffer):
                _limit_memory(request, memory_mb << 20)
                _answer(request.read_item(sys.stdin.buffer), request.unpacking, replies)
        except MemoryError:
            os._exit(wire.OUT_OF_MEMORY)
        except ConnectionError:
            os._exit(0)


def _answer(item: Path | bytes, unpacking: Unpacking, replies: BinaryIO) -> None:
    def report(found: Extraction) -> None:
        replies.write(wire.dump(found))

    def tell_work(size: int) -> None:
        replies.write(b"%s%d\n" % (wire.WORK, size))
        replies.flush()

    budget = Budget(COLLECTION_LIMITS if unpacking.is_collection else SCAN_LIMITS, tell_work)
    extract_all(item, unpacking.passwords, budget, report)
    replies.write(wire.END)
    replies.flush()


def _limit_memory(request: wire.Request, most: int) -> None:
    """Unlike RLIMIT_AS, this limit leaves out a mapped file, which may be larger. Only Linux enforces it."""
    allowed = min(_FRUGAL_BYTES + request.length, most) if request.unpacking.is_frugal else most
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, most))


def _patch_pefile_flag_parsing() -> None:
    """Have pefile set only the two section flags that it reads. Setting all takes half of its time."""
    read = [
        (name, pefile.SECTION_CHARACTERISTICS[name])
        for name in ("IMAGE_SCN_MEM_EXECUTE", "IMAGE_SCN_MEM_WRITE")
    ]
    pefile.retrieve_flags = lambda _, prefix: read if prefix == "IMAGE_SCN_" else []
    del pefile.SectionStructure.__setattr__  # it keeps those flags in step with changes, and we make none


def _end_with_parent() -> None:
    """However the parent ends, its end of the socket closes, even while the parser is stuck."""
    watch = select.poll()
    watch.register(0, select.POLLHUP)
    watch.poll()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
