"""The aggregator's calls to the defense service."""

from collections.abc import Sequence
from itertools import chain

from fedra.aggregator.runs import Run, SavedCheckpoint
from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.recipes import RunSettings
from fedra.learning.rounds import Decision, Update, load_state
from fedra.rpc.blobs import Blob, Reader, stream
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.rpc.messages import reads_weights, verdict_from
from fedra.v1 import defense_pb2 as pb
from fedra.v1.common_pb2 import Judgement
from fedra.v1.defense_pb2_grpc import DefenseServiceStub


class DefenseClient:
    def __init__(self, link: Channel) -> None:
        self._link = link

    def prepare(self, settings: RunSettings, parent: bytes) -> tuple[str, str, SavedCheckpoint]:
        """A run's plan as JSON, its defence and its first checkpoint."""
        request = stream(pb.PrepareRequest, [parent], settings_json=settings.model_dump_json())
        with self._link.calling(DefenseServiceStub) as defense:
            response = Reader(defense.Prepare(request, timeout=TRANSFER_SECONDS))
            weights, state = response.blob(MAX_MODEL_BYTES), response.blob(MAX_MODEL_BYTES)
            response.finish()
        return response.head.plan_json, response.head.defense, SavedCheckpoint(weights, state)

    def inspect(self, run: Run, weights: Blob, state: bytes, updates: Sequence[Update]) -> Decision:
        network = run.plan.network
        judged = chain[bytes | Blob]([weights], (network.dump(update.weights) for update in updates))
        request = stream(
            pb.InspectRequest,
            chain([state], judged if reads_weights(run.defense) else ()),
            plan_json=run.plan_json,
            defense=run.defense,
            round=run.committed + 1,
            seed=run.settings.seed,
            claims=[{"site": update.site, "samples": update.samples} for update in updates],
        )
        with self._link.calling(DefenseServiceStub) as defense:
            response = Reader(defense.Inspect(request, timeout=TRANSFER_SECONDS))
            new_state, aggregate = response.blob(MAX_MODEL_BYTES), response.blob(MAX_MODEL_BYTES)
            response.finish()
        verdicts = [verdict_from(verdict) for verdict in response.head.verdicts]
        return Decision(verdicts, load_state(new_state), network.load(aggregate) if aggregate else None)

    def gate(self, model: bytes, earlier: Sequence[Judgement]) -> Judgement:
        with self._link.calling(DefenseServiceStub) as defense:
            request = stream(pb.GateRequest, [model], earlier=earlier)
            return defense.Gate(request, timeout=TRANSFER_SECONDS).judgement
