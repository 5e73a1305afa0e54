"""What a DATA argument names: a table, a folder with one subfolder per label, or LABEL=FOLDER."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from fedra.data.labels import checked_label, normalise
from fedra.errors import DataError


@dataclass(frozen=True)
class Table:
    path: Path


@dataclass(frozen=True)
class Folder:
    """Files that all have one label."""

    path: Path
    label: str

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file())


def sources(data: str) -> list[Table | Folder]:
    path = Path(data).expanduser()
    if path.is_file():
        return [Table(path)]
    if path.is_dir():
        folders = [child for child in sorted(path.iterdir()) if child.is_dir() and child.name[0] != "."]
        return [Folder(folder, normalise(folder.name)) for folder in folders]
    label, separator, folder = data.partition("=")
    if separator and label.strip() and folder and Path(folder).expanduser().is_dir():
        return [Folder(Path(folder).expanduser(), normalise(label))]
    raise DataError(f"{data} is not a table, a folder or LABEL=FOLDER")


_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload")
"""What browsers and file transfer programs call a file until it is whole."""


class Stamp(NamedTuple):
    """It differs whenever a file's content may."""

    size: int
    modified: int
    changed: int
    """The kernel's own time of the last change, which a copy cannot carry over."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Source(NamedTuple):
    path: str
    stamp: Stamp
    label: str | None
    named: bool
    """Whether DATA named the file itself. Only such a file is read as a plain table."""

    def is_unchanged(self) -> bool:
        """A file that is gone has not changed: people delete ransomware as soon as they can."""
        try:
            return Stamp.of(Path(self.path).stat()) == self.stamp
        except OSError:
            return True


def find_sources(
    data: str, base: Path, by_folder: bool, on_problem: Callable[[str], None]
) -> Iterator[Source]:
    """The files of a PATH or LABEL=PATH under `base`. With `by_folder`, subfolders' names are labels."""
    try:
        label, path = _split(data, base)
        if not path.is_dir():
            yield Source(str(path), Stamp.of(path.stat()), label, named=True)
        elif label or not by_folder:
            yield from _below(str(path), label, on_problem)
        else:
            yield from _by_folder(str(path), on_problem)
    except (DataError, OSError) as error:
        on_problem(str(error))


def _split(data: str, base: Path) -> tuple[str | None, Path]:
    label, _, rest = data.partition("=")
    for written, name in ((None, data), (label, rest)):
        path = Path(os.path.normpath(base.absolute() / Path(name).expanduser()))
        if name and (path.is_file() or path.is_dir()):
            return None if written is None else checked_label(written), path
    raise DataError(f"{data} is not a file, a folder or LABEL=PATH")


def _by_folder(top: str, on_problem: Callable[[str], None]) -> Iterator[Source]:
    for entry in _listing(top):
        try:
            if entry.is_dir():
                yield from _below(entry.path, checked_label(entry.name), on_problem)
            else:
                yield from _file(entry, None)
        except (DataError, OSError) as error:
            on_problem(str(error))


def _below(top: str, label: str | None, on_problem: Callable[[str], None]) -> Iterator[Source]:
    """Links to folders are not followed, so there can be no loop."""
    folders = [top]
    while folders:
        try:
            entries = _listing(folders.pop())
        except OSError as error:
            on_problem(f"a folder in {top} cannot be read: {error.strerror}")
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                yield from _file(entry, label)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if entry.name[0] != "." and not entry.name.endswith(_UNFINISHED)]
    shown = [entry for entry in shown if entry.name != "lost+found"]  # at the top of every ext4 volume
    return sorted(shown, key=lambda entry: entry.name)


def _file(entry: os.DirEntry[str], label: str | None) -> Iterator[Source]:
    try:
        status = entry.stat()
    except OSError:  # deleted since it was listed, or a link to nothing
        return
    if stat.S_ISREG(status.st_mode):
        yield Source(entry.path, Stamp.of(status), label, named=False)
