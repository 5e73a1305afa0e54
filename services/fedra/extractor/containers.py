"""Finding the PE files in a file or an upload. Containers are opened in memory, and nothing is written."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from fedra.data.extraction import PE_MAGIC, Candidate, Failure, FailureKind, Place, Unanalysed
from fedra.extractor.formats import (
    HEAD_BYTES,
    MAIL,
    SCAN_LIMITS,
    ZIP,
    Budget,
    BudgetExhaustedError,
    ContainerError,
    ContainerLimits,
    Member,
    container_format,
)

NOT_A_PROGRAM = Failure(FailureKind.NOT_PE, "neither a PE file nor a container")


def unpack(
    name: str, content: Path | bytes, passwords: Sequence[str] = (), limits: ContainerLimits = SCAN_LIMITS
) -> Iterator[Candidate | Unanalysed]:
    """At least one item: the file itself, or each member of a container. A path must be a regular file."""
    place = Place(name)
    try:
        yield from _unpack(place, content, passwords, Budget(limits))
    except BudgetExhaustedError as error:
        yield Unanalysed(place, error.failure)
    except OSError as error:
        yield Unanalysed(place, Failure.unreadable(error))


def open_content(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _unpack(
    place: Place, content: Path | bytes, passwords: Sequence[str], budget: Budget
) -> Iterator[Candidate | Unanalysed]:
    with open_content(content) as file:
        head = file.read(HEAD_BYTES)
        kind = container_format(file, head)
        if head.startswith(PE_MAGIC):  # a self-extracting archive is a container too
            yield Candidate(place, content)
        elif kind is None:
            yield Unanalysed(place, NOT_A_PROGRAM)
        if kind is None:
            return
        try:
            yield from _unpack_members(place, kind, file, passwords, budget)
        except BudgetExhaustedError:
            raise
        except ContainerError as error:
            yield Unanalysed(place, error.failure)


def _unpack_members(
    place: Place, kind: str, file: BinaryIO, passwords: Sequence[str], budget: Budget
) -> Iterator[Candidate | Unanalysed]:
    if len(place.members) >= budget.limits.depth:
        raise ContainerError(f"over the limit of {budget.limits.depth} containers within each other")
    empty = True
    for name, content in _read_members(kind, file, passwords, budget):
        inside = place.inside(name or "unnamed part")
        if isinstance(content, ContainerError):
            empty = False
            yield Unanalysed(inside, content.failure)
            continue
        for item in _unpack(inside, content, passwords, budget):
            is_message_text = not name and isinstance(item, Unanalysed) and item.verdict == "skipped"
            if not is_message_text:
                empty = False
                yield item
    if empty:
        yield Unanalysed(place, Failure(FailureKind.NO_CONTENT, "holds no files"))


def _read_members(kind: str, file: BinaryIO, passwords: Sequence[str], budget: Budget) -> Iterator[Member]:
    """Hand a container to its reader. Each is imported on use: it loads slower than a PE file is scanned."""
    if kind == ZIP:
        from fedra.extractor import zips

        return zips.members(file, budget, passwords)
    if kind == MAIL:
        from fedra.extractor import mails

        return mails.members(file, budget)
    raise ContainerError(f"{kind}, which Fedra does not open")
