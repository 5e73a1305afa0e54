"""The defense service: it plans runs, judges each round's updates, and gates finished models."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import grpc
import numpy as np
from pydantic import AfterValidator, Field

from fedra.data.samples import Samples
from fedra.defense import gate, reference
from fedra.defense.gate import Floors
from fedra.defense.reference import REFERENCE_FILE
from fedra.defense.rule import DEFENSES, Inspection, defense_named
from fedra.errors import RefusedError
from fedra.learning import baseline, model_file
from fedra.learning.baseline import Baseline
from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.network import Vector
from fedra.learning.plan import Plan, parse_plan
from fedra.learning.recipes import RunSettings, first_model
from fedra.learning.rounds import Update, dump_state, load_state
from fedra.rpc.blobs import Reader, stream
from fedra.rpc.messages import SavedCheckpoint, reads_weights, verdict_message
from fedra.rpc.server import GrpcService
from fedra.runtime.faults import fault_point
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
    """The defense service's settings."""

    listen: Address = "127.0.0.1:7001"
    http: Address = "127.0.0.1:9401"
    issuer: Address | None = None
    """The aggregator, which renews this service's certificate."""
    rule: Annotated[str, AfterValidator(_known)] = "default"
    reference: Path = Path(REFERENCE_FILE)
    baseline: Literal["shipped", "none"] | Path = Field(default="shipped", union_mode="left_to_right")
    """The clean programs that runs on PE files train against."""
    gate: Floors = Floors()
    testbed: bool = False
    """Accept a synthetic or tiny reference set."""


class DefenseService(GrpcService):
    """The reference set and the defences behind a gRPC server. It keeps no state."""

    settings: DefenseSettings

    def start(self) -> None:
        settings = self.settings
        credentials = self.load_credentials(Role.DEFENSE, settings.issuer, Role.AGGREGATOR)
        samples = None
        if defense_named(settings.rule).needs_reference or settings.reference.exists():
            samples = reference.load(settings.reference, allow_synthetic=settings.testbed)
        self.listen(credentials, [DefenseCalls(settings, samples, baseline.chosen(settings.baseline))])


class DefenseCalls(DefenseServiceServicer):
    """The calls that the aggregator makes."""

    def __init__(self, settings: DefenseSettings, samples: Samples | None, clean: Baseline | None) -> None:
        self._settings = settings
        self._reference = samples
        self._baseline = clean

    def Prepare(
        self, request_iterator: Iterator[pb.PrepareRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.PrepareResponse]:
        request = Reader(request_iterator)
        run = RunSettings.parse(request.head.settings_json)
        parent_file = request.blob(MAX_MODEL_BYTES)
        parent = model_file.parse(parent_file).model if parent_file else None
        model = first_model(run, self._reference, parent, self._baseline)
        if self._reference and not self._settings.testbed:
            reference.check_for_run(model.plan, self._reference)
        fault_point("run-planned")
        plan, rule = model.plan, self._settings.rule
        start = defense_named(rule).warm_up(plan, self._reference_for(plan), model.weights, run.seed)
        saved = SavedCheckpoint.of(start, plan.network)
        blobs = saved.weights, saved.defense
        return stream(pb.PrepareResponse, blobs, plan_json=plan.model_dump_json(), defense=rule)

    def Inspect(
        self, request_iterator: Iterator[pb.InspectRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.InspectResponse]:
        request = Reader(request_iterator)
        fault_point("inspection-requested")
        head = request.head
        plan = parse_plan(head.plan_json)
        network = plan.network

        def next_weights() -> Vector:
            if not reads_weights(head.defense):
                return np.empty(0, np.float32)
            return network.load(request.buffer(network.max_bytes))

        state = load_state(request.blob(MAX_MODEL_BYTES))
        weights = next_weights()
        updates = [Update(claim.site, next_weights(), claim.samples) for claim in head.claims]
        fault_point("updates-received")
        if plan.baseline:
            _held_baseline(plan.baseline)
        inspection = Inspection(
            plan, self._reference_for(plan), head.round, head.seed, weights, updates, state
        )
        decision = defense_named(head.defense).inspect(inspection)
        fault_point("updates-inspected")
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
        if model.plan.baseline:
            _held_baseline(model.plan.baseline)
        earlier = [dict(judgement.figures) for judgement in request.head.earlier]
        judgement = gate.judge(model, self._reference, earlier, self._settings.gate)
        fault_point("gate-decided")
        return pb.GateResponse(judgement=Judgement(**asdict(judgement)))

    def ShareBaseline(
        self, request: pb.ShareBaselineRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ShareBaselineResponse]:
        return stream(pb.ShareBaselineResponse, [_held_baseline(request.digest).content])

    def _reference_for(self, plan: Plan) -> Samples | None:
        return self._reference and self._reference.select(plan.fields)


def _held_baseline(digest: str) -> Baseline:
    """A run's baseline. The setting, or the shipped one, may have changed since the run began."""
    if found := baseline.known(digest):
        return found
    raise RefusedError(
        f"the run trains against the baseline {digest[:12]}, which the defense service no longer has: "
        "name that file in its setting baseline and restart it, or stop the run and start a new one"
    )
