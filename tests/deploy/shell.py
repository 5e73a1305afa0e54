"""Running docker, kubectl and helm, and the operator's commands through them."""

import json
import os
import secrets
import subprocess
import threading
import time
from itertools import islice
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "fedra"
PATIENCE = 600
"""Seconds for any one step. Only a failure takes that long."""

_READ_METRICS = """
import http.client
connection = http.client.HTTPConnection("127.0.0.1", 9400)
connection.request("GET", "/metrics")
print(connection.getresponse().read().decode())
"""


def unique_name():
    return f"fedra-test-{secrets.token_hex(4)}"


def attempt(*command, env=None, cwd=ROOT, timeout=PATIENCE, stdin=""):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TESTBED_")}
    return subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True,
        env=inherited | (env or {}), cwd=cwd, timeout=timeout,
    )  # fmt: skip


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{result.args}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def until(condition):
    """The first true result of a condition that is too costly to ask more than once a second."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(1)
    return result


def metric(prefix, name, **labels):
    """A value from the container in which `prefix` runs commands."""
    families = text_string_to_metric_families(run(*prefix, "python", "-Sc", _READ_METRICS))
    samples = (sample for family in families for sample in family.samples)
    return next(one.value for one in samples if (one.name, one.labels) == (name, labels))


class Operator:
    """The operator's commands, each run after `prefix`."""

    ROUNDS = 100
    """Of a run that is long enough to be caught in the middle."""

    def __init__(self, *prefix, **options):
        self._command, self._options = [*prefix, "fedra"], options

    def __call__(self, *arguments):
        return json.loads(run(*self._command, *arguments, "--json", **self._options))

    def status(self):
        """The latest run, or nothing while the aggregator is away."""
        result = attempt(*self._command, "run", "status", "--json", **self._options)
        return json.loads(result.stdout) if result.returncode == 0 else {}

    def await_finish(self):
        ended = until(lambda: (run := self.status()) and run["state"] != "running" and run)
        assert ended["state"] == "finished", ended
        return ended

    def start_long_run(self, sites):
        self("run", "start", "--rounds", self.ROUNDS, "--epochs", 40, "--quorum", sites)

    def await_round(self, number):
        """Return as soon as this round is committed, with the rounds up to it."""
        command = [*self._command, "run", "watch", "--json"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=ROOT) as watch:
            timer = threading.Timer(PATIENCE, watch.kill)
            timer.start()
            lines = list(islice(watch.stdout, number))
            timer.cancel()
            watch.kill()
        assert len(lines) == number, "the run did not get that far"
        return [json.loads(line) for line in lines]

    def assert_nothing_lost(self, earlier, sites):
        """The long run finishes with each round once, every site in each, and the earlier ones unchanged."""
        assert self.await_finish()["model_version"]
        *rounds, _ = map(json.loads, run(*self._command, "run", "watch", "--json").splitlines())
        assert [one["round"] for one in rounds] == list(range(1, self.ROUNDS + 1))
        assert {len(one["verdicts"]) for one in rounds} == {sites}
        assert rounds[: len(earlier)] == earlier
