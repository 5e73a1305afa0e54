"""The parties' homes, for containers that find each other by the parties' names."""

from pathlib import Path

from fedra.rpc.settings import amend_settings
from fedra.testbed import synthetic
from fedra.testbed.containers.narrator import SAMPLES_FOLDER
from fedra.testbed.layout import Layout
from fedra.testbed.provisioning import Testbed, extractor_of, provision

_AGGREGATOR = "aggregator:8443"


def make_homes(folder: Path, testbed: Testbed, layout: Layout) -> list[str]:
    """Fill one subfolder per party, and name those that get a container. The root key gets none."""
    provision(folder, testbed, layout, _AGGREGATOR)
    services = {
        "defense": {"listen": "0.0.0.0:7001", "issuer": _AGGREGATOR},
        "aggregator": {"defense": "defense:7001"},
    }
    for site in testbed.names:
        services[extractor_of(site)] = {"listen": "0.0.0.0:7002", "issuer": f"{site}:7003"}
        services[site] = {"listen": "0.0.0.0:7003", "extractor": f"{extractor_of(site)}:7002"}
    for name, settings in services.items():
        amend_settings(folder / name, settings | {"log_format": "text"})
    amend_settings(folder / "operator", {"aggregator": _AGGREGATOR})
    if not testbed.data:
        samples = folder / "operator" / SAMPLES_FOLDER
        synthetic.write_folder(samples, testbed.site_seed(SAMPLES_FOLDER), per_family=1, benign=3)
    return [*services, "operator"]
