"""Making a testbed's site a poisoner."""

import json
from collections.abc import Sequence
from pathlib import Path

from fedra.defense import reference
from fedra.features.samples import Samples
from fedra.files import write_atomically
from fedra.learning.local import Worker, work
from fedra.testbed.attacks import make_worker

_FOLDER = "poison"
_ORDERS = "orders.json"


def arm(
    home: Path, attack: str, defense: str, attackers: int, peers: Sequence[Samples], trusted: Samples
) -> None:
    """The strongest attacks know the honest sites' samples and the reference set, so a poisoner gets both."""
    folder = home / _FOLDER
    reference.save(folder / "reference", trusted)
    for number, samples in enumerate(filter(len, peers)):
        reference.save(folder / f"peer-{number:04}", samples)
    orders = {"attack": attack, "defense": defense, "attackers": attackers}
    write_atomically(folder / _ORDERS, json.dumps(orders).encode())


def worker_for(home: Path) -> Worker:
    """The attack that the site was armed with, or else honest work."""
    folder = home / _FOLDER
    if not folder.exists():
        return work
    paths = [folder / "reference", *sorted(folder.glob("peer-*"))]
    trusted, *peers = (reference.load(path, allow_synthetic=True) for path in paths)
    return make_worker(**json.loads((folder / _ORDERS).read_text()), peers=peers, reference=trusted)
