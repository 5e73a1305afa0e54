"""The network and its training, in everyday PyTorch."""

from itertools import pairwise

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)


def make_network(job):
    layers = [part for widths in pairwise(job["widths"]) for part in (nn.Linear(*widths), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def make_loader(job, rows):
    dataset = TensorDataset(torch.from_numpy(rows["inputs"]), torch.from_numpy(rows["targets"]))
    return DataLoader(dataset, batch_size=job["batch_size"], shuffle=True)


def train(job, network, loader):
    optimiser = torch.optim.Adam(network.parameters(), lr=job["learning_rate"])
    for _ in range(job["epochs"]):
        for inputs, targets in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(inputs), targets).backward()
            optimiser.step()


def get_weights(network):
    return [tensor.numpy() for tensor in network.state_dict().values()]


def set_weights(network, weights):
    network.load_state_dict(dict(zip(network.state_dict(), map(torch.from_numpy, weights), strict=True)))
