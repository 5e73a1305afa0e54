"""A site on the deployment runtime, which starts it afresh for each message."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from peer import task
from peer.job import read_job

app = ClientApp()


@app.train()
def train(message, context):
    folder = Path(context.run_config["folder"])
    job, rows = read_job(folder), np.load(folder / f"{context.node_config['site']}.npz")
    network, loader = task.make_network(job), task.make_loader(job, rows)
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    task.train(job, network, loader)
    metrics = MetricRecord({"num-examples": len(loader.dataset)})
    return Message(
        RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics}), reply_to=message
    )
