"""Drives the running run, one committed round after another."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from fedra.aggregator.defense_client import DefenseClient
from fedra.aggregator.exchange import Answer, OpenRound, RoundExchange
from fedra.aggregator.releases import Releases
from fedra.aggregator.runs import Run, RunEndedError, Runs, RunState, SavedCheckpoint
from fedra.aggregator.telemetry import Telemetry
from fedra.errors import FedraError, RefusedError, StoreError
from fedra.learning import model_file
from fedra.learning.recipes import RunSettings
from fedra.learning.reports import Report
from fedra.learning.rounds import (
    Checkpoint,
    Decision,
    RoundRecord,
    Verdict,
    accepted_reports,
    apply_decision,
    dump_state,
    finalise_model,
    load_state,
)
from fedra.rpc.blobs import Blob
from fedra.runtime.database import Database
from fedra.runtime.retry import backoff

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class _ReopenError(Exception):
    """A site that answered has since been suspended or revoked, so the round starts over without it."""


class Coordinator:
    """All that it needs to go on is in the database, so a restart simply opens the next round again."""

    def __init__(
        self,
        database: Database,
        releases: Releases,
        board: RoundExchange,
        defense: DefenseClient,
        telemetry: Telemetry,
        stopping: threading.Event,
        federation: str,
        auto_release: bool,
    ) -> None:
        self.runs = Runs(database)
        self.waiting_for = ""
        self.changes = 0
        """Counts the times that a run has come to look different to its operator."""
        self._changed = threading.Condition()
        self._database, self._releases, self._board, self._defense = database, releases, board, defense
        self._telemetry, self._stopping = telemetry, stopping
        self._federation, self._auto_release = federation, auto_release

    def start(self, settings: RunSettings, by: str) -> int:
        self.runs.refuse_second()
        parent = self._releases.released_file(settings.start_from) if settings.start_from else b""
        run_id = self.runs.start(settings, *self._defense.prepare(settings, parent), by)
        log.info("run %d started: %d rounds", run_id, settings.rounds)
        self.notify()
        return run_id

    def stop(self, by: str) -> int:
        with self._database.transaction():
            if (run := self.runs.running()) is None:
                raise RefusedError("no run is running")
            self.runs.end(run, RunState.STOPPED, by=by)
        self._board.end_run(run.id)
        self.notify()
        return run.id

    def announce(self) -> None:
        """Tell the sites which release is current."""
        notice = self._releases.notice()
        self._board.announce(notice)
        self._telemetry.version.set(notice.version if notice else 0)

    def notify(self) -> None:
        with self._changed:
            self.changes += 1
            self._changed.notify_all()

    def await_change(self, seen: int, seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.changes != seen or self._stopping.is_set(), seconds)

    def drive(self) -> None:
        """Work on whichever run is running, until the service stops."""
        while not self._stopping.is_set():
            seen = self.changes
            if (run := self.runs.running()) is None:
                self.await_change(seen)
            else:
                self._telemetry.running.set(1)
                self._telemetry.progress.set_to_current_time()
                self._telemetry.round.set(run.committed)
                try:
                    self._complete(run)
                except RunEndedError:
                    log.info("left run %d", run.id)
                self._telemetry.running.set(0)
                self._wait_for("")
                self.notify()

    def _complete(self, run: Run) -> None:
        try:
            saved = self._patiently(run, lambda: self.runs.checkpoint(run))
            while run.committed < run.settings.rounds:
                with suppress(_ReopenError):
                    saved = self._train(run, saved)
                    run = replace(run, committed=run.committed + 1)
                    self.notify()
            self._finish(run, saved)
        except FedraError as error:
            log.error("run %d failed: %s", run.id, error)
            reason = str(error)
            self._patiently(run, lambda: self.runs.end(run, RunState.FAILED, reason))

    def _train(self, run: Run, saved: SavedCheckpoint) -> SavedCheckpoint:
        """One round, from its opening to its commit."""
        started = time.monotonic()
        record, result = self._decide(run, saved)
        following = SavedCheckpoint(run.plan.network.dump(result.weights), dump_state(result.defense))

        def commit() -> None:
            with self._database.transaction():
                self._require_active(verdict.site for verdict in record.verdicts)
                self.runs.commit(run, record, following)

        self._patiently(run, commit)
        self._telemetry.committed(run, record, time.monotonic() - started)
        return following

    def _decide(self, run: Run, saved: SavedCheckpoint) -> tuple[RoundRecord, Checkpoint]:
        """Collect the updates, have the defence judge them, and average. They are freed on return."""
        plan, current = run.plan, OpenRound(run, Blob(saved.weights))
        answers = self._board.collect(current, self._wait_for)
        updates = [answer.update for answer in answers.values() if answer.update]
        start = Checkpoint(plan.network.load(saved.weights), load_state(saved.defense))

        def judge() -> Decision:
            self._require_active(answers)
            if not updates:
                return Decision([], start.defense)
            return self._defense.inspect(run, current.weights, saved.defense, updates)

        decision = self._patiently(run, judge)
        faulty = [Verdict(site, False, 0, {}, (one.fault,)) for site, one in answers.items() if one.fault]
        verdicts = sorted([*decision.verdicts, *faulty], key=lambda verdict: verdict.site)
        figures = finalise_model(plan, start.weights, accepted_reports(_reports(answers), verdicts)).metrics
        return RoundRecord(current.number, verdicts, figures), apply_decision(start, updates, decision)

    def _finish(self, run: Run, saved: SavedCheckpoint) -> None:
        """Have the sites score the last weights, set the threshold, and put the model to the gate."""
        answers = self._board.collect(OpenRound(run, Blob(saved.weights)), self._wait_for)
        reports = accepted_reports(_reports(answers), self.runs.verdicts(run.id, run.committed))
        lineage: dict[str, str | int] = {
            "federation": self._federation,
            "run": run.id,
            "rounds": run.committed,
        }
        lineage |= {"defense": run.defense, "parent": run.settings.start_from or 0}
        model = replace(
            finalise_model(run.plan, run.plan.network.load(saved.weights), reports), lineage=lineage
        )
        earlier = self._releases.earlier_judgements()
        gate = self._patiently(run, lambda: self._defense.gate(model_file.dump(model), earlier))

        def register() -> int:
            with self._database.transaction():
                self.runs.end(run, RunState.FINISHED)
                version = self._releases.add(run.id, model, gate)
                if gate.passed and self._auto_release:
                    self._releases.approve(version, by="auto_release")
            return version

        version = self._patiently(run, register)
        self.announce()
        if not gate.passed:
            log.warning(
                "run %d finished, but model %d failed the gate: %s", run.id, version, "; ".join(gate.reasons)
            )
        else:
            fate = "is released" if self._auto_release else f"awaits `fedra models approve {version}`"
            log.info("run %d finished: model %d passed the gate and %s", run.id, version, fate)

    def _patiently(self, run: Run, step: Callable[[], Result]) -> Result:
        """Repeat a step while the defense service or the disk fails it: the operator can mend either."""
        for pause in backoff(longest=2):
            try:
                result = step()
            except FedraError as error:
                culprit = "the disk" if isinstance(error, StoreError) else "the defense service"
                self._wait_for(f"waiting for {culprit}: {error}")
            else:
                self._wait_for("")
                return result
            if self._stopping.wait(pause) or self._ended(run):
                break
        raise RunEndedError

    def _require_active(self, sites: Iterable[str]) -> None:
        if not self._board.all_active(sites):
            raise _ReopenError

    def _ended(self, run: Run) -> bool:
        latest = self.runs.running()
        return latest is None or latest.id != run.id

    def _wait_for(self, reason: str) -> None:
        if reason != self.waiting_for:
            self.waiting_for = reason
            self._telemetry.waiting.set(bool(reason))
            if reason:
                log.info("%s", reason)
            self.notify()


def _reports(answers: Mapping[str, Answer]) -> dict[str, Report]:
    return {site: answer.report for site, answer in answers.items() if answer.report}
