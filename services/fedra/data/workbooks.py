"""Excel workbooks, as CSV text. A process of its own unpacks each, so that its memory can be limited."""

import io
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fedra.errors import DataError
from fedra.files import starts_with

MAX_UNPACKED_BYTES = 1 << 30
"""Of a workbook's parts, and of its sheet as text."""
MAX_MEMORY_BYTES = 1 << 30
OUT_OF_MEMORY = 3
"""The worker's exit code when it has no memory left to say so."""
ZIP_MAGIC = b"PK\3\4"


def is_workbook(path: Path) -> bool:
    if not starts_with(path, ZIP_MAGIC):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


@contextmanager
def open_workbook(path: Path, expected: Sequence[str]) -> Iterator[TextIO]:
    """The sheet that has the expected columns. If its text is read to the end, a failure is raised there."""
    job = {
        "path": str(path),
        "expected": list(expected),
        "max_bytes": MAX_UNPACKED_BYTES,
        "max_memory": MAX_MEMORY_BYTES,
    }
    # -P: the current folder may hold samples, and nothing is to be imported from it.
    command = [sys.executable, "-P", "-W", "ignore", "-m", "fedra.data.workbook_worker"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer would count as memory
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as worker:
        assert worker.stdin and worker.stdout and worker.stderr
        try:
            with worker.stdin:
                worker.stdin.write(json.dumps(job).encode())
            yield (text := io.TextIOWrapper(worker.stdout, "utf-8", errors="replace", newline=""))
            if not text.read(1):
                cause = worker.stderr.read().decode(errors="replace").strip()
                if worker.wait() == OUT_OF_MEMORY:
                    limit = f"{MAX_MEMORY_BYTES >> 20:,} MiB of memory"
                    cause = f"needs more than {limit}, which is the limit: save it as CSV"
                if worker.returncode:
                    raise DataError(f"{path} {cause or 'ended its reader: save it as CSV'}")
        finally:
            worker.kill()
