"""What the benchmark tells the peer, and what it hears back, through files in one folder."""

import json
import time

ENDLESS = 10_000
"""The benchmark ends the processes when it has seen enough rounds."""


def read_job(folder):
    return json.loads((folder / "job.json").read_text())


def note_round(folder, results):
    """Serves as a strategy's aggregation of metrics, which Flower calls once the weights are averaged."""
    with (folder / "rounds.jsonl").open("a") as rounds:
        print(json.dumps({"time": time.time(), "updates": len(results)}), file=rounds)
    return {}
