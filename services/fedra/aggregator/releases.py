"""The model registry: finished models, their release and their rollback."""

import json
import time
from dataclasses import replace
from enum import StrEnum
from functools import partial

from google.protobuf import json_format

from fedra.aggregator import audit
from fedra.errors import RefusedError, StoreError
from fedra.learning import model_file
from fedra.learning.model import Model
from fedra.runtime.database import Database
from fedra.trust import signing
from fedra.trust.keys import KeyPair
from fedra.v1 import operator_pb2
from fedra.v1.common_pb2 import Judgement
from fedra.v1.federation_pb2 import ReleaseNotice


class ModelStatus(StrEnum):
    """How far a finished model has come."""

    FAILED_GATE = "failed-gate"
    CANDIDATE = "candidate"
    RELEASED = "released"
    CURRENT = "current"
    """The release that the latest notice names. It is stored as released."""


class Releases:
    """The finished models, and the signed notices that say which of them is current."""

    def __init__(self, database: Database, signer: KeyPair) -> None:
        self._database = database
        self._sign = partial(signing.sign, signer)

    def add(self, run_id: int, model: Model, gate: Judgement) -> int:
        """Register a run's model under the next version."""
        status = ModelStatus.CANDIDATE if gate.passed else ModelStatus.FAILED_GATE
        with self._database.transaction():
            version: int = self._database.value("SELECT coalesce(max(version), 0) + 1 FROM models")
            figures = json.dumps(dict(model.metrics))
            file = model_file.dump(replace(model, version=version))
            row = version, run_id, status, figures, json_format.MessageToJson(gate), file
            self._database.run("INSERT INTO models VALUES (?, ?, ?, ?, ?, ?)", *row)
            audit.record(self._database, f"model-{status}", version=version, reasons=list(gate.reasons))
        return version

    def approve(self, version: int, by: str) -> None:
        with self._database.transaction():
            status = self._status(version)
            if status != ModelStatus.CANDIDATE:
                raise RefusedError(f"model {version} is {status}: only a candidate can be approved")
            if self._database.value("SELECT 1 FROM notices WHERE version > ?", version):
                raise RefusedError(f"model {version} is older than a release, and was not judged against it")
            signed = model_file.dump(model_file.parse(self.file(version)).model, self._sign)
            self._database.run(
                "UPDATE models SET status = ?, file = ? WHERE version = ?",
                ModelStatus.RELEASED,
                signed,
                version,
            )
            self._announce(version, "model-released", by)

    def roll_back(self, version: int, by: str) -> None:
        with self._database.transaction():
            self._announce(version, "model-rolled-back", by)

    def notice(self) -> ReleaseNotice | None:
        rows = self._database.run("SELECT * FROM notices ORDER BY sequence DESC LIMIT 1")
        return ReleaseNotice(**rows[0]) if rows else None

    def file(self, version: int) -> bytes:
        self._status(version)
        content: bytes = self._database.value("SELECT file FROM models WHERE version = ?", version)
        return content

    def released_file(self, version: int) -> bytes:
        if self._status(version) != ModelStatus.RELEASED:
            raise RefusedError(f"model {version} was never released")
        return self.file(version)

    def version_of(self, run_id: int) -> int:
        return self._database.value("SELECT version FROM models WHERE run = ?", run_id) or 0

    def models(self) -> list[operator_pb2.Model]:
        notice = self.notice()
        rows = self._database.run("SELECT version, run, status, figures, gate FROM models ORDER BY version")
        return [
            operator_pb2.Model(
                version=version,
                run=run,
                status=ModelStatus.CURRENT if notice and notice.version == version else status,
                figures=json.loads(figures),
                gate=json_format.Parse(gate, Judgement()),
            )
            for version, run, status, figures, gate in rows
        ]

    def earlier_judgements(self) -> list[Judgement]:
        return [
            model.gate
            for model in self.models()
            if model.status in (ModelStatus.RELEASED, ModelStatus.CURRENT)
        ]

    def _status(self, version: int) -> str:
        status: str | None = self._database.value("SELECT status FROM models WHERE version = ?", version)
        if status is None:
            raise RefusedError(f"there is no model {version}")
        return status

    def _announce(self, version: int, event: str, by: str) -> None:
        digest = model_file.parse(self.released_file(version)).digest
        last = self.notice()
        # Drawn from the clock, the sequence keeps growing after a restore from an older backup.
        sequence = max(time.time_ns() // 1_000_000, last.sequence + 1 if last else 0)
        signature = self._sign(signing.notice(sequence, version, digest))
        self._database.run("INSERT INTO notices VALUES (?, ?, ?, ?)", sequence, version, digest, signature)
        audit.record(self._database, event, version=version, digest=digest.hex(), by=by)


def verify_models(database: Database) -> None:
    """Raise unless each model's file is intact, and its row and its notices agree with it."""
    for version, status, figures, gate in database.run("SELECT version, status, figures, gate FROM models"):
        ModelStatus(status)
        json_format.Parse(gate, Judgement())
        stored = model_file.parse(database.value("SELECT file FROM models WHERE version = ?", version))
        query = "SELECT 1 FROM notices WHERE version = ? AND model_digest != ?"
        if json.loads(figures) != stored.model.metrics or database.value(query, version, stored.digest):
            raise StoreError(f"the records of model {version} disagree with its file")
