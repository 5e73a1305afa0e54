"""Between the learning code's types and their forms on the wire."""

from dataclasses import asdict

import numpy as np

from fedra.learning.reports import Report
from fedra.learning.rounds import Verdict
from fedra.v1 import common_pb2, federation_pb2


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
