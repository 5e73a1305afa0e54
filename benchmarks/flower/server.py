"""Flower's fastest server: `python server.py torch|numpy FOLDER ADDRESS`.

With `torch` it builds the first model as Flower's tutorials do. With `numpy` it never imports torch.
Sites are not asked to evaluate, which would cost Flower a second exchange in each round.
"""

import sys
from pathlib import Path

import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg
from peer.job import ENDLESS, note_round, read_job


def first_weights(kind, folder):
    if kind == "numpy":
        return list(np.load(folder / "initial.npz").values())
    from peer import task

    return task.get_weights(task.make_network(read_job(folder)))


def main(kind, folder, address):
    sites = read_job(folder)["sites"]
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
        initial_parameters=ndarrays_to_parameters(first_weights(kind, folder)),
        on_fit_config_fn=lambda number: {"round": number},
        fit_metrics_aggregation_fn=lambda results: note_round(folder, results),
    )
    start_server(
        server_address=address,
        config=ServerConfig(num_rounds=ENDLESS),
        strategy=strategy,
        certificates=tuple((folder / name).read_bytes() for name in ("root.pem", "server.pem", "server.key")),
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
