"""Where sites and the coordinator meet. Nothing here outlives the process, and nothing needs to."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from fedra.aggregator.members import Members
from fedra.aggregator.roster import Attendance, Roster
from fedra.aggregator.round import Answer, Round
from fedra.aggregator.runs import RunEndedError
from fedra.v1.federation_pb2 import PullTaskRequest, ReleaseNotice

log = logging.getLogger(__name__)


class Board:
    def __init__(self, members: Members) -> None:
        self._members, self._roster = members, Roster(members)
        self._notice: ReleaseNotice | None = None
        self._round: Round | None = None
        self._ended_run = 0
        self._closed = False
        lock = threading.Lock()
        self._for_sites, self._for_coordinator = threading.Condition(lock), threading.Condition(lock)

    def attendance(self, run_id: int) -> Attendance:
        with self._for_sites:
            return self._roster.attendance(run_id)

    def presence(self, site: str) -> tuple[str, str]:
        """When a site last called, and why it sits out if it does."""
        with self._for_sites:
            return self._roster.last_seen(site), self._roster.sitting_out(site)

    def awaited(self) -> list[str]:
        with self._for_sites:
            return sorted(self._round.asked - self._round.answers.keys()) if self._round else []

    def all_active(self, sites: Iterable[str]) -> bool:
        return all(map(self._members.is_active, sites))

    def pull(
        self, site: str, request: PullTaskRequest, seconds: float
    ) -> tuple[Round | None, ReleaseNotice | None]:
        """Wait for a round that needs this site, or a notice that it has not seen."""

        def news() -> tuple[Round | None, ReleaseNotice | None]:
            current, notice = self._round, self._notice
            willing = current and not (refusal.reason and refusal.run in (0, current.run.id))
            needed = current and willing and current.awaits(site) and self._members.is_active(site)
            unseen = notice and notice.sequence > request.notice_sequence
            return current if needed else None, notice if unseen else None

        refusal = request.refusal
        with self._for_sites:
            if self._roster.called(site, refusal):
                self._for_coordinator.notify()
            self._for_sites.wait_for(
                lambda: self._closed or any(news()) or self._members.is_revoked(site), seconds
            )
            return news()

    def round_awaiting(self, site: str, task_id: bytes) -> Round | None:
        current = self._round
        return current if current and current.id == task_id and current.awaits(site) else None

    def answer(self, site: str, task_id: bytes, answer: Answer) -> bool:
        """Take a site's first answer to the open round, and no other."""
        with self._for_coordinator:
            if current := self.round_awaiting(site, task_id):
                current.answers[site] = answer
                if len(current.answers) >= len(current.asked) or time.monotonic() >= (current.deadline or 0):
                    self._for_coordinator.notify()
            return current is not None

    def collect(self, current: Round, waiting: Callable[[str], None]) -> dict[str, Answer]:
        """Hold a round open until it may close. `waiting` hears why it is held up, or nothing."""
        with self._for_coordinator:
            self._round = current
            try:
                self._await_answers(current, waiting)
            finally:
                self._round = None
            self._roster.round_closed(current.number, current.answers.keys(), current.missed)
        for site in sorted(current.missed):
            log.warning("%s missed the deadline of round %d", site, current.number, extra={"site": site})
        answers = dict(sorted(current.answers.items()))
        current.release()
        return answers

    def _await_answers(self, current: Round, waiting: Callable[[str], None]) -> None:
        while not (self._closed or self._ended_run == current.run.id):
            now, sites, asked = time.monotonic(), self._roster.attendance(current.run.id), current.asked
            for site in [site for site in current.answers if not self._members.is_active(site)]:
                del current.answers[site]
            current.ask(sites, now)
            if current.may_close(now):
                return
            if current.asked != asked:
                self._for_sites.notify_all()
            shortfall = current.shortfall(sites, now)
            absent = sorted(self._members.active() - sites.present)[:5]
            reasons = (f"{site} sits out: {self._roster.sitting_out(site)}" for site in absent)
            waiting(shortfall and "; ".join([shortfall, *reasons]))
            left = (current.deadline or now) - now
            self._for_coordinator.wait(left if left > 0 else None)
        raise RunEndedError

    def announce(self, notice: ReleaseNotice | None) -> None:
        self._notice = notice
        self.wake()

    def end_run(self, run_id: int) -> None:
        self._ended_run = run_id
        self.wake()

    def close(self) -> None:
        self._closed = True
        self.wake()

    def wake(self) -> None:
        """Have everyone look again, as after a change of membership."""
        with self._for_sites:
            self._for_sites.notify_all()
            self._for_coordinator.notify()
