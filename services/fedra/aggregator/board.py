"""Where sites and the coordinator meet. Nothing here outlives the process, and nothing needs to."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from fedra.aggregator import audit
from fedra.aggregator.members import Members
from fedra.aggregator.round import Answer, Round
from fedra.aggregator.runs import RunEndedError
from fedra.v1.federation_pb2 import PullTaskRequest, ReleaseNotice

_MAX_REASON = 300


@dataclass
class Presence:
    last_seen: str = ""
    sitting_out: str = ""
    sits_out_run: int = 0
    """The run that `sitting_out` holds for, or 0 for all."""


class Board:
    """A site is counted on until it refuses or misses a deadline, and again from its next call.

    After a restart every member is counted on, so that the quickest sites cannot have a round to themselves.
    """

    def __init__(self, members: Members) -> None:
        self._members = members
        self._notice: ReleaseNotice | None = None
        self._presences = {member.name: Presence() for member in members}
        self._round: Round | None = None
        self._ended_run = 0
        self._closed = False
        lock = threading.Lock()
        self._for_sites, self._for_coordinator = threading.Condition(lock), threading.Condition(lock)

    def presence(self, site: str) -> Presence:
        return self._presences.get(site, Presence())

    def available(self, run_id: int) -> set[str]:
        return {
            site
            for site, seen in list(self._presences.items())
            if self._members.is_active(site) and not (seen.sitting_out and seen.sits_out_run in (0, run_id))
        }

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
            before = self._presences.get(site)
            self._presences[site] = seen = Presence(audit.now(), refusal.reason[:_MAX_REASON], refusal.run)
            if not before or (before.sitting_out, before.sits_out_run) != (
                seen.sitting_out,
                seen.sits_out_run,
            ):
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
            for site in current.asked - current.answers.keys():
                missed = f"missed the deadline of round {current.number}"
                self._presences[site] = Presence(self.presence(site).last_seen, missed)
        return dict(sorted(current.answers.items()))

    def _await_answers(self, current: Round, waiting: Callable[[str], None]) -> None:
        while not (self._closed or self._ended_run == current.run.id):
            now, available = time.monotonic(), self.available(current.run.id)
            for site in [site for site in current.answers if not self._members.is_active(site)]:
                del current.answers[site]
            if current.ask(available, now):
                self._for_sites.notify_all()
            if current.may_close(now):
                return
            shortfall = current.shortfall(available, now)
            waiting(shortfall and "; ".join([shortfall, *self._absences(available)[:5]]))
            timed = current.deadline is not None and now < current.deadline
            self._for_coordinator.wait(current.deadline - now if current.deadline and timed else None)
        raise RunEndedError

    def _absences(self, available: set[str]) -> list[str]:
        absent = (
            site for site in sorted(self._presences.keys() - available) if self._members.is_active(site)
        )
        return [f"{site} sits out: {self._presences[site].sitting_out}" for site in absent]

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
