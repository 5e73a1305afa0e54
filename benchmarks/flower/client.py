"""A site for server.py: `python client.py loader|fedra|echo FOLDER ADDRESS SITE`.

Each kind imports only what it needs, and keeps its rows and its network from round to round.
"""

import socket
import sys
import time
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient, start_client
from peer.job import read_job


def loader(folder, rows):
    """The usual loop over a DataLoader."""
    from peer import task

    job = read_job(folder)
    network, batches = task.make_network(job), task.make_loader(job, rows)

    def fit(weights, _):
        task.set_weights(network, weights)
        task.train(job, network, batches)
        return task.get_weights(network)

    return fit


def fedra(folder, rows):
    """Fedra's own training code."""
    from fedra.learning.plan import Plan
    from fedra.learning.training import train

    plan = Plan.model_validate_json((folder / "plan.json").read_text())

    def fit(weights, seed):
        vector = np.concatenate([tensor.ravel() for tensor in weights])
        return plan.network.split(train(plan, vector, rows["values"], rows["targets"], seed))

    return fit


def echo(folder, rows):
    """No training: the weights go back as they came."""
    return lambda weights, _: weights


class Site(NumPyClient):
    def __init__(self, kind, folder, site):
        rows = dict(np.load(folder / f"{site}.npz"))
        self._fit = {"loader": loader, "fedra": fedra, "echo": echo}[kind](folder, rows)
        self._samples = len(rows["targets"])

    def fit(self, parameters, config):
        return self._fit(parameters, config["round"]), self._samples, {}


def await_server(address):
    """A site that is up before its server would fail to connect."""
    host, port = address.split(":")
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex((host, int(port))):
                return
        time.sleep(0.02)


def main(kind, folder, address, site):
    client, root = Site(kind, folder, site).to_client(), (folder / "root.pem").read_bytes()
    await_server(address)
    start_client(server_address=address, client=client, root_certificates=root, insecure=False)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
