"""The folders of a whole federation: keys, settings and data for each party."""

import json
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from fedra.aggregator.setup import create_federation
from fedra.data.samples import Samples
from fedra.defense import reference
from fedra.files import write_atomically
from fedra.learning import baseline
from fedra.learning.local import Worker
from fedra.runtime.settings import write_settings
from fedra.site import membership
from fedra.site.settings import SiteSettings
from fedra.site.store.opening import open_store
from fedra.testbed import synthetic
from fedra.testbed.attacks import NO_ATTACK, make_worker
from fedra.testbed.layout import Layout
from fedra.testbed.trial import SITE_FILES, Trial, training_sites
from fedra.trust.authority import Authority
from fedra.trust.invitation import Invitation
from fedra.trust.keys import KeyPair
from fedra.trust.signing import SIGNER_KEY_FILE

_INVITATION_LIFE = timedelta(days=30)
_BASELINE_FILE = "own.baseline"
_POISON_FOLDER = "poison"
_ATTACK_CONFIG = "orders.json"


def extractor_of(site: str) -> str:
    return site.replace("site", "extractor")


def provision(folder: Path, trial: Trial, layout: Layout, address: str) -> None:
    """Fill one subfolder per party. `address` is where the sites reach the aggregator."""
    plan = trial.first_model(layout).plan
    layout.check(plan)
    trainers = training_sites(plan, layout)
    homes = create_federation(folder, "testbed", address)
    # Every round waits for every site, so that the result does not depend on who is quickest.
    first_run = trial.run_settings(layout).model_dump(exclude_none=True) | {"quorum": len(trainers)}
    write_settings(homes["aggregator"], {"auto_release": True, "first_run": first_run})
    write_settings(homes["defense"], {"rule": trial.defense, "testbed": True})
    _give_baseline(homes["defense"], trial.baseline)
    reference.save(homes["defense"] / reference.REFERENCE_FILE, layout.reference)

    authority = Authority.read(homes["aggregator"])
    signer = KeyPair.read(homes["aggregator"] / SIGNER_KEY_FILE).certificate
    chosen = {
        "limits": {"min_samples": 1, "max_tasks_per_day": 10**6},
        "data": ["data"] if trial.has_files else [],
    }
    for site in trial.names:
        invitation = Invitation.create(authority, signer, address, site, _INVITATION_LIFE)
        extractor_home = folder / extractor_of(site)
        membership.join(
            _defaults(folder / site), invitation, chosen, later=True, extractor_home=extractor_home
        )
        write_site_data(folder / site, site, trial, layout)


def _give_baseline(home: Path, choice: str) -> None:
    """A baseline's file is copied, since the defense service may run where the original is not."""
    if choice == baseline.SHIPPED:
        return
    if own := baseline.chosen(choice):
        write_atomically(home / _BASELINE_FILE, own.content)
    write_settings(home, {"baseline": _BASELINE_FILE if own else baseline.NONE})


def _defaults(home: Path) -> SiteSettings:
    """A site's settings, without any that this process's environment has for another party."""
    return SiteSettings.model_construct(home=home, keys=home)


def write_site_data(home: Path, site: str, trial: Trial, layout: Layout) -> None:
    """Give a site its samples and, if it attacks, what it needs for that. Users' files are never copied."""
    if trial.has_files:
        synthetic.write_folder(home / "data", trial.site_seed(site), **SITE_FILES)
    elif len(layout.sites[site]):
        with open_store(_defaults(home)) as store:
            store.put_table("testbed", layout.sites[site])
    if site in trial.poisoners:
        peers = [samples for name, samples in layout.sites.items() if name not in trial.poisoners]
        configure_attack(home, trial, peers, layout.reference)


def configure_attack(home: Path, trial: Trial, peers: Sequence[Samples], trusted: Samples) -> None:
    """The strongest attacks know the honest sites' samples and the reference set, so a poisoner gets both."""
    folder = home / _POISON_FOLDER
    reference.save(folder / "reference", trusted)
    for number, samples in enumerate(filter(len, peers)):
        reference.save(folder / f"peer-{number:04}", samples)
    config = {"attack": trial.attack, "defense": trial.defense, "attackers": trial.attackers}
    write_atomically(folder / _ATTACK_CONFIG, json.dumps(config).encode())


def worker_for(home: Path) -> Worker:
    """The attack that was configured for the site, or else honest training."""
    folder = home / _POISON_FOLDER
    if not folder.exists():
        return make_worker(NO_ATTACK, "none", 0, [])
    paths = [folder / "reference", *sorted(folder.glob("peer-*"))]
    trusted, *peers = (reference.load(path, allow_synthetic=True) for path in paths)
    return make_worker(**json.loads((folder / _ATTACK_CONFIG).read_text()), peers=peers, reference=trusted)
