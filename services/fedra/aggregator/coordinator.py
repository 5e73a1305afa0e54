"""The coordinator: it takes the running run through its rounds, and then to the gate."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from fedra.aggregator.exchange import OpenRound, RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.releases import Releases
from fedra.aggregator.runs import Run, RunEndedError, Runs
from fedra.aggregator.telemetry import Telemetry
from fedra.errors import FedraError, InternalError, RefusedError, StoreError, UnavailableError
from fedra.learning import model_file
from fedra.learning.model import Model
from fedra.learning.recipes import RunSettings
from fedra.learning.rounds import (
    Answers,
    Checkpoint,
    Decision,
    RoundRecord,
    close_round,
    decide,
    finalise_model,
)
from fedra.rpc.baselines import obtain_baseline
from fedra.rpc.defense_client import DefenseClient
from fedra.rpc.messages import RunState, SavedCheckpoint
from fedra.runtime.database import Database
from fedra.runtime.faults import fault_point
from fedra.runtime.retry import StoppedError, retry
from fedra.v1.common_pb2 import Judgement

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStatus:
    """What the running run waits for, if anything."""

    message: str = ""
    stuck: bool = False
    """Whether the operator must act: time alone will not mend it."""


def _retried(
    step: Callable[Concatenate["Coordinator", Run, Arguments], Result],
) -> Callable[Concatenate["Coordinator", Run, Arguments], Result]:
    """Repeat a step while the defense service or the disk fails it, since the operator can mend either."""

    @wraps(step)
    def repeat(self: "Coordinator", run: Run, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result = retry(
            partial(step, self, run, *args, **kwargs),
            errors=FedraError,
            longest_pause=2,
            on_error=partial(self._note_failure, run),
            stopping=self._stopping,
        )
        self._set_status()
        return result

    return repeat


class Coordinator:
    """Drives one run at a time. Its state is in the database, so a restart simply opens the next round."""

    def __init__(
        self,
        database: Database,
        members: Members,
        releases: Releases,
        exchange: RoundExchange,
        defense: DefenseClient,
        telemetry: Telemetry,
        stopping: threading.Event,
        federation: str,
        auto_release: bool,
    ) -> None:
        self.runs = Runs(database)
        self.status = RunStatus()
        self.changes = 0
        """Counts the times that a run has come to look different to its operator."""
        self._changed = threading.Condition()
        self._database = database
        self._members = members
        self._releases = releases
        self._exchange = exchange
        self._defense = defense
        self._telemetry = telemetry
        self._stopping = stopping
        self._federation = federation
        self._auto_release = auto_release

    def drive(self) -> None:
        """Work on whichever run is running, until the service stops."""
        while not self._stopping.is_set():
            seen = self.changes
            run = self.runs.running()
            if run is None:
                self.await_change(seen)
                continue
            self._telemetry.run_taken_up(run)
            try:
                self._complete(run)
            except (RunEndedError, StoppedError):
                log.info("left run %d", run.id)
            self._telemetry.running.set(0)
            self._set_status()
            self.notify()

    def _complete(self, run: Run) -> None:
        try:
            self._obtain_baseline(run)
            saved = self._load_checkpoint(run)
            while run.committed < run.settings.rounds:
                following = self._run_round(run, saved)
                if following:
                    saved = following
                    run = replace(run, committed=run.committed + 1)
                    self.notify()
            self._finish(run, saved)
        except FedraError as error:
            log.error("run %d failed: %s", run.id, error)
            self._fail(run, str(error))

    def _run_round(self, run: Run, saved: SavedCheckpoint) -> SavedCheckpoint | None:
        """One round. None if it must start over, since a site that answered was suspended or revoked."""
        opened = time.monotonic()
        start = saved.load(run.plan.network)
        answers = self._collect_answers(run, saved)
        decision = self._inspect_updates(run, saved, start, answers)
        if decision is None:
            return None
        record, result = close_round(run.plan, run.open_round, start, answers, decision)
        del answers  # the updates are most of the process's memory
        following = SavedCheckpoint.of(result, run.plan.network)
        if not self._commit_round(run, record, following):
            return None
        self._telemetry.committed(run, record, time.monotonic() - opened)
        return following

    def _collect_answers(self, run: Run, saved: SavedCheckpoint) -> Answers:
        answers = self._exchange.collect(OpenRound(run, saved.weights), self._set_status)
        fault_point("round-collected")
        return answers

    @_retried
    def _inspect_updates(
        self, run: Run, saved: SavedCheckpoint, start: Checkpoint, answers: Answers
    ) -> Decision | None:
        if not self._all_active(answers):
            return None
        inspect = partial(
            self._defense.inspect, run.plan_json, run.defense, run.open_round, run.settings.seed, saved
        )
        decision = decide(start, answers, inspect)
        fault_point("round-decided")
        return decision

    @_retried
    def _commit_round(self, run: Run, record: RoundRecord, following: SavedCheckpoint) -> bool:
        with self._database.transaction():
            if not self._all_active(verdict.site for verdict in record.verdicts):
                return False
            self.runs.commit(run, record, following)
        fault_point("round-committed")
        return True

    def _finish(self, run: Run, saved: SavedCheckpoint) -> None:
        """Have the sites score the last weights, set the threshold, and put the model to the gate."""
        weights = saved.load(run.plan.network).weights
        answers = self._collect_answers(run, saved)
        model = finalise_model(run.plan, weights, answers, self.runs.verdicts(run.id, run.committed))
        model = replace(model, lineage=self._lineage(run))
        gate = self._ask_gate(run, model)
        version = self._register_model(run, model, gate)
        self.announce()
        if gate.passed:
            fate = "is released" if self._auto_release else f"awaits `fedra models approve {version}`"
            log.info("run %d finished: model %d passed the gate and %s", run.id, version, fate)
        else:
            reasons = "; ".join(gate.reasons)
            log.warning("run %d finished, but model %d failed the gate: %s", run.id, version, reasons)

    def _lineage(self, run: Run) -> dict[str, str | int]:
        return {
            "federation": self._federation,
            "run": run.id,
            "rounds": run.committed,
            "defense": run.defense,
            "parent": run.settings.start_from or 0,
        }

    @_retried
    def _ask_gate(self, run: Run, model: Model) -> Judgement:
        gate = self._defense.gate(model_file.dump(model), self._releases.earlier_judgements())
        fault_point("model-judged")
        return gate

    @_retried
    def _register_model(self, run: Run, model: Model, gate: Judgement) -> int:
        with self._database.transaction():
            self.runs.end(run, RunState.FINISHED)
            version = self._releases.add(run.id, model, gate)
            fault_point("model-added")
            if gate.passed and self._auto_release:
                self._releases.approve(version, by="auto_release")
                fault_point("model-approved")
        return version

    @_retried
    def _obtain_baseline(self, run: Run) -> None:
        """The sites fetch it from here, and it sets the threshold."""
        obtain_baseline(run.plan, self._defense)

    @_retried
    def _load_checkpoint(self, run: Run) -> SavedCheckpoint:
        return self.runs.checkpoint(run)

    @_retried
    def _fail(self, run: Run, reason: str) -> None:
        self.runs.end(run, RunState.FAILED, reason)

    def _all_active(self, sites: Iterable[str]) -> bool:
        return all(map(self._members.is_active, sites))

    def _note_failure(self, run: Run, error: BaseException) -> None:
        """Tell the operator why a step is repeated, or leave a run that they have stopped."""
        latest = self.runs.running()
        if latest is None or latest.id != run.id:
            raise RunEndedError
        culprit = "the disk" if isinstance(error, StoreError) else "the defense service"
        is_passing = isinstance(error, UnavailableError) and not isinstance(error, InternalError)
        self._set_status(f"waiting for {culprit}: {error}", stuck=not is_passing)

    def _set_status(self, message: str = "", stuck: bool = False) -> None:
        if message != self.status.message:
            self.status = RunStatus(message, stuck)
            self._telemetry.waiting.set(bool(message))
            if message:
                log.info("%s", message)
            self.notify()

    # What the operator's calls use.

    def start(self, settings: RunSettings, by: str) -> int:
        self.runs.refuse_second()
        parent = self._releases.released_file(settings.start_from) if settings.start_from else b""
        prepared = self._defense.prepare(settings, parent)
        fault_point("run-prepared")
        run_id = self.runs.start(settings, prepared, by)
        fault_point("run-started")
        log.info("run %d started: %d rounds", run_id, settings.rounds)
        self.notify()
        return run_id

    def stop(self, by: str) -> int:
        with self._database.transaction():
            run = self.runs.running()
            if run is None:
                raise RefusedError("no run is running")
            self.runs.end(run, RunState.STOPPED, by=by)
        self._exchange.end_run(run.id)
        self.notify()
        return run.id

    def announce(self) -> None:
        """Tell the sites which release is current."""
        notice = self._releases.notice()
        self._exchange.announce(notice)
        self._telemetry.version.set(notice.version if notice else 0)

    def notify(self) -> None:
        with self._changed:
            self.changes += 1
            self._changed.notify_all()

    def await_change(self, seen: int, seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.changes != seen or self._stopping.is_set(), seconds)
