import pytest

from fedra.errors import UnavailableError
from fedra.rpc.access import Throttle


def test_open_calls_are_capped_per_caller_and_given_back():
    throttle = Throttle(calls_per_second=1000, open_calls=1)
    with throttle.admit("a"), throttle.admit("b"), pytest.raises(UnavailableError, match="at once"):
        throttle.admit("a").__enter__()
    with throttle.admit("a"):
        pass


def test_a_caller_over_its_rate_is_told_to_try_again(bare_federation):
    bare_federation.start_aggregator(calls_per_second=2)
    with pytest.raises(UnavailableError, match="2 calls a second"):
        for _ in range(200):
            bare_federation.operator.sites()
