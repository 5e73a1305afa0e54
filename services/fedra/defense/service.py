"""The defense service."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import grpc
import numpy as np
from pydantic import AfterValidator

from fedra.data.samples import Samples
from fedra.defense import gate, reference
from fedra.defense.gate import Floors
from fedra.defense.rule import DEFENSES, Inspection, defense_named
from fedra.learning import model_file
from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.network import Vector, weights_limit
from fedra.learning.plan import parse_plan
from fedra.learning.recipes import RunSettings, first_model
from fedra.learning.rounds import Update, dump_state, load_state
from fedra.rpc.blobs import Reader, stream
from fedra.rpc.messages import reads_weights, verdict_message
from fedra.rpc.server import Service
from fedra.runtime.settings import Address, ServiceSettings
from fedra.trust.identity import Role
from fedra.v1 import defense_pb2 as pb
from fedra.v1.common_pb2 import Judgement
from fedra.v1.defense_pb2_grpc import DefenseServiceServicer


def _known(rule: str) -> str:
    if rule not in DEFENSES:
        raise ValueError(f"must be one of {', '.join(DEFENSES)}")
    return rule


class DefenseSettings(ServiceSettings):
    listen: Address = "127.0.0.1:7001"
    http: Address = "127.0.0.1:9401"
    issuer: Address | None = None
    """The aggregator, which renews this service's certificate."""
    rule: Annotated[str, AfterValidator(_known)] = "default"
    reference: Path = Path("reference.safetensors")
    gate: Floors = Floors()
    testbed: bool = False
    """Accept a synthetic or tiny reference set."""


class DefenseService(Service):
    settings: DefenseSettings

    def start(self) -> None:
        settings, samples = self.settings, None
        credentials = self.hold_issued(Role.DEFENSE, settings.issuer, Role.AGGREGATOR)
        if defense_named(settings.rule).needs_reference or settings.reference.exists():
            samples = reference.load(settings.reference, allow_synthetic=settings.testbed)
        self.listen(credentials, [DefenseCalls(settings, samples)])


class DefenseCalls(DefenseServiceServicer):
    def __init__(self, settings: DefenseSettings, samples: Samples | None) -> None:
        self._settings, self._reference = settings, samples

    def Prepare(
        self, request_iterator: Iterator[pb.PrepareRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.PrepareResponse]:
        request = Reader(request_iterator)
        run, parent = RunSettings.parse(request.head.settings_json), request.blob(MAX_MODEL_BYTES)
        model = first_model(run, self._reference, model_file.parse(parent).model if parent else None)
        plan, rule = model.plan, self._settings.rule
        samples = self._reference and self._reference.select(plan.fields)
        start = defense_named(rule).warm_up(plan, samples, model.weights, run.seed)
        blobs = plan.network.dump(start.weights), dump_state(start.defense)
        return stream(pb.PrepareResponse, blobs, plan_json=plan.model_dump_json(), defense=rule)

    def Inspect(
        self, request_iterator: Iterator[pb.InspectRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.InspectResponse]:
        request = Reader(request_iterator)
        head, plan = request.head, parse_plan(request.head.plan_json)
        network, limit = plan.network, weights_limit(plan.network)

        def next_weights() -> Vector:
            blind = not reads_weights(head.defense)
            return np.empty(0, np.float32) if blind else network.load(request.buffer(limit))

        state, weights = load_state(request.blob(MAX_MODEL_BYTES)), next_weights()
        updates = [Update(claim.site, next_weights(), claim.samples) for claim in head.claims]
        samples = self._reference and self._reference.select(plan.fields)
        inspection = Inspection(plan, samples, head.round, head.seed, weights, updates, state)
        decision = defense_named(head.defense).inspect(inspection)
        aggregate = b"" if decision.aggregate is None else network.dump(decision.aggregate)
        verdicts = map(verdict_message, decision.verdicts)
        return stream(pb.InspectResponse, (dump_state(decision.state), aggregate), verdicts=verdicts)

    def Gate(
        self, request_iterator: Iterator[pb.GateRequest], context: grpc.ServicerContext
    ) -> pb.GateResponse:
        request = Reader(request_iterator)
        model = model_file.parse(request.blob(MAX_MODEL_BYTES)).model
        if self._reference is None:
            reason = "not measured, since there is no reference set: judge the model before you approve it"
            return pb.GateResponse(judgement=Judgement(passed=True, reasons=[reason]))
        earlier = [dict(judgement.figures) for judgement in request.head.earlier]
        judgement = gate.judge(model, self._reference, earlier, self._settings.gate)
        return pb.GateResponse(judgement=Judgement(**asdict(judgement)))
