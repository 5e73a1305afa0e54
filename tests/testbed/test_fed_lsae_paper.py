import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fedra.cli.main import build_app
from fedra.errors import DataError
from fedra.testbed.papers import fed_lsae
from fedra.testbed.papers.fed_lsae import read_traffic


@pytest.fixture
def flows(tmp_path):
    """A table laid out as CIC-ToN-IoT's. The first two records have NaN and Inf."""
    random = np.random.default_rng(0)
    lines = [
        "Flow ID,Src IP,Src Port,Dst IP,Dst Port,Timestamp,Flow Duration,Flow Byts/s,URG Cnt,Label,Attack"
    ]
    for row in range(402):
        rate = {0: "NaN", 1: "Infinity"}.get(row, random.normal(50 * (row % 2), 5))
        names = f"flow-{row},192.0.2.1,{row},192.0.2.2,80,25/04/2019 05:18:52 pm"
        lines.append(f"{names},{row},{rate},0,{row % 2},{'dos' if row % 2 else 'Benign'}")
    path = tmp_path / "flows.csv"
    path.write_text("\n".join(lines))
    return path


def test_identifiers_constants_and_incomplete_records_are_dropped(flows):
    said = []
    samples = read_traffic(flows, 1000, 0, said.append)
    assert samples.fields == ("Flow Duration", "Flow Byts/s")
    assert sorted(samples.values[:, 0]) == list(range(2, 402))
    assert ((samples.labels == "benign") == (samples.values[:, 0] % 2 == 0)).all()
    assert "Dropped 2 of 402" in said[0]


def test_a_long_table_is_sampled_from_end_to_end(flows):
    durations = read_traffic(flows, 50, 0, print).values[:, 0]
    assert len(set(durations)) == 50
    assert durations.min() < 100 < 300 < durations.max()


def test_a_table_without_labels_is_refused(flows):
    flows.write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match="no column named Label"):
        read_traffic(flows, 50, 0, print)


def test_an_unlabelled_record_is_not_taken_for_an_attack(tmp_path):
    (tmp_path / "flows.csv").write_text("Duration,Label\n1,0\n2,1\n3,-1\n")
    with pytest.raises(DataError, match="other than 0"):
        read_traffic(tmp_path / "flows.csv", 10, 0, print)


@pytest.mark.parametrize("make", fed_lsae.DETECTORS.values())
@pytest.mark.parametrize("width", [1, 70, 115])
def test_the_detectors_answer_alike_in_training_and_in_use(make, width):
    network, rows = make(width), np.random.default_rng(0).random((3, width), np.float32)
    tensors = network.split(network.initial(0))
    trained = network.forward([torch.from_numpy(tensor) for tensor in tensors], torch.from_numpy(rows))
    assert trained.shape == (3, 2)
    assert np.array_equal(network.forward(tensors, rows), trained.numpy())


def test_the_command_runs_every_experiment(flows, monkeypatch):
    monkeypatch.delitem(fed_lsae.DETECTORS, "lenet")
    arguments = ["reproduce-fed-lsae", str(flows), "--rounds", "1"]
    app = build_app("reproduce_fed_lsae")
    experiments = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["experiments"]
    assert [(e["partition"], e["attack"], e["defense"]) for e in experiments] == list(fed_lsae.EXPERIMENTS)
    assert len(experiments[-1]["cka"]) == 10
    assert "Mean CKA" in CliRunner().invoke(app, arguments).stdout
