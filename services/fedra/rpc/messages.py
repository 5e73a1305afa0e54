"""Between the learning code's types and their forms on the wire."""

from dataclasses import asdict
from functools import lru_cache

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from fedra.errors import ModelError, explain
from fedra.learning.network import Network
from fedra.learning.plan import Plan
from fedra.learning.reports import Report
from fedra.learning.rounds import State, Verdict
from fedra.v1 import common_pb2, federation_pb2


@lru_cache(maxsize=2)
def parse_plan(text: str) -> Plan:
    try:
        return Plan.model_validate_json(text)
    except ValidationError as error:
        raise ModelError(f"the run's plan is invalid, or from a newer Fedra: {explain(error)}") from error


def weights_limit(network: Network) -> int:
    """The most bytes that a network's weights take as safetensors."""
    return 4 * network.size + (1 << 16)


def reads_weights(defense: str) -> bool:
    """The defence `none` looks only at the claimed counts, so it is spared the weights."""
    return defense != "none"


def dump_state(state: State) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in state.items()})


def load_state(content: bytes) -> State:
    return safetensors.numpy.load(content)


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
