"""The demo: a trial as local processes on loopback, run to its end or resumed."""

import hashlib
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedra.errors import FedraError, RefusedError, UnavailableError
from fedra.files import lock_directory, write_atomically
from fedra.learning import baseline, model_file
from fedra.learning.rounds import RoundRecord
from fedra.reporting.page import render
from fedra.reporting.results import RESULTS_FILE, Results
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.rpc.server import DRAIN_SECONDS
from fedra.runtime.retry import retry
from fedra.site.settings import MODEL_FILE
from fedra.testbed.layout import Layout, digest
from fedra.testbed.provisioning import extractor_of, provision
from fedra.testbed.results import trial_results
from fedra.testbed.trial import Trial
from fedra.trust.signing import SIGNER_FILE
from fedra.v1 import operator_pb2 as pb

LOG_FILE = "log.jsonl"

_START_SECONDS = 600


def free_addresses() -> Iterator[str]:
    """From below the range that outgoing connections take, so that they stay free until they are used."""
    ports = range(10_000, 32_000)
    for port in random.SystemRandom().sample(ports, len(ports)):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield f"127.0.0.1:{port}"


class Processes:
    """A provisioned federation, one process per party. They end with this one, even if it is killed."""

    entry_point = "fedra.testbed.entrypoint"

    def __init__(self, folder: Path, sites: Sequence[str]) -> None:
        self.folder = folder
        self.names = ["aggregator", "defense", *sites, *map(extractor_of, sites)]
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        addresses = free_addresses()
        self.settings = {name: {"listen": next(addresses), "http": next(addresses)} for name in self.names}
        """Each party's settings beyond those in its folder."""
        listen = {name: settings["listen"] for name, settings in self.settings.items()}
        self.settings["aggregator"] |= {"address": listen["aggregator"], "defense": listen["defense"]}
        self.settings["defense"]["issuer"] = listen["aggregator"]
        for site in sites:
            self.settings[site] |= {
                "aggregator": listen["aggregator"],
                "extractor": listen[extractor_of(site)],
            }
            self.settings[extractor_of(site)]["issuer"] = listen[site]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.running.values():
            process.terminate()
        for name, process in list(self.running.items()):
            with suppress(subprocess.TimeoutExpired):
                process.wait(DRAIN_SECONDS + 2)
            self.kill(name)

    def start(self, *names: str) -> None:
        """Start these parties, or all."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.upper().startswith("FEDRA_")
        }
        for name in names or self.names:
            home, kind = self.folder / name, name.partition("-")[0]
            settings = {f"FEDRA_{setting.upper()}": value for setting, value in self.settings[name].items()}
            with (home / LOG_FILE).open("ab") as log:
                self.running[name] = subprocess.Popen(
                    [sys.executable, "-P", "-m", self.entry_point, kind, home, "--until-stdin-closes"],
                    stdin=subprocess.PIPE, stdout=log, stderr=log, env=inherited | settings,
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )  # fmt: skip

    def kill(self, name: str) -> None:
        with self.running.pop(name) as process:
            process.kill()

    def check(self) -> None:
        """Raise if a party has ended by itself."""
        for name, process in list(self.running.items()):
            if process.poll() is not None:
                log = self.folder / name / LOG_FILE
                last = "".join(log.read_text(errors="replace").splitlines()[-1:])
                raise FedraError(
                    f"{name} ended with code {process.returncode}; the last line of {log}: {last}"
                )

    def operator(self) -> OperatorClient:
        home, address = self.folder / "operator", self.settings["aggregator"]["listen"]
        return OperatorClient(OperatorSettings.model_construct(home=home, keys=home, aggregator=address))


@dataclass(frozen=True)
class DemoResult:
    """What a demo found, and how to go on from it."""

    results: Results
    report: Path
    scan_command: list[str]


def run_demo(
    folder: Path, trial: Trial, say: Callable[[str], None], on_round: Callable[[RoundRecord], None]
) -> DemoResult:
    """Run the trial, and leave its model, its results and its report in the folder."""
    layout = trial.layout(say)
    for line in layout.describe(trial.first_model(layout).plan):
        say(line)
    say(f"{trial.describe_poisoning().capitalize()}.")

    model_path = folder / MODEL_FILE
    report_path = folder / "report.html"
    with lock_directory(folder):
        parties, resumed = prepare(folder, trial, layout)
        say(f"{'Resuming' if resumed else 'Starting'} the services. Their keys and logs are in {parties}")
        with Processes(parties, trial.names) as processes, closing(processes.operator()) as operator:
            processes.start()
            run = _watch_run(processes, operator, trial, on_round)
            history = operator.history(run.id)
            gate = operator.model(run.model_version).gate
            write_atomically(model_path, operator.export(run.model_version))
        model = model_file.read(model_path).model
        results = trial_results(trial, layout, model, history, with_alone=True)
        results.add_gate(gate.passed, gate.reasons)
        results.model = str(model_path)
        write_atomically(folder / RESULTS_FILE, results.model_dump_json().encode())
        write_atomically(report_path, render(results).encode())

    command = ["fedra", "scan", "PATH", "--model", str(model_path)]
    if gate.passed:
        command += ["--trust", str(parties / "operator" / SIGNER_FILE)]
    if not model.plan.judges_files:
        command.append("--table")
    return DemoResult(results, report_path, command)


def prepare(folder: Path, trial: Trial, layout: Layout) -> tuple[Path, bool]:
    """The parties' folder, and whether it was there already. Other settings or data get another folder."""
    choices = trial.model_dump_json(exclude={"data", "label_column", "ignore_columns"})
    if trial.baseline != baseline.SHIPPED and (own := baseline.chosen(trial.baseline)):
        choices += own.digest
    name = hashlib.sha256((choices + digest(layout.reference, *layout.sites.values())).encode()).hexdigest()
    parties = folder / f"federation-{name[:12]}"
    if parties.exists():
        return parties, True
    draft = parties.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    provision(draft, trial, layout, address="127.0.0.1:1")  # each start picks free ports
    return draft.rename(parties), False


def _watch_run(
    processes: Processes, operator: OperatorClient, trial: Trial, on_round: Callable[[RoundRecord], None]
) -> pb.Run:
    """The run once it has made a model. Raises as soon as it is clear that it never will."""
    threading.Thread(target=_interrupt_on_death, args=(processes, operator), daemon=True).start()
    spare_sites = trial.sites - _await_run(processes, operator).quorum

    def on_wait(message: str, run: pb.Run) -> None:
        processes.check()
        refusing = [site for site in operator.sites() if site.sitting_out and site.last_seen]
        if run.stuck or len(refusing) > spare_sites:
            raise FedraError(f"the run cannot go on: it is {message}")

    ended = operator.watch(0, lambda record, _: on_round(record), on_wait)
    if not ended.model_version:
        raise FedraError(f"the run has {ended.state}: {ended.remark}")
    return ended


def _await_run(processes: Processes, operator: OperatorClient) -> pb.Run:
    deadline = time.monotonic() + _START_SECONDS

    def check(error: BaseException) -> None:
        processes.check()
        if time.monotonic() > deadline:
            raise FedraError(
                f"the run did not start ({error}): see the logs in {processes.folder}"
            ) from error

    return retry(operator.run, errors=(UnavailableError, RefusedError), longest_pause=0.1, on_error=check)


def _interrupt_on_death(processes: Processes, operator: OperatorClient) -> None:
    """Cut the watch short when a party dies: the run would wait for it for ever."""
    while running := list(processes.running.values()):
        if any(process.poll() is not None for process in running):
            operator.close()
        time.sleep(0.3)
