"""From the paths that a user names to the PE files in and under them."""

import codecs
import os
import stat
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from fedra.data.cleaning import distinct, refuse_leaks, refuse_unlabelled
from fedra.data.extraction import Candidate, Extract, Parsed, Place, Unanalysed
from fedra.data.reader import Folder, Table, sources
from fedra.data.samples import Samples, matrix
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError
from fedra.extractor.containers import unpack, unreadable
from fedra.extractor.formats import ContainerLimits, mebibytes
from fedra.extractor.pool import Pool

STANDARD_INPUT = "-"


def unpack_paths(paths: Iterable[str], passwords: Sequence[str] = ()) -> Iterator[Candidate | Unanalysed]:
    """Everything under these paths, in their order and then by name, with containers opened."""
    for found in list_files(paths):
        if isinstance(found, Unanalysed):
            yield found
        else:
            yield from unpack(*found, passwords)


def list_files(paths: Iterable[str]) -> Iterator[tuple[str, Path | bytes] | Unanalysed]:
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
    content = sys.stdin.buffer.read(ContainerLimits.member_bytes + 1)
    if len(content) > ContainerLimits.member_bytes:
        reason = f"over the limit of {mebibytes(ContainerLimits.member_bytes)} for standard input: name the file instead"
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


_MAX_WAITING = 2048


def parse_candidates(
    items: Iterable[Candidate | Unanalysed], extract: Extract
) -> Iterator[Parsed | Unanalysed]:
    """One result per item, in order and in flat memory."""
    remaining = iter(items)
    waiting: deque[Place | Unanalysed] = deque()

    def contents(first: Candidate) -> Iterator[Path | bytes]:
        """Ends early when many items wait: an extractor may hold results back until it gets more."""
        waiting.append(first.place)
        yield first.content
        while len(waiting) < _MAX_WAITING and (item := next(remaining, None)):
            if isinstance(item, Candidate):
                waiting.append(item.place)
                yield item.content
            else:
                waiting.append(item)

    for item in remaining:
        if isinstance(item, Unanalysed):
            yield item
            continue
        for extraction in extract(contents(item)):
            while isinstance(place := waiting.popleft(), Unanalysed):
                yield place
            if extraction.error:
                yield Unanalysed(place, "error", extraction.error, extraction.sha256)
            else:
                yield Parsed(place, extraction)
        while waiting:
            left = waiting.popleft()
            yield (
                left
                if isinstance(left, Unanalysed)
                else Unanalysed(left, "error", "the extractor gave no answer")
            )


def load_samples(
    data: Sequence[str],
    label_column: str | None = None,
    ignore: Sequence[str] = (),
    say: Callable[[str], None] = lambda _: None,
) -> Samples:
    """All samples, with the fields that all sources share. `say` hears of what was left out."""
    from fedra.data.tables import read_samples

    parts = []
    for argument in data:
        found = sources(argument)
        parts += [
            read_samples(table.path, label_column, ignore) for table in found if isinstance(table, Table)
        ]
        if not any(isinstance(source, Table) for source in found):
            samples = _read_folders([source for source in found if isinstance(source, Folder)], say)
            if not len(samples):
                raise DataError(
                    f"{argument} has no usable PE file: give one subfolder per label, or LABEL=FOLDER"
                )
            parts.append(samples.select([name for name in PE_FIELDS if name not in ignore]))
    joined = Samples.join(parts)
    refuse_unlabelled(joined.labels)
    joined = distinct(joined, say)
    refuse_leaks(joined)
    return joined


def _read_folders(folders: Sequence[Folder], say: Callable[[str], None]) -> Samples:
    rows, labels = [matrix([], PE_FIELDS)], []
    with Pool() as pool:
        for folder in folders:
            items = (item for path in folder.files() for item in unpack(str(path), path))
            unusable: Counter[str] = Counter()
            examples = {}
            for item in parse_candidates(items, pool.extract):
                if isinstance(item, Parsed):
                    rows.append(matrix([item.extraction.fields], PE_FIELDS))
                    labels.append(folder.label)
                else:
                    unusable[item.reason] += 1
                    examples[item.reason] = item.place
            for reason, count in unusable.items():
                say(f"Left out {count:,} of the {folder.label} files, such as {examples[reason]}: {reason}")
    return Samples(PE_FIELDS, np.concatenate(rows), np.array(labels, dtype=np.str_))
