import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import LimitError, RefusedError
from fedra.rpc.blobs import CHUNK_BYTES, Reader, stream
from fedra.v1.extractor_pb2 import ExtractFilesRequest

SIZES = st.sampled_from([0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES])


@given(st.lists(SIZES, max_size=3))
def test_blobs_arrive_as_they_were_sent(sizes):
    blobs = [bytes([number]) * size for number, size in enumerate(sizes)]
    reader = Reader(stream(ExtractFilesRequest, blobs, files=len(blobs)))
    assert [reader.blob(2 * CHUNK_BYTES) for _ in range(reader.head.files)] == blobs
    reader.finish()


def test_a_blob_over_the_limit_is_refused_at_its_first_message():
    messages = stream(ExtractFilesRequest, [bytes(3 * CHUNK_BYTES)])
    with pytest.raises(LimitError):
        Reader(messages).blob(2 * CHUNK_BYTES)
    assert len(list(messages)) == 2


@pytest.mark.parametrize("damage", ["altered", "short", "long", "crumbs"])
def test_a_damaged_blob_is_refused(damage):
    first, second = stream(ExtractFilesRequest, [bytes(CHUNK_BYTES + 10)])
    second.chunk.data = {"altered": b"x" * 10, "short": b"", "long": bytes(11), "crumbs": bytes(1)}[damage]
    with pytest.raises(RefusedError):
        Reader(iter([first] + [second] * 10)).blob(2 * CHUNK_BYTES)
