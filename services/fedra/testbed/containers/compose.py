"""The parties' homes, for containers that find each other by the parties' names."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from fedra.errors import SettingsError
from fedra.files import write_atomically
from fedra.runtime.settings import amend_settings
from fedra.testbed import synthetic
from fedra.testbed.containers import step
from fedra.testbed.containers.run_summary import SAMPLES_FOLDER
from fedra.testbed.layout import Layout
from fedra.testbed.provisioning import Trial, extractor_of, provision
from fedra.testbed.results import digest
from fedra.testbed.trial import choose, describe

_AGGREGATOR = "aggregator:8443"


def make_homes(folder: Path, testbed: Trial, layout: Layout) -> list[str]:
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


_RECORD = Path("aggregator", "testbed.txt")
"""Written last: without it no service has ever started."""


def main(volumes: str, data: str) -> None:
    testbed = choose((data,) if os.environ.get("TESTBED_DATA") else ())
    layout, record = testbed.layout(step.say), Path(volumes, _RECORD)
    wanted = testbed.model_dump_json()
    if testbed.data:
        wanted += digest(layout.reference, *layout.sites.values())
    if record.exists():
        if record.read_text("utf-8") != wanted:
            raise SettingsError(
                "the volumes hold a testbed with other TESTBED_ variables or data: give the same ones to "
                "resume it, or delete it with `docker compose down --volumes`"
            )
        step.say(f"Resuming: {describe(testbed)}")
        return
    for leftover in list(Path(volumes).glob("*/*")):  # of a set-up that was interrupted
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    with TemporaryDirectory() as draft:
        for party in make_homes(Path(draft), testbed, layout):
            shutil.copytree(Path(draft, party), Path(volumes, party), dirs_exist_ok=True)
    os.sync()
    write_atomically(record, wanted.encode())
    step.say(f"Set up: {describe(testbed)}")


if __name__ == "__main__":
    step.run(main)
