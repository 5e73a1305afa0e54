import time
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from fedra.batching import batches, map_in_order

SIZES = st.lists(st.integers(0, 9), max_size=40)


@given(SIZES, st.integers(1, 6), st.integers(1, 20), st.booleans())
def test_batches_hold_every_item_in_order_within_the_limits(items, max_items, max_bytes, ramp_up):
    found = list(batches(items, max_items, size=int, max_bytes=max_bytes, ramp_up=ramp_up))
    assert [item for batch in found for item in batch] == items
    assert all(0 < len(batch) <= max_items and sum(batch[:-1]) < max_bytes for batch in found)


@given(SIZES, st.integers(1, 4))
def test_results_come_in_order_and_little_is_read_ahead(items, max_pending):
    def slowly(batch):
        time.sleep(batch[0] / 10_000)
        return batch

    read, results = [], []
    work = (read.append(item) or [item] for item in items)
    with ThreadPoolExecutor(4) as threads:
        for result in map_in_order(slowly, work, threads, max_pending):
            assert len(read) - len(results) <= max_pending
            results.append(result)
    assert results == items
