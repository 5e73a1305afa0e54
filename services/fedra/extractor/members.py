"""What a container's reader hands its members to, and the limits that it works within."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import IO

from fedra.data.extraction import Failure, FailureKind
from fedra.data.formats import SEARCHED_BYTES, TAIL_BYTES, image_by_footer, may_hold_program
from fedra.errors import DataError

ONLY_MEMBER = "content"
"""The name of what a compressed file unpacks to."""

_WORK_PER_MEMBER = 1 << 16
"""A member counts as this many bytes of work, beside its content."""
_WORK_PER_NOTICE = 1 << 20
_KEPT_UNRECOGNISED = 32 << 20
"""Of a larger member that starts like nothing, only the end is kept."""


class ContainerError(DataError):
    """A container, or one of its members, is not opened."""

    def __init__(self, reason: str, detail: object = "") -> None:
        self.failure = Failure.permanent(reason, detail)
        super().__init__(str(self.failure))


class DamageError(ContainerError):
    """A container, or one of its members, is not as its format demands."""

    def __init__(self, what: str, detail: object = "") -> None:
        super().__init__(f"damaged {what}", detail)
        self.failure = replace(self.failure, kind=FailureKind.DAMAGED_CONTAINER)


class BudgetExhaustedError(ContainerError):
    """A file has used up its budget, and the rest of it is not opened."""


@dataclass(frozen=True)
class ContainerLimits:
    """How much work one file may cause."""

    depth: int = 8
    """Containers within containers."""
    members: int = 10_000
    total_bytes: int = 1 << 30
    """Like `members`, counted over all containers within one file."""
    member_bytes: int = 256 << 20
    mail_bytes: int = 64 << 20
    list_bytes: int = 32 << 20
    """The imports and sections of all its programs. They are held until the file is answered."""


SCAN_LIMITS = ContainerLimits()
COLLECTION_LIMITS = ContainerLimits(members=100_000, total_bytes=16 << 30, list_bytes=512 << 20)


class Budget:
    """What one file has left to spend. `on_work` hears of the bytes spent, which earn it more time."""

    def __init__(self, limits: ContainerLimits, on_work: Callable[[int], None] = lambda size: None) -> None:
        self.limits = limits
        self.bytes_left = limits.total_bytes
        self._members_left = limits.members
        self._list_bytes_left = limits.list_bytes
        self._on_work = on_work
        self._work = 0

    def spend(self, members: int = 0, size: int = 0) -> None:
        self._members_left -= members
        self.bytes_left -= size
        if self._members_left < 0:
            raise BudgetExhaustedError(f"over the limit of {self.limits.members:,} members")
        if self.bytes_left < 0:
            raise BudgetExhaustedError(self.too_much)
        self._work += size + members * _WORK_PER_MEMBER
        if self._work >= _WORK_PER_NOTICE:
            self._on_work(self._work)
            self._work = 0

    def spend_on_lists(self, size: int) -> None:
        self._list_bytes_left -= size
        if self._list_bytes_left < 0:
            limit = mebibytes(self.limits.list_bytes)
            raise BudgetExhaustedError(f"over the limit of {limit} of imports and sections")

    @property
    def too_much(self) -> str:
        return f"unpacks to more than the limit of {mebibytes(self.limits.total_bytes)}"


class MemberBuffer:
    """One member as it is unpacked. A large one is held whole only if it may hold a program."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._content = io.BytesIO()
        self._limit = min(_KEPT_UNRECOGNISED, budget.limits.member_bytes)
        self._is_recognised: bool | None = None
        self._tail: bytes | None = None
        """Set once the content has been dropped."""

    def write(self, piece: bytes) -> None:
        self._budget.spend(size=len(piece))
        if self._tail is not None:
            self._tail = (self._tail + piece[-TAIL_BYTES:])[-TAIL_BYTES:]
            return
        self._content.write(piece)
        if self._content.tell() > self._limit and self._is_recognised is None:
            self._is_recognised = may_hold_program(io.BytesIO(self._content.getbuffer()[:SEARCHED_BYTES]))
            if self._is_recognised:
                self._limit = self._budget.limits.member_bytes
        if self._content.tell() > self._limit:
            self._tail = bytes(self._content.getbuffer()[-TAIL_BYTES:])
            self._content = io.BytesIO()

    def take(self) -> bytes | ContainerError:
        """The content, which is empty if it was of no interest."""
        if self._tail is None:
            content, self._content = self._content.getvalue(), io.BytesIO()
            return content
        ends_like_zip = b"PK\5\6" in self._tail and any(mark in self._tail for mark in (b"PK\1\2", b"PK\6\7"))
        if self._is_recognised or ends_like_zip or image_by_footer(self._tail):
            return ContainerError(f"over the limit of {mebibytes(self._limit)} per member")
        return b""


def buffered(stream: IO[bytes], budget: Budget) -> bytes | ContainerError:
    """The rest of a stream, as one member."""
    buffer = MemberBuffer(budget)
    while piece := stream.read(1 << 18):
        buffer.write(piece)
    return buffer.take()


@dataclass(frozen=True)
class Members:
    """A reader's way back to the scan of its container."""

    budget: Budget
    passwords: Sequence[str]
    add: Callable[[str, bytes | ContainerError], None]
    """Takes a member's name, with its content or why it has none."""
    add_quietly: Callable[[str, bytes | ContainerError], None]
    """The same for a part that is hardly a file, such as a message's text. If skipped, it is not listed."""

    @property
    def encrypted(self) -> ContainerError:
        return ContainerError("encrypted, and no password opens it" if self.passwords else "encrypted")


def mebibytes(size: int) -> str:
    return f"{size / (1 << 20):g} MiB"
