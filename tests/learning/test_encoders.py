import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedra.data.samples import Samples
from fedra.learning.encoders import SPOOFABLE_FLAGS, NumericEncoder, PeHeaderEncoder, ScalingEncoder
from tests.learning.examples import blobs, changed, files

FIELDS = ("Characteristics", "SizeOfCode", "Subsystem", "CheckSum")
HEADERS = PeHeaderEncoder(fields=FIELDS, buckets=64)
ENCODERS = [
    HEADERS,
    NumericEncoder.fitted(4, blobs()),
    NumericEncoder.fitted(4, None),
    ScalingEncoder.standard(blobs().values),
]


def test_the_hashing_never_changes():
    """Released models depend on it: a change needs a new kind of encoder."""
    values = np.array([[0x102, 25088, 2, 0], [0x2022, 70000, 3, 99]], dtype=float)
    buckets = [encoder.encode(values)[:, :64] for encoder in (HEADERS, NumericEncoder.fitted(4, None))]
    assert hashlib.sha256(np.array(buckets, dtype=np.int8).tobytes()).hexdigest()[:16] == "a89316407a5cc779"


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.kind)
@given(
    arrays(
        float, st.tuples(st.integers(0, 3), st.just(4)), elements=st.floats(-1e300, 1e300) | st.just(np.nan)
    )
)
def test_any_values_give_finite_inputs_row_by_row(encoder, values):
    inputs = encoder.encode(values)
    assert (inputs.shape, inputs.dtype) == ((len(values), encoder.width), np.float32)
    assert np.isfinite(inputs).all()
    np.testing.assert_array_equal(inputs[1:], encoder.encode(values[1:]))


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.kind)
def test_a_missing_value_is_not_a_zero(encoder):
    missing, zero = encoder.encode(np.array([[1, 1, np.nan, 1], [1, 1, 0, 1]]))
    assert (missing != zero).any()


def test_what_any_author_can_add_only_clears_plain_traits():
    samples = files()
    encoder = PeHeaderEncoder(fields=samples.fields, buckets=512)
    flags = samples.select(["Characteristics"]).values[:, 0].astype(int)
    disguised = changed(
        samples, Characteristics=flags | 0x2000, EXPORT_VA=9000, EXPORT_Size=80, ImageBase=0x7FF00000,
        SECURITY_VA=5000, SECURITY_Size=9000, CheckSum=1234, COM_DESCRIPTOR_Size=72, TimeDateStamp=1,
    )  # fmt: skip
    before, after = encoder.encode(samples.values), encoder.encode(disguised)
    np.testing.assert_array_equal(before[:, :-SPOOFABLE_FLAGS], after[:, :-SPOOFABLE_FLAGS])
    assert before[:, -SPOOFABLE_FLAGS:].any()
    assert not after[:, -SPOOFABLE_FLAGS:].any()


def test_no_token_stands_for_an_exact_size():
    sizes = np.array([[0x102, size, 2, size] for size in (100_000, 101_234, 400_000)], dtype=float)
    one, near, far = HEADERS.encode(sizes)[:, :64].tolist()
    assert one == near != far


def test_the_centre_lies_between_the_kinds_whatever_their_counts():
    reference = Samples(("flag",), np.array([[0.0]] * 9 + [[1]]), np.array(["benign"] * 9 + ["a"]))
    assert NumericEncoder.fitted(1, reference).encode(np.array([[0.0], [1]]))[:, 0] == pytest.approx(
        [-0.5, 0.5]
    )


@pytest.mark.filterwarnings("error")
def test_standardising_copes_with_huge_values_and_with_none():
    values = np.array([[1e300, np.nan], [3e300, np.nan]])
    assert ScalingEncoder.standard(values).encode(values).tolist() == [[-1, 0], [1, 0]]
    assert ScalingEncoder.standard(values[:0]) == ScalingEncoder(offset=(0, 0), scale=(1, 1))
