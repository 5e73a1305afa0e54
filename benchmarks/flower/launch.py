"""Starting the Flower peers. The other files here run in Flower's own environment, and this one in ours."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.rounds_trial import PATIENCE_SECONDS, observe, whole_lines
from benchmarks.rounds_workload import SITES
from fedra.learning.local import LocalData
from fedra.runtime.settings import split_address
from fedra.testbed.demo import free_addresses
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.keys import chain_pem, key_pem

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
BIN = CHECKOUT / ".venv-flower" / "bin"
"""Flower needs older versions of protobuf and cryptography than Fedra does."""

_LEASH = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@"'
"""Run a command, and end its process group when standard input closes, which it does however we end."""


def install():
    """Flower, with the same torch and NumPy as ours, and what our training code needs."""
    others = ["flwr==1.42.0", *(f"{name}=={version(name)}" for name in ("numpy", "safetensors"))]
    marker = BIN.parent / "installed"
    if not marker.exists():
        print(f"Installing Flower into {BIN.parent}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", BIN.parent], check=True)
        for packages in (["torch==2.13.0"], others):
            subprocess.run([BIN / "pip", "install", "--quiet", *packages], check=True)
        marker.touch()


def fastest(client, server, workload, rounds):
    """`start_server` and `start_client`, with one of the clients of client.py and servers of server.py."""
    with _Peer(workload) as peer:
        peer.start("server", "python", HERE / "server.py", server, peer.folder, peer.address)
        for site in peer.sites:
            peer.start(site, "python", HERE / "client.py", client, peer.folder, peer.address, site)
        return peer.watch(rounds)


def deployment(workload, rounds):
    """A SuperLink, a SuperNode for each site, and `flwr run`, with their default isolation and polling."""
    with _Peer(workload) as peer:
        folder, root = peer.folder, peer.folder / "root.pem"
        connection = f'[superlink.bench]\naddress = "{peer.address}"\nroot-certificates = "{root}"\n'
        (folder / "home").mkdir()
        (folder / "home" / "config.toml").write_text(f'[superlink]\ndefault = "bench"\n{connection}')
        peer.start(
            "server", "flower-superlink", *_listening(peer.address), "--ssl-ca-certfile", root,
            "--ssl-certfile", folder / "server.pem", "--ssl-keyfile", folder / "server.key",
            "--disable-runtime-dependency-installation",
        )  # fmt: skip
        peer.await_server()
        for site in peer.sites:
            peer.start(
                site, "flower-supernode", *_listening(next(peer.addresses)), "--superlink", peer.address,
                "--root-certificates", root, "--node-config", f'site="{site}"',
            )  # fmt: skip
        peer.start("run", "flwr", "run", HERE / "app", "--stream", "--run-config", f'folder="{folder}"')
        return peer.watch(rounds)


def _listening(address):
    host, port = split_address(address)
    return "--host", host, "--port", str(port)


def _kill(parent):
    """With its descendants: the SuperLink's leave its group, and take a while to notice that it has gone."""
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class _Peer(ExitStack):
    """A folder with the job, the rows and the certificates, and the processes that work in it."""

    def __init__(self, workload):
        super().__init__()
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self.addresses = free_addresses()
        self.address = next(self.addresses)
        self._running = {}
        plan, layout = workload.lay_out()
        self.sites = list(layout.sites)
        self._write_job(plan, layout)
        self._write_certificates()
        self._started = time.time()

    def start(self, name, program, *arguments):
        environment = os.environ | {
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "FLWR_HOME": str(self.folder / "home"),
            "OMP_NUM_THREADS": "1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [HERE / "app", CHECKOUT / "services"])),
            "no_proxy": "127.0.0.1",
        }
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                ["sh", "-c", _LEASH, name, BIN / program, *arguments], env=environment, cwd=self.folder,
                stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        self._running[name] = self.enter_context(process)
        self.callback(_kill, psutil.Process(process.pid))

    def await_server(self):
        while time.time() < self._started + PATIENCE_SECONDS:
            self._check()
            with socket.socket() as probe:
                if not probe.connect_ex(split_address(self.address)):
                    return
            time.sleep(0.02)
        raise RuntimeError("Flower's server did not start")

    def watch(self, rounds):
        pids = {name: process.pid for name, process in self._running.items()}
        server = pids.pop("server")
        return observe(self._started, rounds, self._round_ends, self._check, server, others=pids.values())

    def _round_ends(self):
        ended = [json.loads(line) for line in whole_lines(self.folder / "rounds.jsonl")]
        if any(one["updates"] != SITES for one in ended):
            raise RuntimeError(f"a round of Flower's lacked some of the {SITES} updates: {ended}")
        return [one["time"] for one in ended]

    def _check(self):
        for name, process in self._running.items():
            if process.poll() is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")
                raise RuntimeError(f"Flower's {name} ended with {process.returncode}: {log[-2000:]}")

    def _write_job(self, plan, layout):
        network = plan.network
        job = plan.training.model_dump() | {"widths": [network.inputs, *network.hidden, network.outputs]}
        (self.folder / "job.json").write_text(json.dumps(job | {"sites": SITES}))
        (self.folder / "plan.json").write_text(plan.model_dump_json())
        (self.folder / "rounds.jsonl").touch()
        np.savez(self.folder / "initial.npz", *network.split(network.initial(0)))
        for site, samples in layout.sites.items():
            rows = LocalData.of(plan, samples).training
            inputs, targets = plan.encoder.encode(rows.values), plan.classes.targets(rows.labels)
            np.savez(self.folder / f"{site}.npz", values=rows.values, inputs=inputs, targets=targets)

    def _write_certificates(self):
        authority = Authority.create_root("flower", "root")
        pair = authority.issue(Identity("flower", Role.AGGREGATOR, "server"), hosts=["127.0.0.1"])
        (self.folder / "root.pem").write_bytes(chain_pem(authority.pair.certificate))
        (self.folder / "server.pem").write_bytes(chain_pem(pair.certificate))
        (self.folder / "server.key").write_bytes(key_pem(pair.key))
