"""Runs and their rounds in the database."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from fedra.aggregator import audit
from fedra.errors import RefusedError
from fedra.learning.plan import Plan, parse_plan
from fedra.learning.recipes import RunSettings
from fedra.learning.rounds import RoundRecord, Verdict
from fedra.rpc.blobs import Blob
from fedra.rpc.defense_client import PreparedRun
from fedra.rpc.messages import RunState, SavedCheckpoint
from fedra.runtime.database import Database
from fedra.runtime.faults import fault_point


@dataclass(frozen=True)
class Run:
    """A run's row in the database."""

    id: int
    state: str
    settings: RunSettings
    plan_json: str
    defense: str
    committed: int
    """The number of rounds that are done."""
    remark: str

    @property
    def plan(self) -> Plan:
        return parse_plan(self.plan_json)

    @property
    def open_round(self) -> int:
        """The round that comes next. The one after the last only scores the finished model."""
        return self.committed + 1


class RunEndedError(Exception):
    """The run was stopped while its round was still being worked on."""


class Runs:
    """The stored runs, with their checkpoints and rounds."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, run_id: int | None = None) -> Run | None:
        """A run by its id, or the latest."""
        rows = self._database.run(
            "SELECT * FROM runs WHERE id = coalesce(?, (SELECT max(id) FROM runs))", run_id
        )
        if not rows:
            return None
        run_id, state, settings, *rest = rows[0]
        return Run(run_id, state, RunSettings.parse(settings), *rest)

    def running(self) -> Run | None:
        latest = self.get()
        return latest if latest and latest.state == RunState.RUNNING else None

    def refuse_second(self) -> None:
        if run := self.running():
            raise RefusedError(f"run {run.id} is running: wait for it, or stop it")

    def start(self, settings: RunSettings, prepared: PreparedRun, by: str) -> int:
        with self._database.transaction():
            self.refuse_second()
            row = RunState.RUNNING, settings.model_dump_json(), prepared.plan_json, prepared.defense
            self._database.run("INSERT INTO runs (state, settings, plan, defense) VALUES (?, ?, ?, ?)", *row)
            run_id: int = self._database.value("SELECT last_insert_rowid()")
            self._save(run_id, prepared.checkpoint)
            chosen = settings.model_dump(mode="json", exclude_none=True)
            audit.record(
                self._database, "run-started", run=run_id, by=by, defense=prepared.defense, settings=chosen
            )
        return run_id

    def checkpoint(self, run: Run) -> SavedCheckpoint:
        rows = self._database.run("SELECT weights, defense FROM checkpoints WHERE run = ?", run.id)
        if not rows:
            raise RunEndedError
        return SavedCheckpoint(Blob(rows[0]["weights"]), rows[0]["defense"])

    def commit(self, run: Run, record: RoundRecord, result: SavedCheckpoint) -> None:
        """Store a round's verdicts and its result, all or nothing, and only once."""
        verdicts = [asdict(verdict) for verdict in record.verdicts]
        with self._database.transaction():
            self._update(run, "committed = ?", record.round)
            self._save(run.id, result)
            figures = json.dumps(dict(record.figures))
            self._database.run("INSERT INTO rounds VALUES (?, ?, ?)", run.id, record.round, figures)
            for verdict in verdicts:
                row = run.id, record.round, verdict["site"], json.dumps(verdict)
                self._database.run("INSERT INTO verdicts VALUES (?, ?, ?, ?)", *row)
            accepted = {v.site: v.weight for v in record.verdicts if v.accepted}
            rejected = {v.site: v.reasons for v in record.rejected}
            details = {"run": run.id, "round": record.round, "accepted": accepted, "rejected": rejected}
            audit.record(self._database, "round-committed", **details)

    def end(self, run: Run, state: RunState, remark: str = "", **details: object) -> None:
        with self._database.transaction():
            self._update(run, "state = ?, remark = ?", state, remark)
            self._database.run("DELETE FROM checkpoints WHERE run = ?", run.id)
            audit.record(self._database, f"run-{state}", run=run.id, remark=remark, **details)

    def rounds(self, run_id: int = 0, after: int = 0, site: str = "") -> Iterator[tuple[int, RoundRecord]]:
        """Committed rounds with their run's id: of one run or all, with one site's verdicts or all."""
        query = "SELECT * FROM rounds WHERE ? IN (0, run) AND round > ? ORDER BY run, round"
        for run, number, figures in self._database.run(query, run_id, after):
            verdicts = self.verdicts(run, number, site)
            if verdicts or not site:
                yield run, RoundRecord(number, verdicts, json.loads(figures))

    def verdicts(self, run_id: int, number: int, site: str = "") -> list[Verdict]:
        query = "SELECT verdict FROM verdicts WHERE run = ? AND round = ? AND ? IN ('', site) ORDER BY site"
        stored = (json.loads(row[0]) for row in self._database.run(query, run_id, number, site))
        return [Verdict(**verdict | {"reasons": tuple(verdict["reasons"])}) for verdict in stored]

    def verify(self) -> None:
        """Read every run, checkpoint and round. Raises if one cannot be read."""
        for (run_id,) in self._database.run("SELECT id FROM runs"):
            run = self.get(run_id)
            if run and RunState(run.state) is RunState.RUNNING:
                self.checkpoint(run).load(run.plan.network)
        for _ in self.rounds():
            pass

    def _update(self, run: Run, changes: str, *values: object) -> None:
        """Change a run, provided that it still is as the caller last saw it."""
        unchanged = "id = ? AND state = 'running' AND committed = ?"
        self._database.run(f"UPDATE runs SET {changes} WHERE {unchanged}", *values, run.id, run.committed)
        if not self._database.value("SELECT changes()"):
            raise RunEndedError

    def _save(self, run_id: int, checkpoint: SavedCheckpoint) -> None:
        row = run_id, checkpoint.weights.content, checkpoint.defense
        self._database.run("REPLACE INTO checkpoints VALUES (?, ?, ?)", *row)
        fault_point("checkpoint-saved")
