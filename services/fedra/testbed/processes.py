"""A provisioned federation as local processes on loopback."""

import os
import random
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from fedra.errors import FedraError
from fedra.rpc.operating import Operator, OperatorSettings
from fedra.rpc.service import DRAIN_SECONDS
from fedra.testbed.provisioning import extractor_of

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

    entry_point = "fedra.testbed.party"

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

    def operator(self) -> Operator:
        home, address = self.folder / "operator", self.settings["aggregator"]["listen"]
        return Operator(OperatorSettings.model_construct(home=home, keys=home, aggregator=address))
