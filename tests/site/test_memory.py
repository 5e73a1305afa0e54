import threading

from hypothesis import given
from hypothesis import strategies as st

from fedra.site.memory import TOTAL_BYTES, UPLOAD_SHARE, Account, BusyError, MemoryBudget
from tests.support.federation import eventually


@given(st.lists(st.tuples(st.integers(0, 11), st.none() | st.integers(1, 300 << 20)), max_size=60))
def test_an_upload_is_refused_exactly_when_it_would_pass_the_total_or_its_callers_share(steps):
    budget = MemoryBudget()
    calls = [Account(budget, number // 2) for number in range(12)]
    for number, size in steps:
        call = calls[number]
        if size is None:
            call.close()
            continue
        own = sum(one.uploaded for one in calls if one.caller == call.caller)
        fits = own + size <= UPLOAD_SHARE and sum(one.uploaded for one in calls) + size <= TOTAL_BYTES
        try:
            call.change_uploads(size)
        except BusyError:
            assert not fits
        else:
            assert fits


def test_callers_take_turns_at_unpacking():
    budget, order = MemoryBudget(), []

    def unpack(caller):
        with Account(budget, caller).room():
            order.append(caller)

    threads = [threading.Thread(target=unpack, args=(caller,)) for caller in "aaabc"]
    with Account(budget, "a").room():
        for number, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda number=number: len(budget._queue) == number)
    for thread in threads:
        thread.join()
    assert order == list("bcaaa")
