import gc
import threading
import weakref

import pytest

from fedra.errors import RefusedError, UnavailableError
from fedra.runtime.retry import StoppedError, retry


class Flaky:
    def __init__(self, *errors):
        self.errors = list(errors)

    def __call__(self):
        if self.errors:
            raise self.errors.pop(0)
        return self


def test_only_the_named_errors_are_tried_again_and_each_is_reported():
    heard = []
    with pytest.raises(RefusedError):
        retry(Flaky(UnavailableError("a"), UnavailableError("b"), RefusedError()), on_error=heard.append)
    assert list(map(str, heard)) == ["a", "b"]


def test_it_gives_up_with_the_last_error_or_when_stopped():
    with pytest.raises(UnavailableError, match="b"):
        retry(Flaky(UnavailableError("a"), UnavailableError("b")), attempts=2)
    stopping = threading.Event()
    with pytest.raises(StoppedError):
        retry(Flaky(UnavailableError()), stopping=stopping, on_error=lambda _: stopping.set())


def test_the_work_and_its_result_are_freed_without_the_garbage_collector():
    gc.disable()
    try:
        result = weakref.ref(retry(Flaky()))
        assert result() is None
    finally:
        gc.enable()
