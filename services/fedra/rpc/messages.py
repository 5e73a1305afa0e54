"""Between the learning code's types and their forms on the wire."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from fedra.learning.network import Network
from fedra.learning.reports import Report
from fedra.learning.rounds import Checkpoint, Verdict, dump_state, load_state
from fedra.rpc.blobs import Blob
from fedra.v1 import common_pb2, federation_pb2


class RunState(StrEnum):
    """Where a run stands."""

    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint as safetensors, the form in which it rests and travels."""

    weights: Blob
    defense: bytes

    @classmethod
    def of(cls, checkpoint: Checkpoint, network: Network) -> Self:
        return cls(Blob(network.dump(checkpoint.weights)), dump_state(checkpoint.defense))

    def load(self, network: Network) -> Checkpoint:
        return Checkpoint(network.load(self.weights.content), load_state(self.defense))


def reads_weights(defense: str) -> bool:
    """The defence `none` looks only at the claimed counts, so it is spared the weights."""
    return defense != "none"


def verdict_message(verdict: Verdict) -> common_pb2.Verdict:
    return common_pb2.Verdict(**asdict(verdict))


def verdict_from(message: common_pb2.Verdict) -> Verdict:
    scores = dict(sorted(message.scores.items()))
    return Verdict(message.site, message.accepted, message.weight, scores, tuple(message.reasons))


def report_message(report: Report) -> federation_pb2.Report:
    clean, ransomware = report.clean.tolist(), report.ransomware.tolist()
    return federation_pb2.Report(clean=clean, ransomware=ransomware, correct=report.correct)


def report_from(message: federation_pb2.Report) -> Report:
    return Report(np.array(message.clean, np.int64), np.array(message.ransomware, np.int64), message.correct)
