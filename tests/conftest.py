import os

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.register_profile("long", settings.get_profile("quick"), max_examples=10_000)
settings.load_profile("quick")


@pytest.fixture
def bare_federation(tmp_path):
    """A federation's keys, with no service started."""
    from tests.support.federation import Federation

    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture
def federation(bare_federation):
    """A running aggregator and defense service, with the shipped defence and gate."""
    bare_federation.start_defense()
    bare_federation.start_aggregator()
    return bare_federation
