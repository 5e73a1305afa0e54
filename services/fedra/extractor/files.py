"""From paths to raw fields: list the files, and pass them through an extractor."""

import codecs
import os
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

from fedra.data.extraction import (
    Extract,
    Extraction,
    Failure,
    FailureKind,
    Parsed,
    Place,
    Unanalysed,
    Unpacking,
)
from fedra.errors import DataError
from fedra.extractor.members import SCAN_LIMITS, mebibytes
from fedra.files import walk

STANDARD_INPUT = "-"

NamedFile = tuple[str, Path | bytes]
"""A name, with a regular file's path or with its content."""

_MAX_WAITING = 2048


def list_files(
    paths: Iterable[str], ignore: Callable[[str], bool] | None = None
) -> Iterator[NamedFile | Unanalysed]:
    """The files at and below these paths, in their order and then by name. `-` is standard input."""
    for top in paths:
        if top == STANDARD_INPUT:
            yield _standard_input()
            continue
        for path, status in walk(top, ignore):
            if isinstance(status, OSError):
                yield Unanalysed(Place(path), Failure.unreadable(status))
            elif stat.S_ISREG(status.st_mode):
                yield path, Path(path)
            elif path == top:
                yield Unanalysed(
                    Place(path), Failure.permanent("not a regular file: pipe its content to the path -")
                )
            else:
                reason = (
                    "a link to a folder or to no file"
                    if stat.S_ISLNK(status.st_mode)
                    else "not a regular file"
                )
                yield Unanalysed(Place(path), Failure(FailureKind.NO_CONTENT, reason))


def _standard_input() -> NamedFile | Unanalysed:
    limit = SCAN_LIMITS.member_bytes
    content = sys.stdin.buffer.read(limit + 1)
    if len(content) > limit:
        reason = f"over the limit of {mebibytes(limit)} for standard input: name the file instead"
        return Unanalysed(Place(STANDARD_INPUT), Failure.permanent(reason))
    return STANDARD_INPUT, content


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


def parse_files(
    files: Iterable[NamedFile | Unanalysed],
    passwords: Sequence[str] = (),
    *,
    extract: Extract,
    is_collection: bool = False,
) -> Iterator[Parsed | Unanalysed]:
    """All that is in these files, in order, with containers opened and programs parsed."""
    for items in parse_each(files, extract, Unpacking(tuple(passwords), is_collection)):
        yield from items


def collection_parser(extract: Extract) -> partial[Iterator[Parsed | Unanalysed]]:
    """`parse_files` for labelled samples, whose archives are larger than any that a scan should open."""
    return partial(parse_files, extract=extract, is_collection=True)


def parse_each(
    files: Iterable[NamedFile | Unanalysed], extract: Extract, unpacking: Unpacking
) -> Iterator[Iterable[Parsed | Unanalysed]]:
    """What is in each file, in order and in flat memory. Each file's is to be read before the next."""
    remaining = iter(files)
    waiting: deque[str | Unanalysed] = deque()

    def contents(first: NamedFile) -> Iterator[Path | bytes]:
        """Ends early when many files wait: an extractor may hold results back until it gets more."""
        for file in chain([first], remaining):
            if isinstance(file, Unanalysed):
                waiting.append(file)
            else:
                name, content = file
                waiting.append(name)
                yield content
            if len(waiting) >= _MAX_WAITING:
                return

    for file in remaining:
        if isinstance(file, Unanalysed):
            yield [file]
            continue
        for extractions in extract(contents(file), unpacking):
            while isinstance(name := waiting.popleft(), Unanalysed):
                yield [name]
            yield map(partial(_placed, name), extractions)
        while waiting:
            left = waiting.popleft()
            if isinstance(left, str):
                left = Unanalysed(Place(left), Failure.transient("the extractor gave no answer"))
            yield [left]


def _placed(name: str, extraction: Extraction) -> Parsed | Unanalysed:
    place = Place(name, extraction.members)
    if extraction.failure:
        return Unanalysed(place, extraction.failure, extraction.sha256)
    return Parsed(place, extraction)
