"""SIGKILL for each service at each phase of a run."""

import json
import random
import signal
import time
from pathlib import Path

import pytest

from fedra.aggregator import audit
from fedra.learning import model_file
from tests.support.processes import current_run, provisioned

pytestmark = pytest.mark.faults

ROUNDS = 60
KILLS_AT_RANDOM_TIMES = 10

# Points that a run passes once, and those that it passes in every round.
ONCE = {
    "aggregator": (
        "migration-applied", "site-enrolled", "run-prepared", "run-started", "model-judged", "model-added",
        "model-approved", "release-requested",
    ),
    "defense": ("run-planned", "gate-decided"),
    "site-2": (
        "migration-committed", "certificate-received", "files-extracted", "release-fetched",
        "release-written",
    ),
    **{f"extractor-{number}": ("extraction-requested", "extraction-done") for number in (1, 2, 3)},
}  # fmt: skip
EACH_ROUND = {
    "aggregator": (
        "task-assigned", "update-admitted", "update-taken", "round-collected", "round-decided",
        "checkpoint-saved", "audit-entry-written", "round-committed",
    ),
    "defense": ("inspection-requested", "updates-received", "updates-inspected"),
    "site-2": ("task-received", "task-done", "update-recorded", "update-sent"),
}  # fmt: skip


def plant_crashes(folder, chance):
    points = [(name, point, 1) for name, listed in ONCE.items() for point in listed]
    points += [
        (name, point, call) for name, listed in EACH_ROUND.items() for point in listed for call in (1, 2)
    ]
    for number, (name, point, call) in enumerate(chance.sample(points, len(points))):
        (folder / name / "crashes").mkdir(exist_ok=True)
        (folder / name / "crashes" / str(number)).write_text(json.dumps([point, call]))


def finish(processes, kill_times=()):
    """Restart whatever is killed until every site has the release. Returns the number of kills."""
    kills, kill_times, deadline = 0, list(kill_times), time.monotonic() + 1500
    models = [processes.folder / name / "model.fedra" for name in processes.names if name.startswith("site")]
    processes.start()
    while True:
        assert time.monotonic() < deadline
        run = current_run(processes)
        if kill_times and run and run.committed_rounds >= kill_times[0][0]:
            _, pause, name = kill_times.pop(0)
            time.sleep(pause)
            processes.running[name].kill()
        time.sleep(0.1)
        done = run and run.state == "finished" and all(path.exists() for path in models)
        for name, process in list(processes.running.items()):
            if process.poll() is not None:
                assert process.returncode == -signal.SIGKILL, f"{name} ended by itself"
                processes.kill(name)
                processes.start(name)
                kills, done = kills + 1, False
        if done and not kill_times and current_run(processes):
            return kills


def outcome(processes):
    operator = processes.operator()
    log = list(operator.audit_log())
    audit.verify(log)
    events = [json.loads(entry) for entry, _ in log]
    assert [event["round"] for event in events if event["event"] == "round-committed"] == list(
        range(1, ROUNDS + 1)
    )
    assert [model.status for model in operator.models()] == ["current"]
    installed = model_file.read(processes.folder / "site-2" / "model.fedra").model
    return installed.weights.tobytes(), installed.threshold, list(operator.rounds(0))


def test_a_run_with_fifty_kills_ends_exactly_as_an_undisturbed_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    chance, outcomes = random.Random(1), []
    for disturbed in (False, True):
        folder = tmp_path / str(disturbed)
        with provisioned(folder, sites=3, rounds=ROUNDS, attack="label-flip", attackers=1) as processes:
            if disturbed:
                processes.entry_point = "tests.faults.crashing"
                plant_crashes(folder, chance)
                rounds = sorted(chance.sample(range(1, ROUNDS - 10), KILLS_AT_RANDOM_TIMES))
                times = [(number, chance.random() / 10, chance.choice(processes.names)) for number in rounds]
                assert finish(processes, times) >= 50
                assert not [path.read_text() for path in folder.glob("*/crashes/*")]
            else:
                assert finish(processes) == 0
            outcomes.append(outcome(processes))
    assert outcomes[0] == outcomes[1]
