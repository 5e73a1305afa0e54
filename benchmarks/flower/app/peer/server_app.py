"""FedAvg on the deployment runtime. Sites are not asked to evaluate."""

from pathlib import Path

from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from peer import task
from peer.job import ENDLESS, note_round, read_job

app = ServerApp()


@app.main()
def main(grid, context):
    folder = Path(context.run_config["folder"])
    job = read_job(folder)
    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=job["sites"],
        min_available_nodes=job["sites"],
        train_metrics_aggr_fn=lambda results, _: MetricRecord(note_round(folder, results)),
    )
    strategy.start(grid, ArrayRecord(task.make_network(job).state_dict()), num_rounds=ENDLESS)
