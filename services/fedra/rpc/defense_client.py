"""The aggregator's client of the defense service."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.plan import parse_plan
from fedra.learning.recipes import RunSettings
from fedra.learning.rounds import Decision, Update, load_state
from fedra.rpc.blobs import Blob, Reader, stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.rpc.messages import SavedCheckpoint, reads_weights, verdict_from
from fedra.v1 import defense_pb2 as pb
from fedra.v1.common_pb2 import Judgement
from fedra.v1.defense_pb2_grpc import DefenseServiceStub


@dataclass(frozen=True)
class PreparedRun:
    """How the defense service has a run start."""

    plan_json: str
    defense: str
    checkpoint: SavedCheckpoint


class DefenseClient:
    """Every call can be repeated, and gives the same answer."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def prepare(self, settings: RunSettings, parent: bytes) -> PreparedRun:
        """Plan a run and warm it up. `parent` is the model file to start from, or empty."""
        request = stream(pb.PrepareRequest, [parent], settings_json=settings.model_dump_json())
        with self._channel.calling(DefenseServiceStub) as defense:
            response = Reader(defense.Prepare(request, timeout=TRANSFER_SECONDS))
            weights = response.blob(MAX_MODEL_BYTES)
            state = response.last_blob(MAX_MODEL_BYTES)
        return PreparedRun(
            response.head.plan_json, response.head.defense, SavedCheckpoint(Blob(weights), state)
        )

    def inspect(
        self,
        plan_json: str,
        rule: str,
        round: int,
        seed: int,
        start: SavedCheckpoint,
        updates: Sequence[Update],
    ) -> Decision:
        network = parse_plan(plan_json).network
        blobs: Iterable[bytes | Blob] = [start.defense]
        if reads_weights(rule):
            blobs = chain(blobs, [start.weights], (network.dump(update.weights) for update in updates))
        claims = [{"site": update.site, "samples": update.samples} for update in updates]
        request = stream(
            pb.InspectRequest, blobs, plan_json=plan_json, defense=rule, round=round, seed=seed, claims=claims
        )
        with self._channel.calling(DefenseServiceStub) as defense:
            response = Reader(defense.Inspect(request, timeout=TRANSFER_SECONDS))
            state = response.blob(MAX_MODEL_BYTES)
            aggregate = response.last_blob(MAX_MODEL_BYTES)
        verdicts = [verdict_from(verdict) for verdict in response.head.verdicts]
        return Decision(verdicts, load_state(state), network.load(aggregate) if aggregate else None)

    def fetch_baseline(self, digest: str, max_bytes: int) -> bytes:
        request = pb.ShareBaselineRequest(digest=digest)
        with self._channel.calling(DefenseServiceStub) as defense:
            return Reader(defense.ShareBaseline(request, timeout=TRANSFER_SECONDS)).last_blob(max_bytes)

    def gate(self, model: bytes, earlier: Sequence[Judgement]) -> Judgement:
        request = stream(pb.GateRequest, [model], earlier=earlier)
        with self._channel.calling(DefenseServiceStub) as defense:
            return defense.Gate(request, timeout=TRANSFER_SECONDS).judgement
