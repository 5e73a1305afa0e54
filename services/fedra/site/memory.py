"""The one budget for the memory that files take at a site and in its extractor."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from fedra.errors import UnavailableError

TOTAL_BYTES = 1536 << 20
UPLOAD_SHARE = 384 << 20
"""What one caller's uploads may take, over all its calls."""
UNPACKING_BYTES = 1024 << 20
"""A worker's full memory, for a file that a frugal try gave up on. There is room for one at a time."""
WAIT_SECONDS = 20


class BusyError(UnavailableError):
    """The budget has no room just now."""


class MemoryBudget:
    """Shared by all callers. An upload that does not fit is refused, and unpacking waits its turn."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._uploads: Counter[Hashable] = Counter()
        self._queue: list[Account] = []
        """Those who wait for room to unpack, in the order of their turns."""
        self._unpacking: Account | None = None

    def change_uploads(self, caller: Hashable, size: int) -> None:
        """A negative size gives room back."""
        with self._changed:
            if size > 0 and self._uploads[caller] + size > UPLOAD_SHARE:
                raise BusyError("this caller's other uploads take all of its share: try again")
            if size > 0 and size > self._free():
                raise BusyError("the site is busy with other uploads: try again")
            self._uploads[caller] += size
            if not self._uploads[caller]:
                del self._uploads[caller]
            self._changed.notify_all()

    def await_room(self, account: "Account") -> None:
        with self._changed:
            self._queue.append(account)
            try:
                if not self._changed.wait_for(lambda: self._has_turn(account), WAIT_SECONDS):
                    raise BusyError("the site is busy with other large containers: try again")
                self._unpacking = account
            finally:
                self._queue.remove(account)
                self._changed.notify_all()

    def leave_room(self, account: "Account") -> None:
        """Its caller's other calls go to the back, so that callers take turns."""
        with self._changed:
            if self._unpacking is account:
                self._unpacking = None
                self._queue.sort(key=lambda waiting: waiting.caller == account.caller)
                self._changed.notify_all()

    def _has_turn(self, account: "Account") -> bool:
        return self._queue[0] is account and self._free() >= UNPACKING_BYTES

    def _free(self) -> int:
        return TOTAL_BYTES - self._uploads.total() - (UNPACKING_BYTES if self._unpacking else 0)


class Account:
    """What one call holds of the budget. Closing it gives all of that back."""

    def __init__(self, budget: MemoryBudget, caller: Hashable) -> None:
        self.caller = caller
        self.uploaded = 0
        self._budget = budget

    def change_uploads(self, size: int) -> None:
        self._budget.change_uploads(self.caller, size)
        self.uploaded += size

    @contextmanager
    def room(self) -> Iterator[None]:
        """Room to unpack one large file."""
        self._budget.await_room(self)
        try:
            yield
        finally:
            self._budget.leave_room(self)

    def close(self) -> None:
        self._budget.leave_room(self)
        self.change_uploads(-self.uploaded)
