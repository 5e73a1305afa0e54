"""One open round: whom it asks, what it has heard, and when it may close. It knows no threads or clocks."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass

from fedra.aggregator.runs import Run
from fedra.learning.reports import Report
from fedra.learning.rounds import Update, pick_sites, seed_for
from fedra.rpc.blobs import Blob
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
        self.deadline: float | None = None
        """Set once enough sites are there to begin."""
        self._quorum = run.settings.quorum or 1
        self._picked_from: tuple[Set[str], bool] | None = None

    def task_for(self, site: str) -> Task:
        seed = seed_for(self.run.settings.seed, self.number, site)
        return Task(
            id=self.id, run=self.run.id, round=self.number, seed=seed, trains=self.trains,
            plan_json=self.run.plan_json,
        )  # fmt: skip

    def awaits(self, site: str) -> bool:
        return site in self.asked and site not in self.answers

    def ask(self, available: Set[str], now: float) -> bool:
        """Pick among the sites that can train, and say whether that changed who is asked.

        Past the deadline, a round that lacks its quorum asks everyone.
        """
        pool = available | self.answers.keys()
        if self.deadline is None and len(pool) >= self._quorum:
            self.deadline = now + self.run.settings.deadline
        if self.deadline is None or self._picked_from == (pool, overdue := now >= self.deadline):
            return False
        count = None if overdue or not self.trains else self.run.settings.sites_per_round
        self.asked = set(pick_sites(list(pool), count, self.run.settings.seed, self.number))
        self._picked_from = pool, overdue
        return True

    def may_close(self, now: float) -> bool:
        """With a quorum, when all who were asked have answered or the deadline has passed."""
        if self.deadline is None or len(self.answers) < self._quorum:
            return False
        return now >= self.deadline or self.asked <= self.answers.keys()

    def shortfall(self, available: Set[str], now: float) -> str:
        """Why the round cannot close in the ordinary way, or nothing."""
        if (count := len(available | self.answers.keys())) < self._quorum:
            return f"waiting for sites: {count} can train, and the quorum is {self._quorum}"
        if self.deadline is not None and now >= self.deadline:
            late = ", ".join(sorted(self.asked - self.answers.keys())[:10])
            return (
                f"waiting for {late}: {len(self.answers)} answered in time, and the quorum is {self._quorum}"
            )
        return ""
