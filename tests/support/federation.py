"""Real services on real sockets with real certificates, in this process, set up as their users would."""

import time
from contextlib import ExitStack, closing
from functools import cache
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from fedra.aggregator.service import AggregatorService, AggregatorSettings
from fedra.defense import reference
from fedra.defense.service import DefenseService, DefenseSettings
from fedra.extractor.service import ExtractorService, ExtractorSettings
from fedra.learning.recipes import RunSettings
from fedra.learning.training import train_locally
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.runtime.settings import write_settings
from fedra.site.membership import enrol, prepare
from fedra.site.service import SiteService
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import EncryptedStore
from fedra.testbed import synthetic
from fedra.testbed.demo import free_addresses
from fedra.trust.bootstrap import create_federation_keys
from fedra.trust.invitation import Invitation
from fedra.v1 import operator_pb2 as pb

OPEN_GATE = {"rdr": 0, "bdr": 0, "family_recall": 0, "max_drop": 1}


def eventually(condition, seconds=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def http_get(address, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def answers(address, path="/readyz"):
    """Whether a probe succeeds. A service that does not listen yet gives False."""
    try:
        return http_get(address, path)[0] == 200
    except OSError:
        return False


def metrics(address):
    """Each sample's value by its name followed by its label values."""
    families = text_string_to_metric_families(http_get(address, "/metrics")[1])
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


@cache
def trusted_samples():
    return synthetic.samples(1000, per_family=6, benign=50)


class Federation(ExitStack):
    """Each party has a folder with its fedra.toml, so the commands work on it too."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.services, self._addresses = folder, {}, free_addresses()
        self.address, self._defense = next(self._addresses), next(self._addresses)
        create_federation_keys(folder, "test")
        reference.save(folder / "defense" / "reference.safetensors", trusted_samples())
        write_settings(folder / "operator", {"aggregator": self.address})
        self.operator = OperatorClient(OperatorSettings.load(folder / "operator"))
        self.callback(self.operator.link.close)
        self.callback(lambda: [self.stop(name) for name in reversed(list(self.services))])

    def start_defense(self, **settings):
        defaults = {"listen": self._defense, "testbed": True, "rule": "none", "gate": OPEN_GATE}
        return self._start("defense", DefenseService, DefenseSettings, defaults | settings)

    def start_aggregator(self, **settings):
        self.operator.link.close()  # or it would still be backing off from the last aggregator
        defaults = {"listen": self.address, "address": self.address, "defense": self._defense}
        return self._start("aggregator", AggregatorService, AggregatorSettings, defaults | settings)

    def invite(self, name, seconds=600):
        return Invitation.decode(self.call("InviteSite", name=name, valid_seconds=seconds).invitation)

    def join(self, name, invitation=None, home=None, **settings):
        """Set a site up as `fedra join` does, and return its settings."""
        invitation = invitation or self.invite(name)
        site = SiteSettings.load(home or self.folder / name, **settings)
        prepare(site, invitation, site.home / "extractor")
        (site.home / "data").mkdir(exist_ok=True)
        with closing(EncryptedStore(site.home, site.store_key_path)) as vault:
            enrol(site, invitation, vault)
        return site

    def start_site(self, name, seed=None, worker=train_locally, **settings):
        """Start a site and its extractor. It joins if it is new, and with a seed gets synthetic files."""
        if not (self.folder / name / "federation").exists():
            self.join(name)
        if seed is not None:
            synthetic.write_folder(self.folder / name / "data", seed, per_family=4, benign=30)
        extractor = self.services.get(f"{name}/extractor") or self.start_extractor(name)
        defaults = {"extractor": extractor.settings.listen, "watch_seconds": 0.1, "max_false_alarms": 1}
        return self._start(
            name, lambda loaded: SiteService(loaded, worker), SiteSettings, defaults | settings
        )

    def start_extractor(self, site, **settings):
        return self._start(
            f"{site}/extractor", ExtractorService, ExtractorSettings, {"workers": 1} | settings
        )

    def stop(self, name):
        self.services.pop(name).__exit__()

    def call(self, method, **fields):
        """One of the operator's unary calls."""
        with self.operator.calling() as aggregator:
            return getattr(aggregator, method)(getattr(pb, f"{method}Request")(**fields), timeout=60)

    def start_run(self, **settings):
        return self.call("StartRun", settings_json=RunSettings(**settings).model_dump_json()).run

    def await_end(self):
        return eventually(lambda: (run := self.operator.run()).state != "running" and run, seconds=120)

    def train(self, **settings):
        self.start_run(**settings)
        return self.await_end()

    def history(self, run=0):
        return [record for _, record in self.operator.rounds(run)]

    def _start(self, name, service, kind, settings):
        addresses = {"listen": next(self._addresses), "http": next(self._addresses)}
        write_settings(self.folder / name, addresses | settings)
        self.services[name] = service(kind.load(self.folder / name)).__enter__()
        return self.services[name]
