"""Finding the PE files in a file or an upload. Containers are opened in memory, and nothing is written."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from fedra.data.extraction import PE_MAGIC, Candidate, Place, Unanalysed
from fedra.extractor.formats import (
    HEAD_BYTES,
    MAIL,
    ZIP,
    Budget,
    BudgetExhaustedError,
    ContainerError,
    ContainerLimits,
    container_format,
)

NEITHER = "neither a PE file nor a container"

_DEFAULT_LIMITS = ContainerLimits()


def unpack(
    name: str, content: Path | bytes, passwords: Sequence[str] = (), limits: ContainerLimits = _DEFAULT_LIMITS
) -> Iterator[Candidate | Unanalysed]:
    """At least one item: the file itself, or each member of a container. A path must be a regular file."""
    place = Place(name)
    try:
        yield from _unpack(place, content, passwords, Budget(limits))
    except BudgetExhaustedError as refusal:
        yield Unanalysed(place, "error", str(refusal))
    except OSError as error:
        yield unreadable(place, error)


def unreadable(place: Place, error: OSError) -> Unanalysed:
    return Unanalysed(place, "error", f"cannot be read: {error.strerror}")


def _unpack(
    place: Place, content: Path | bytes, passwords: Sequence[str], budget: Budget
) -> Iterator[Candidate | Unanalysed]:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        head = file.read(HEAD_BYTES)
        kind = container_format(file, head)
        if is_pe := head.startswith(PE_MAGIC):  # and a container too, if it is a self-extracting zip
            yield Candidate(place, content)
        if kind is None:
            if not is_pe:
                yield Unanalysed(place, "skipped", NEITHER)
            return
        try:
            yield from _open(place, kind, file, passwords, budget)
        except BudgetExhaustedError:
            raise
        except ContainerError as refusal:
            yield Unanalysed(place, "error", str(refusal))


def _open(
    place: Place, kind: str, file: BinaryIO, passwords: Sequence[str], budget: Budget
) -> Iterator[Candidate | Unanalysed]:
    if len(place.members) >= budget.limits.depth:
        raise ContainerError(f"over the limit of {budget.limits.depth} containers within each other")
    empty = True
    for name, content in _members(kind, file, passwords, budget):
        inside = place.inside(name or "unnamed part")
        if isinstance(content, ContainerError):
            empty = False
            yield Unanalysed(inside, "error", str(content))
            continue
        for item in _unpack(inside, content, passwords, budget):
            if name or isinstance(item, Candidate) or item.verdict == "error":  # all but a message's text
                empty = False
                yield item
    if empty:
        yield Unanalysed(place, "skipped", "holds no files")


def _members(
    kind: str, file: BinaryIO, passwords: Sequence[str], budget: Budget
) -> Iterator[tuple[str, bytes | ContainerError]]:
    # Imported on first use: the two readers take longer to load than a scan of one PE file does.
    if kind == ZIP:
        from fedra.extractor import zips

        return zips.members(file, budget, passwords)
    if kind == MAIL:
        from fedra.extractor import mails

        return mails.members(file, budget)
    raise ContainerError(f"{kind}, which Fedra does not open")
