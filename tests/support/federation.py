"""Real services on real sockets with real certificates, in this process, set up as their users would."""

import time
from contextlib import ExitStack
from functools import cache
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from fedra.aggregator.service import AggregatorService, AggregatorSettings
from fedra.aggregator.setup import create_federation
from fedra.defense import reference
from fedra.defense.service import DefenseService, DefenseSettings
from fedra.extractor.service import ExtractorService, ExtractorSettings
from fedra.learning.recipes import RunSettings
from fedra.learning.training import train_locally
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.runtime.settings import settings_file, write_settings
from fedra.site import membership
from fedra.site.service import SiteService
from fedra.site.settings import SiteSettings
from fedra.testbed import synthetic
from fedra.testbed.demo import free_addresses
from fedra.trust.invitation import Invitation

PER_FAMILY = 24
"""With as many files of each family, one site can train a model that passes the gate."""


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
        create_federation(folder, "test", self.address)
        reference.save(folder / "defense" / "reference.safetensors", trusted_samples())
        self.operator = OperatorClient(OperatorSettings.load(folder / "operator"))
        self.callback(self.operator.close)
        self.callback(lambda: [self.stop(name) for name in reversed(list(self.services))])

    def start_defense(self, **settings):
        defaults = {"listen": self._defense, "testbed": True}
        return self._start("defense", DefenseService, DefenseSettings, defaults | settings)

    def start_aggregator(self, **settings):
        self.operator.close()  # or it would still be backing off from the last aggregator
        defaults = {"listen": self.address, "address": self.address, "defense": self._defense}
        return self._start("aggregator", AggregatorService, AggregatorSettings, defaults | settings)

    def invite(self, name, seconds=600):
        return Invitation.decode(self.operator.invite(name, seconds))

    def join(self, name, invitation=None, home=None, **settings):
        """Set a site up as `fedra join` does, and return its settings."""
        site = SiteSettings.load(home or self.folder / name, **settings)
        membership.join(site, invitation or self.invite(name), {})
        return site

    def start_site(self, name, seed=None, worker=train_locally, **settings):
        """Start a site and its extractor. It joins if it is new, and with a seed gets synthetic files."""
        if not (self.folder / name / "federation").exists():
            self.join(name)
        if seed is not None:
            synthetic.write_folder(self.folder / name / "data", seed, PER_FAMILY, benign=60)
        extractor = self.services.get(f"{name}/extractor") or self.start_extractor(name)
        defaults = {"extractor": extractor.settings.listen, "watch_seconds": 0.1}
        return self._start(
            name, lambda loaded: SiteService(loaded, worker), SiteSettings, defaults | settings
        )

    def start_extractor(self, site, **settings):
        return self._start(
            f"{site}/extractor", ExtractorService, ExtractorSettings, {"workers": 1} | settings
        )

    def stop(self, name):
        self.services.pop(name).__exit__()

    def start_run(self, **settings):
        return self.operator.start_run(RunSettings(**settings))

    def await_end(self):
        return eventually(lambda: (run := self.operator.run()).state != "running" and run, seconds=120)

    def train(self, **settings):
        self.start_run(**settings)
        return self.await_end()

    def release(self, **settings):
        """Train with the sites that are running, and release the model, which must pass the gate."""
        version = self.train(**{"quorum": 1, "rounds": 8} | settings).model_version
        self.operator.approve(version)
        return version

    def history(self, run=0):
        return self.operator.history(run)

    def _start(self, name, service, kind, settings):
        addresses = {"listen": next(self._addresses), "http": next(self._addresses)}
        settings_file(self.folder / name).unlink(missing_ok=True)  # nothing stays from an earlier start
        write_settings(self.folder / name, addresses | settings)
        self.services[name] = service(kind.load(self.folder / name)).__enter__()
        return self.services[name]
