"""The demo: a testbed run to its end as local processes, or resumed."""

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
from fedra.learning.rounds import RoundRecord
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.rpc.server import DRAIN_SECONDS
from fedra.testbed.layout import Layout
from fedra.testbed.provisioning import Trial, extractor_of, provision
from fedra.testbed.results import digest
from fedra.v1 import operator_pb2 as pb

LOG_FILE = "log.jsonl"


def free_addresses() -> Iterator[str]:
    """From below the range that outgoing connections take, so that they stay free until they are used."""
    ports = range(10_000, 32_000)
    for port in random.SystemRandom().sample(ports, len(ports)):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield f"127.0.0.1:{port}"


class Processes:
    """Its processes end with it, even if it is killed."""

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


_START_SECONDS = 600


@dataclass(frozen=True)
class DemoResult:
    model_file: bytes
    listing: pb.Model
    history: list[RoundRecord]


def prepare(folder: Path, testbed: Trial, layout: Layout) -> tuple[Path, bool]:
    """The parties' folder, and whether it was there already. Other settings or data get another folder."""
    choices = testbed.model_dump_json(exclude={"data", "label_column", "ignore_columns"})
    name = hashlib.sha256((choices + digest(layout.reference, *layout.sites.values())).encode()).hexdigest()
    parties = folder / f"federation-{name[:12]}"
    if parties.exists():
        return parties, True
    draft = parties.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    provision(draft, testbed, layout, address="127.0.0.1:1")  # each start picks free ports
    return draft.rename(parties), False


def run(parties: Path, testbed: Trial, on_round: Callable[[RoundRecord], None]) -> DemoResult:
    history: list[RoundRecord] = []

    def record(one: RoundRecord, _: pb.Run) -> None:
        history.append(one)
        on_round(one)

    with Processes(parties, testbed.names) as processes:
        processes.start()
        operator = processes.operator()
        with closing(operator.link):
            threading.Thread(target=_interrupt_on_death, args=(processes, operator), daemon=True).start()
            quorum = _await_run(processes, operator).quorum

            def on_remark(remark: str) -> None:
                processes.check()
                if _is_stuck(remark, operator.sites(), testbed.sites - quorum):
                    raise FedraError(f"the run cannot go on: it is {remark}")

            ended = operator.watch(0, record, on_remark)
            if not ended.model_version:
                raise FedraError(f"the run has {ended.state}: {ended.remark}")
            listing = next(model for model in operator.models() if model.version == ended.model_version)
            return DemoResult(operator.export(ended.model_version), listing, history)


def _is_stuck(remark: str, sites: Sequence[pb.Site], spare: int) -> bool:
    """Whether the run waits for something that an operator would mend, and that time will not."""
    if remark.startswith(("waiting for the disk", "waiting for the defense service")):
        return "is unavailable" not in remark or "internal error" in remark
    return sum(bool(site.sitting_out and site.last_seen) for site in sites) > spare


def _await_run(processes: Processes, operator: OperatorClient) -> pb.Run:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            return operator.run()
        except (UnavailableError, RefusedError) as error:
            processes.check()
            if time.monotonic() > deadline:
                raise FedraError(
                    f"the run did not start ({error}): see the logs in {processes.folder}"
                ) from error
            time.sleep(0.1)


def _interrupt_on_death(processes: Processes, operator: OperatorClient) -> None:
    """Cut the watch short when a party dies: the run would wait for it for ever."""
    while running := list(processes.running.values()):
        if any(process.poll() is not None for process in running):
            operator.link.close()
        time.sleep(0.3)
