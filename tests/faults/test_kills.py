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
    "aggregator": [
        "after aggregator.members.Members.enrol",
        "before aggregator.runs.Runs.start",
        "after aggregator.runs.Runs.start",
        "after aggregator.defense_client.DefenseClient.gate",
        "after aggregator.releases.Releases.add",  # inside the transaction that ends the run
        "after aggregator.releases.Releases.approve",
        "before aggregator.site_calls.SiteCalls.FetchRelease",
    ],
    "defense": ["after defense.service.first_model", "after defense.gate.judge"],
    "site-2": [
        "after site.joining.write_atomically",
        "after rpc.extraction.RemoteExtractor._send",
        "after site.shelf.Shelf._fetch",
        "after site.shelf.write_atomically",
    ],
    **dict.fromkeys(
        ("extractor-1", "extractor-2", "extractor-3"),
        ("before extractor.pool.Pool.extract", "after extractor.service._Calls.Extract"),
    ),
}
EACH_ROUND = {
    "aggregator": [
        "after aggregator.round.Round.task_for",
        "after aggregator.site_calls.admit",
        "after aggregator.board.Board.answer",
        "before aggregator.defense_client.DefenseClient.inspect",
        "after aggregator.defense_client.DefenseClient.inspect",
        "after aggregator.runs.Runs._save",  # inside the round's transaction
        "after aggregator.audit.record",
        "after aggregator.runs.Runs.commit",
    ],
    "defense": [
        "before defense.service._Calls.Inspect",
        "before defense.layered.Layered.inspect",
        "after defense.service._Calls.Inspect",
    ],
    "site-2": [
        "after site.participant.Participant._assignment",
        "before site.participant.Participant._sender",
        "after site.participant.Participant._sender",
        "after site.participant.Participant.step",
    ],
}


def plant_crashes(folder, chance):
    points = [(name, point, 1) for name, listed in ONCE.items() for point in listed]
    points += [
        (name, point, call) for name, listed in EACH_ROUND.items() for point in listed for call in (1, 2)
    ]
    for number, (name, point, call) in enumerate(chance.sample(points, len(points))):
        when, target = point.split()
        (folder / name / "crashes").mkdir(exist_ok=True)
        (folder / name / "crashes" / str(number)).write_text(json.dumps([f"fedra.{target}", when, call]))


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
            processes.settings["defense"] |= {
                f"gate__{rate}": "0" for rate in ("rdr", "bdr", "family_recall")
            }
            for site in ("site-1", "site-2", "site-3"):
                processes.settings[site]["max_false_alarms"] = "1"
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
