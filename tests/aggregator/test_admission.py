"""Damaged updates, fed to the aggregator's check."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedra.aggregator.exchange import OpenRound
from fedra.aggregator.runs import Run
from fedra.aggregator.site_calls import receive_answer
from fedra.data.labels import Classes
from fedra.learning.recipes import RunSettings, make_plan
from fedra.rpc.blobs import Blob, Reader, stream
from fedra.v1.federation_pb2 import PushUpdateRequest
from tests.support.puppet import EMPTY_REPORT

PLAN = make_plan("default", ["x", "y"], Classes(families=("f",)), None)
SOUND = PLAN.network.dump(PLAN.network.initial(0))
ROUND = OpenRound(Run(1, "running", RunSettings(), PLAN.model_dump_json(), "none", 0, ""), Blob(SOUND))

places = st.integers(0, 500) | st.integers(0, len(SOUND))
patches = st.binary(max_size=8) | st.sampled_from([b"\xff" * 4, b"F16", b"[]", b"9" * 20])


@given(st.lists(st.tuples(places, st.integers(0, 8), patches), max_size=3), st.integers(0, 2**64 - 1))
def test_a_damaged_update_is_either_sound_or_rejected_with_a_cause(edits, samples):
    content = bytearray(SOUND)
    for place, length, patch in edits:
        content[place : place + length] = patch
    request = stream(PushUpdateRequest, [bytes(content)], samples=samples, report=EMPTY_REPORT)
    answer = receive_answer("a", ROUND, Reader(request))
    if answer.update:
        assert answer.update.weights.shape == (PLAN.network.size,)
        assert np.isfinite(answer.update.weights).all()
    else:
        assert answer.fault
        assert content != SOUND or not samples
