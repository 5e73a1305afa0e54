import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.aggregator import audit
from fedra.aggregator.database import aggregator_database
from fedra.errors import TrustError

ENTRIES = 300


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    database = aggregator_database(tmp_path_factory.mktemp("audit")).open()
    with database.transaction():
        for number in range(ENTRIES):
            audit.record(database, "event", detail=number)
    return list(audit.entries(database))


def test_an_untouched_log_verifies_against_any_earlier_head(log):
    assert audit.verify(log, known_head=log[7][1]) == (ENTRIES, log[-1][1])


@given(at=st.integers(0, ENTRIES - 2), change=st.sampled_from(["edit", "remove", "swap", "repeat"]))
def test_any_change_is_found(log, at, change):
    (entry, digest), following = log[at], log[at + 1]
    middle = {
        "edit": [(entry.replace("event", "other"), digest), following],
        "remove": [following],
        "swap": [following, log[at]],
        "repeat": [log[at], log[at], following],
    }
    with pytest.raises(TrustError, match="altered at entry"):
        audit.verify([*log[:at], *middle[change], *log[at + 2 :]])


def test_a_log_cut_short_is_found_by_its_noted_head(log):
    with pytest.raises(TrustError, match="cut short"):
        audit.verify(log[:-1], known_head=log[-1][1])
