"""Where sites and the coordinator meet: who is available, and the round that is open.

Nothing here outlives the process, and nothing needs to.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Set
from dataclasses import dataclass

from fedra.aggregator import audit
from fedra.aggregator.members import Members
from fedra.aggregator.runs import Run, RunEndedError
from fedra.learning.rounds import Answer, pick_sites, task_seed
from fedra.rpc.blobs import Blob
from fedra.v1.federation_pb2 import PullTaskRequest, ReleaseNotice, Task

log = logging.getLogger(__name__)

_MAX_REASON = 300
_MAX_SKIPPED_ROUNDS = 64


@dataclass(frozen=True)
class AvailableSites:
    """The members that a round can count on. Each set holds the one after it."""

    eligible: Set[str]
    """The active members that have not refused the run. The default quorum is a majority of these."""
    online: Set[str]
    """Those that have called since they joined, and since they last missed a deadline."""
    selectable: Set[str]
    """Those that are not left out for missing deadlines again and again."""


@dataclass
class SiteState:
    """What the aggregator has heard from one site since it started."""

    last_seen: str = ""
    absence: str = "has not called yet"
    refusal: str = ""
    refused_run: int = 0
    """0 stands for all runs."""
    missed_deadlines: int = 0
    skip_rounds: int = 0
    """It doubles with each miss in a row, so that stalling costs a run only a few deadlines."""
    damaged_records: int = 0

    def refuses(self, run_id: int) -> bool:
        return bool(self.refusal) and self.refused_run in (0, run_id)

    @property
    def sitting_out(self) -> str:
        """Why the site does not train, or nothing."""
        if self.refusal or self.absence:
            return self.refusal or self.absence
        if self.skip_rounds:
            missed = f"missed {self.missed_deadlines} deadlines in a row"
            return f"{missed}, and is left out of {self.skip_rounds} more rounds"
        return ""


class SiteAvailability:
    """Each member's state. The caller does the locking."""

    def __init__(self, members: Members) -> None:
        self._members = members
        # After a restart all count as online, or the quickest would have a round to themselves.
        self._states = {member.name: SiteState(absence="") for member in members}

    def state_of(self, site: str) -> SiteState:
        if site not in self._states:
            self._states[site] = SiteState()
        return self._states[site]

    def note_call(self, site: str, request: PullTaskRequest) -> bool:
        """Note a site's call, and say whether it may have changed who is available."""
        state = self.state_of(site)
        refusal = request.refusal.reason[:_MAX_REASON], request.refusal.run
        changed = bool(state.absence) or (state.refusal, state.refused_run) != refusal
        state.last_seen = audit.now()
        state.absence = ""
        state.refusal, state.refused_run = refusal
        state.damaged_records = request.damaged_records
        return changed

    def note_closed_round(self, number: int, answered: Set[str], missed: Set[str]) -> None:
        for site, state in self._states.items():
            state.skip_rounds = max(state.skip_rounds - 1, 0)
            if site in answered:
                state.missed_deadlines = state.skip_rounds = 0
            elif site in missed:
                state.absence = f"missed the deadline of round {number}"
                if state.missed_deadlines:
                    state.skip_rounds = min(2**state.missed_deadlines, _MAX_SKIPPED_ROUNDS)
                state.missed_deadlines += 1

    def available(self, run_id: int) -> AvailableSites:
        eligible = {site for site in self._members.active() if not self.state_of(site).refuses(run_id)}
        online = {site for site in eligible if not self.state_of(site).absence}
        selectable = {site for site in online if not self.state_of(site).skip_rounds}
        return AvailableSites(eligible, online, selectable)


class OpenRound:
    """One round: whom it asks, what it has heard, and when it may close. It knows no threads or clocks."""

    def __init__(self, run: Run, weights: Blob) -> None:
        self.run = run
        self.weights = weights
        self.number = run.open_round
        self.trains = self.number <= run.settings.rounds
        self.id = hashlib.sha256(f"{run.id} {self.number} ".encode() + weights.sha256).digest()
        self.answers: dict[str, Answer] = {}
        self.asked: set[str] = set()
        self.quorum = 0
        self.deadline: float | None = None
        """Set once enough sites are there to begin."""
        self._asked_in_time: set[str] = set()

    def task_for(self, site: str) -> Task:
        return Task(
            id=self.id,
            run=self.run.id,
            round=self.number,
            seed=task_seed(self.run.settings.seed, self.number, site),
            trains=self.trains,
            plan_json=self.run.plan_json,
        )

    def awaits(self, site: str) -> bool:
        return site in self.asked and site not in self.answers

    @property
    def awaited(self) -> list[str]:
        return sorted(self.asked - self.answers.keys())

    @property
    def missed(self) -> set[str]:
        return self._asked_in_time - self.answers.keys()

    def ask(self, sites: AvailableSites, now: float) -> None:
        """Pick among the selectable sites. Without a quorum among them, or past the deadline, ask more."""
        settings = self.run.settings
        answered = self.answers.keys()
        self.quorum = settings.quorum_among(len(sites.eligible | answered))
        if self.deadline is None:
            if len(sites.online) < self.quorum:
                return
            self.deadline = now + settings.deadline
        if now >= self.deadline:
            self.asked = answered | sites.online
            return
        pool = answered | sites.selectable
        if len(pool) < self.quorum:
            pool = answered | sites.online
        count = settings.sites_per_round if self.trains else None
        self.asked = set(pick_sites(pool, count, settings.seed, self.number))
        self._asked_in_time = self.asked

    def may_close(self, now: float) -> bool:
        """With a quorum, when all who were asked have answered or the deadline has passed."""
        if self.deadline is None or len(self.answers) < self.quorum:
            return False
        return now >= self.deadline or self.asked <= self.answers.keys()

    def shortfall(self, sites: AvailableSites, now: float) -> str:
        """Why the round cannot close in the ordinary way, or nothing."""
        able = len(sites.online | self.answers.keys())
        if able < self.quorum:
            return f"waiting for sites: {able} can train, and the quorum is {self.quorum}"
        if self.deadline is not None and now >= self.deadline:
            late = ", ".join(self.awaited[:10])
            return f"waiting for {late}: {len(self.answers)} answered, and the quorum is {self.quorum}"
        return ""

    def clear_updates(self) -> None:
        """Let go of the updates, which a call that still holds the round would keep in memory."""
        self.asked = set()
        self.answers = {}


class RoundExchange:
    """Hands the open round to the sites' calls, and their answers to the coordinator."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._availability = SiteAvailability(members)
        self._notice: ReleaseNotice | None = None
        self._round: OpenRound | None = None
        self._ended_run = 0
        self._closed = False
        self._lock = threading.Lock()
        self._for_sites = threading.Condition(self._lock)
        self._for_coordinator = threading.Condition(self._lock)

    def available(self, run_id: int) -> AvailableSites:
        with self._lock:
            return self._availability.available(run_id)

    def state_of(self, site: str) -> SiteState:
        with self._lock:
            return self._availability.state_of(site)

    def awaited(self) -> list[str]:
        with self._lock:
            return self._round.awaited if self._round else []

    def pull(
        self, site: str, request: PullTaskRequest, seconds: float
    ) -> tuple[OpenRound | None, ReleaseNotice | None]:
        """Wait for a round that needs this site, or for a notice that it has not seen."""

        def has_news() -> bool:
            if self._closed or self._members.is_revoked(site):
                return True
            return bool(self._round_needing(site, request) or self._unseen_notice(request))

        with self._lock:
            if self._availability.note_call(site, request):
                self._for_coordinator.notify()
            self._for_sites.wait_for(has_news, seconds)
            return self._round_needing(site, request), self._unseen_notice(request)

    def _round_needing(self, site: str, request: PullTaskRequest) -> OpenRound | None:
        current = self._round
        if current is None or not current.awaits(site) or not self._members.is_active(site):
            return None
        refuses = request.refusal.reason and request.refusal.run in (0, current.run.id)
        return None if refuses else current

    def _unseen_notice(self, request: PullTaskRequest) -> ReleaseNotice | None:
        notice = self._notice
        return notice if notice and notice.sequence > request.notice_sequence else None

    def round_awaiting(self, site: str, task_id: bytes) -> OpenRound | None:
        current = self._round
        return current if current and current.id == task_id and current.awaits(site) else None

    def answer(self, site: str, task_id: bytes, answer: Answer) -> bool:
        """Take a site's first answer to the open round, and no other."""
        with self._lock:
            current = self.round_awaiting(site, task_id)
            if current is None:
                return False
            current.answers[site] = answer
            if len(current.answers) >= len(current.asked) or time.monotonic() >= (current.deadline or 0):
                self._for_coordinator.notify()
            return True

    def collect(self, current: OpenRound, on_wait: Callable[[str], None]) -> dict[str, Answer]:
        """Hold a round open until it may close. `on_wait` hears why it is held up, or nothing."""
        with self._lock:
            self._round = current
            try:
                self._await_answers(current, on_wait)
            finally:
                self._round = None
            self._availability.note_closed_round(current.number, current.answers.keys(), current.missed)
        for site in sorted(current.missed):
            log.warning("%s missed the deadline of round %d", site, current.number, extra={"site": site})
        answers = current.answers
        current.clear_updates()
        return answers

    def _await_answers(self, current: OpenRound, on_wait: Callable[[str], None]) -> None:
        while not (self._closed or self._ended_run == current.run.id):
            now = time.monotonic()
            sites = self._availability.available(current.run.id)
            for site in [site for site in current.answers if not self._members.is_active(site)]:
                del current.answers[site]
            asked_before = current.asked
            current.ask(sites, now)
            if current.may_close(now):
                return
            if current.asked != asked_before:
                self._for_sites.notify_all()
            on_wait(self._delay(current, sites, now))
            seconds_left = (current.deadline or now) - now
            self._for_coordinator.wait(seconds_left if seconds_left > 0 else None)
        raise RunEndedError

    def _delay(self, current: OpenRound, sites: AvailableSites, now: float) -> str:
        shortfall = current.shortfall(sites, now)
        if not shortfall:
            return ""
        absent = sorted(self._members.active() - sites.online)[:5]
        reasons = [f"{site} sits out: {self._availability.state_of(site).sitting_out}" for site in absent]
        return "; ".join([shortfall, *reasons])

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
        with self._lock:
            self._for_sites.notify_all()
            self._for_coordinator.notify()
