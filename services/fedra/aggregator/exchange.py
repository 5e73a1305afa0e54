"""Which members a round can count on. It lives in memory, and its caller does the locking."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from fedra.aggregator import audit
from fedra.aggregator.members import Members
from fedra.aggregator.runs import Run, RunEndedError
from fedra.learning.recipes import RunSettings
from fedra.learning.reports import Report
from fedra.learning.rounds import Update, pick_sites, seed_for
from fedra.rpc.blobs import Blob
from fedra.v1.federation_pb2 import PullTaskRequest, Refusal, ReleaseNotice, Task

_MAX_REASON = 300
_LONGEST_BENCH = 64


@dataclass(frozen=True)
class Attendance:
    """Each set holds the one after it."""

    willing: Set[str]
    """The active members that have not refused the run. The default quorum is a majority of these."""
    present: Set[str]
    """Those that have called since they joined, and since they last missed a deadline."""
    prompt: Set[str]
    """Those that are not benched for missing deadlines again and again."""


@dataclass
class _Presence:
    last_seen: str = ""
    absence: str = "has not called yet"
    refusal: str = ""
    refused_run: int = 0
    misses: int = 0
    benched_for: int = 0
    """Rounds. It doubles with each miss in a row, so that stalling costs a run only a few deadlines."""

    def refuses(self, run_id: int) -> bool:
        return bool(self.refusal) and self.refused_run in (0, run_id)


class SiteAvailability:
    def __init__(self, members: Members) -> None:
        self._members = members
        # After a restart all count as present, or the quickest would have a round to themselves.
        self._presences = {member.name: _Presence(absence="") for member in members}

    def called(self, site: str, refusal: Refusal) -> bool:
        """Note a site's call, and say whether it may have changed the attendance."""
        seen, reason = self._of(site), refusal.reason[:_MAX_REASON]
        changed = bool(seen.absence) or (seen.refusal, seen.refused_run) != (reason, refusal.run)
        seen.last_seen, seen.absence, seen.refusal, seen.refused_run = audit.now(), "", reason, refusal.run
        return changed

    def round_closed(self, number: int, answered: Set[str], missed: Set[str]) -> None:
        for site, seen in self._presences.items():
            seen.benched_for = max(seen.benched_for - 1, 0)
            if site in answered:
                seen.misses = seen.benched_for = 0
            elif site in missed:
                seen.absence = f"missed the deadline of round {number}"
                seen.benched_for = min(2**seen.misses, _LONGEST_BENCH) if seen.misses else 0
                seen.misses += 1

    def attendance(self, run_id: int) -> Attendance:
        willing = {site for site in self._members.active() if not self._of(site).refuses(run_id)}
        present = {site for site in willing if not self._of(site).absence}
        return Attendance(willing, present, {site for site in present if not self._of(site).benched_for})

    def last_seen(self, site: str) -> str:
        return self._of(site).last_seen

    def sitting_out(self, site: str) -> str:
        seen = self._of(site)
        benched = (
            f"missed {seen.misses} deadlines in a row, and is left out of {seen.benched_for} more rounds"
        )
        return seen.refusal or seen.absence or (benched if seen.benched_for else "")

    def _of(self, site: str) -> _Presence:
        return self._presences.get(site) or self._presences.setdefault(site, _Presence())


@dataclass(frozen=True)
class Answer:
    """A site's reply: a report, with an update if the round trains; or the fault that it had."""

    report: Report | None = None
    update: Update | None = None
    fault: str | None = None


class OpenRound:
    def __init__(self, run: Run, weights: Blob) -> None:
        self.run, self.weights = run, weights
        self.number = run.committed + 1
        self.trains = self.number <= run.settings.rounds
        self.id = hashlib.sha256(f"{run.id} {self.number} ".encode() + weights.sha256).digest()
        self.answers: dict[str, Answer] = {}
        self.asked: set[str] = set()
        self.quorum = 0
        self.deadline: float | None = None
        """Set once enough sites are there to begin."""
        self._asked_in_time: set[str] = set()

    def task_for(self, site: str) -> Task:
        seed = seed_for(self.run.settings.seed, self.number, site)
        return Task(
            id=self.id, run=self.run.id, round=self.number, seed=seed, trains=self.trains,
            plan_json=self.run.plan_json,
        )  # fmt: skip

    def awaits(self, site: str) -> bool:
        return site in self.asked and site not in self.answers

    @property
    def missed(self) -> set[str]:
        return self._asked_in_time - self.answers.keys()

    def ask(self, sites: Attendance, now: float) -> None:
        """Pick K among the prompt sites. Without a quorum among them, or past the deadline, ask more."""
        settings, answered = self.run.settings, self.answers.keys()
        self.quorum = quorum(settings, len(sites.willing | answered))
        if self.deadline is None:
            if len(sites.present) < self.quorum:
                return
            self.deadline = now + settings.deadline
        if now >= self.deadline:
            self.asked = answered | sites.present
            return
        pool = answered | sites.prompt
        if len(pool) < self.quorum:
            pool = answered | sites.present
        count = settings.sites_per_round if self.trains else None
        self.asked = set(pick_sites(list(pool), count, settings.seed, self.number)) if count else pool
        self._asked_in_time = self.asked

    def release(self) -> None:
        """Let go of the updates, which a call that still holds the round would keep in memory."""
        self.asked, self.answers = set(), {}

    def may_close(self, now: float) -> bool:
        """With a quorum, when all who were asked have answered or the deadline has passed."""
        if self.deadline is None or len(self.answers) < self.quorum:
            return False
        return now >= self.deadline or self.asked <= self.answers.keys()

    def shortfall(self, sites: Attendance, now: float) -> str:
        """Why the round cannot close in the ordinary way, or nothing."""
        if (count := len(sites.present | self.answers.keys())) < self.quorum:
            return f"waiting for sites: {count} can train, and the quorum is {self.quorum}"
        if self.deadline is not None and now >= self.deadline:
            late = ", ".join(sorted(self.asked - self.answers.keys())[:10])
            return f"waiting for {late}: {len(self.answers)} answered, and the quorum is {self.quorum}"
        return ""


def quorum(settings: RunSettings, willing: int) -> int:
    """As the operator chose, or else a majority: silent attackers cannot stall it, nor fill it alone."""
    most = settings.sites_per_round or max(willing, 2)
    return settings.quorum or min(max(min(willing, most) // 2 + 1, 2), most)


log = logging.getLogger(__name__)


class RoundExchange:
    def __init__(self, members: Members) -> None:
        self._members, self._roster = members, SiteAvailability(members)
        self._notice: ReleaseNotice | None = None
        self._round: OpenRound | None = None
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
    ) -> tuple[OpenRound | None, ReleaseNotice | None]:
        """Wait for a round that needs this site, or a notice that it has not seen."""

        def news() -> tuple[OpenRound | None, ReleaseNotice | None]:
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

    def round_awaiting(self, site: str, task_id: bytes) -> OpenRound | None:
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

    def collect(self, current: OpenRound, waiting: Callable[[str], None]) -> dict[str, Answer]:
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

    def _await_answers(self, current: OpenRound, waiting: Callable[[str], None]) -> None:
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
