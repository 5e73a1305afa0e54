"""One open round: whom it asks, what it has heard, and when it may close. It knows no threads or clocks."""

import hashlib
from dataclasses import dataclass

from fedra.aggregator.roster import Attendance
from fedra.aggregator.runs import Run
from fedra.learning.reports import Report
from fedra.learning.rounds import Update, pick_sites, seed_for
from fedra.rpc.blobs import Blob
from fedra.rpc.runs import RunSettings
from fedra.v1.federation_pb2 import Task


@dataclass(frozen=True)
class Answer:
    """A site's reply: a report, with an update if the round trains; or the fault that it had."""

    report: Report | None = None
    update: Update | None = None
    fault: str | None = None


class Round:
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
