"""The file system: atomic writes, a lock on a folder, and walking folders."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fedra.errors import StoreError


def write_atomically(path: Path, content: bytes, *, secret: bool = False) -> None:
    """Replace `path` durably, so that a crash leaves either the old content or the new."""
    with replacing(path, secret=secret) as draft:
        draft.write_bytes(content)


@contextmanager
def replacing(path: Path, *, secret: bool = False) -> Iterator[Path]:
    """An empty draft, which takes the place of `path` if the block ends well.

    A secret is readable by its owner alone from its first byte on.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    draft = Path(name)
    try:
        draft.chmod(0o600 if secret else 0o644)
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def is_gzipped(path: Path) -> bool:
    return starts_with(path, b"\x1f\x8b")


@contextmanager
def lock_directory(home: Path) -> Iterator[None]:
    """Hold a folder for this process alone. The lock ends with the process, however that ends."""
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StoreError(f"another Fedra process is using {home}: stop it first") from error
        yield


class FoundPath(NamedTuple):
    """Anything but a folder that a walk has met: a file, a link to no file, or a special file."""

    path: str
    status: os.stat_result | OSError
    """For a link to a file, that file's. An error may also be that of a folder which cannot be listed."""


def walk(top: str, ignore: Callable[[str], bool] | None = None) -> Iterator[FoundPath]:
    """All that is at or below a path, depth first and by name, without the names that `ignore` picks.

    Links to files are followed. A link to a folder is followed only if it is `top`, so there can be no loop.
    """
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            status = os.stat(path, follow_symlinks=path == top)  # noqa: PTH116 - a Path per file is slow
            if stat.S_ISDIR(status.st_mode):
                waiting += reversed(list_folder(path, ignore))
                continue
        except OSError as error:
            yield FoundPath(path, error)
        else:
            yield FoundPath(path, _through_link(path, status))


def list_folder(folder: str, ignore: Callable[[str], bool] | None = None) -> list[str]:
    """The paths in a folder, by name."""
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if not (ignore and ignore(entry.name)))


def _through_link(path: str, status: os.stat_result) -> os.stat_result:
    if stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            target = Path(path).stat()
            if stat.S_ISREG(target.st_mode):
                return target
    return status


def open_regular(path: Path) -> BinaryIO:
    """Open a file for reading, unless it has been replaced by a FIFO or a device since it was listed."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "not a regular file")
    return file
