"""From the paths that a user names to the PE files in and under them."""

import codecs
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path

from fedra.errors import DataError
from fedra.scanning.items import Candidate, Place, Unanalysed
from fedra.scanning.limits import Limits, mebibytes
from fedra.scanning.unpacking import unpack, unreadable

STANDARD_INPUT = "-"


def walk(paths: Iterable[str], passwords: Sequence[str] = ()) -> Iterator[Candidate | Unanalysed]:
    """Everything under these paths, in their order and then by name, with containers opened."""
    for found in files(paths):
        if isinstance(found, Unanalysed):
            yield found
        else:
            yield from unpack(*found, passwords)


def files(paths: Iterable[str]) -> Iterator[tuple[str, Path | bytes] | Unanalysed]:
    """The same, unopened: each file's name with its path, or with the content of standard input."""
    for path in paths:
        if path == STANDARD_INPUT:
            yield _standard_input()
        else:
            yield from (one if isinstance(one, Unanalysed) else (one, Path(one)) for one in _files(path))


def listed_paths(listing: BufferedIOBase) -> Iterator[list[str]]:
    """The paths on a stream, one a line or ended by NUL, in groups as they arrive."""
    rest, separator = b"", b"\n"
    while block := listing.read1():
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # each letter would be a path
            raise DataError("the list of paths is in UTF-16: save it as UTF-8")
        if b"\0" in block:
            separator = b"\0"
        *lines, rest = (rest + block).split(separator)
        yield _decoded(lines, separator)
    yield _decoded([rest], separator)


def _decoded(lines: list[bytes], separator: bytes) -> list[str]:
    if separator == b"\n":
        lines = [line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r") for line in lines]
    names = [os.fsdecode(line) for line in lines if line]
    return [f"./{name}" if name == STANDARD_INPUT else name for name in names]


def _standard_input() -> tuple[str, bytes] | Unanalysed:
    content = sys.stdin.buffer.read(Limits.member_bytes + 1)
    if len(content) > Limits.member_bytes:
        reason = (
            f"over the limit of {mebibytes(Limits.member_bytes)} for standard input: name the file instead"
        )
        return Unanalysed(Place(STANDARD_INPUT), "error", reason)
    return STANDARD_INPUT, content


def _files(top: str) -> Iterator[str | Unanalysed]:
    """Regular files. A link to a folder is followed only if it is `top`, so there can be no loop."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            mode = os.stat(path, follow_symlinks=path == top).st_mode  # noqa: PTH116
            if stat.S_ISDIR(mode):
                with os.scandir(path) as entries:
                    waiting += sorted((entry.path for entry in entries), reverse=True)
            elif stat.S_ISREG(mode) or (stat.S_ISLNK(mode) and Path(path).is_file()):
                yield path
            elif path == top:
                yield Unanalysed(Place(path), "error", "not a regular file: pipe its content to the path -")
            else:
                kind = "a link to a folder or to no file" if stat.S_ISLNK(mode) else "not a regular file"
                yield Unanalysed(Place(path), "skipped", kind)
        except OSError as error:
            yield unreadable(Place(path), error)
