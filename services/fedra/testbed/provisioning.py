"""The folders of a whole federation: keys, settings and data for each party."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.defense import reference
from fedra.errors import DataError
from fedra.extractor.files import load_samples
from fedra.files import write_atomically
from fedra.learning.local import LocalData, Worker
from fedra.learning.plan import Plan
from fedra.learning.recipes import make_plan
from fedra.learning.rounds import seed_for
from fedra.learning.training import train_locally
from fedra.runtime.settings import write_settings
from fedra.site.membership import prepare
from fedra.site.settings import INVITATION_FILE, STORE_KEY_FILE, SiteSettings
from fedra.site.store.encrypted import EncryptedStore
from fedra.site.store.samples import SampleStore
from fedra.testbed import synthetic
from fedra.testbed.attacks import make_worker
from fedra.testbed.layout import Layout, site_name, split_dataset
from fedra.trust.authority import Authority
from fedra.trust.bootstrap import create_federation_keys
from fedra.trust.invitation import Invitation
from fedra.trust.keys import KeyPair
from fedra.trust.signing import SIGNER_KEY_FILE

_POISON_FOLDER = "poison"
_ATTACK_CONFIG = "orders.json"


def configure_attack(
    home: Path, attack: str, defense: str, attackers: int, peers: Sequence[Samples], trusted: Samples
) -> None:
    """The strongest attacks know the honest sites' samples and the reference set, so a poisoner gets both."""
    folder = home / _POISON_FOLDER
    reference.save(folder / "reference", trusted)
    for number, samples in enumerate(filter(len, peers)):
        reference.save(folder / f"peer-{number:04}", samples)
    orders = {"attack": attack, "defense": defense, "attackers": attackers}
    write_atomically(folder / _ATTACK_CONFIG, json.dumps(orders).encode())


def worker_for(home: Path) -> Worker:
    """The attack that the site was armed with, or else honest work."""
    folder = home / _POISON_FOLDER
    if not folder.exists():
        return train_locally
    paths = [folder / "reference", *sorted(folder.glob("peer-*"))]
    trusted, *peers = (reference.load(path, allow_synthetic=True) for path in paths)
    return make_worker(**json.loads((folder / _ATTACK_CONFIG).read_text()), peers=peers, reference=trusted)


_SITE_FILES = {"per_family": 12, "benign": 100}
_INVITATION_LIFE = timedelta(days=30)


class Trial(BaseModel):
    """What a testbed is asked to be."""

    data: tuple[str, ...] = ()
    """Without any, each site gets synthetic files."""
    label_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    sites: int
    rounds: int
    partition: str = "iid"
    recipe: str = "default"
    attack: str = "none"
    attackers: int = 0
    defense: str = "default"
    seed: int = 0

    @property
    def names(self) -> list[str]:
        return [site_name(index) for index in range(self.sites)]

    @property
    def has_files(self) -> bool:
        """Whether sites get folders of files, rather than rows put in their stores."""
        return not self.data and self.partition == "iid"

    def layout(self, say: Callable[[str], None]) -> Layout:
        if self.has_files:
            sites = {name: synthetic.samples(self.site_seed(name), **_SITE_FILES) for name in self.names}
            trusted = synthetic.samples(self.site_seed("reference"), per_family=8, benign=80)
            test = synthetic.samples(self.site_seed("test"), per_family=40, benign=300)
            return Layout(Classes.of(trusted.labels.tolist()), trusted, sites, test)
        if self.data:
            samples = load_samples(self.data, self.label_column, self.ignore_columns, say)
        else:
            samples = synthetic.samples(
                self.seed, **{kind: 2 * self.sites * n for kind, n in _SITE_FILES.items()}
            )
        return split_dataset(samples, self.sites, self.partition, self.seed)

    def plan(self, layout: Layout) -> Plan:
        return make_plan(self.recipe, layout.reference.fields, layout.classes, layout.reference)

    def site_seed(self, name: str) -> int:
        return seed_for(self.seed, name)


def extractor_of(site: str) -> str:
    return site.replace("site", "extractor")


def provision(folder: Path, testbed: Trial, layout: Layout, address: str) -> None:
    """Fill one subfolder per party. `address` is where the sites reach the aggregator."""
    plan = testbed.plan(layout)
    trainers = sum(len(LocalData.of(plan, rows).training) > 0 for rows in layout.sites.values())
    if not trainers:
        raise DataError("no site would have a sample to train on: give more data or fewer sites")
    create_federation_keys(folder, "testbed")
    run = {"rounds": testbed.rounds, "quorum": trainers, "seed": testbed.seed, "recipe": testbed.recipe}
    run |= {"classes": layout.classes.model_dump()}
    write_settings(folder / "aggregator", {"address": address, "auto_release": True, "first_run": run})
    write_settings(folder / "defense", {"rule": testbed.defense, "testbed": True})
    reference.save(folder / "defense" / "reference.safetensors", layout.reference)
    authority = Authority.read(folder / "aggregator")
    signer = KeyPair.read(folder / "aggregator" / SIGNER_KEY_FILE).certificate
    for name in testbed.names:
        home = folder / name
        invitation = Invitation.create(authority, signer, address, name, _INVITATION_LIFE)
        prepare(SiteSettings.model_construct(home=home, keys=home), invitation, folder / extractor_of(name))
        write_atomically(home / INVITATION_FILE, invitation.encode().encode(), secret=True)
        limits = {"min_samples": 1, "max_tasks_per_day": 10**6}
        write_settings(home, {"limits": limits, "data": ["data"] if testbed.has_files else []})
        write_site_data(home, name, testbed, layout)


def write_site_data(home: Path, site: str, testbed: Trial, layout: Layout) -> None:
    """Give a site its samples and, if it attacks, its orders. Users' files are never copied, only fields."""
    if testbed.has_files:
        synthetic.write_folder(home / "data", testbed.site_seed(site), **_SITE_FILES)
    elif len(samples := layout.sites[site]):
        with closing(EncryptedStore(home, home / STORE_KEY_FILE)) as vault:
            SampleStore(vault).put_table("testbed", samples)
    if site in testbed.names[: testbed.attackers]:
        peers = [layout.sites[name] for name in testbed.names[testbed.attackers :]]
        configure_attack(home, testbed.attack, testbed.defense, testbed.attackers, peers, layout.reference)
