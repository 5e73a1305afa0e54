"""The parties' homes for containers, and Compose's set-up step, which fills their volumes.

The step is `python -m fedra.testbed.containers.compose VOLUMES DATA`. VOLUMES has a subfolder per party, and
DATA is where the path in TESTBED_DATA is mounted.
"""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from fedra.errors import SettingsError
from fedra.files import write_atomically
from fedra.runtime.settings import write_settings
from fedra.testbed import synthetic
from fedra.testbed.containers.run_summary import SAMPLES_FOLDER
from fedra.testbed.entrypoint import container_main, say
from fedra.testbed.layout import Layout, digest
from fedra.testbed.provisioning import extractor_of, provision
from fedra.testbed.trial import Trial

_AGGREGATOR = "aggregator:8443"


def make_homes(folder: Path, trial: Trial, layout: Layout) -> list[str]:
    """Fill one subfolder per party, and name those that get a container. The root key gets none."""
    provision(folder, trial, layout, _AGGREGATOR)
    services = {
        "defense": {"listen": "0.0.0.0:7001", "issuer": _AGGREGATOR},
        "aggregator": {"defense": "defense:7001"},
    }
    for site in trial.names:
        services[extractor_of(site)] = {"listen": "0.0.0.0:7002", "issuer": f"{site}:7003"}
        services[site] = {"listen": "0.0.0.0:7003", "extractor": f"{extractor_of(site)}:7002"}
    for name, settings in services.items():
        write_settings(folder / name, settings | {"log_format": "text"})
    write_settings(folder / "operator", {"aggregator": _AGGREGATOR})
    if not trial.data:
        samples = folder / "operator" / SAMPLES_FOLDER
        synthetic.write_folder(samples, trial.site_seed(SAMPLES_FOLDER), per_family=1, benign=3)
    return [*services, "operator"]


_RECORD = Path("aggregator", "testbed.txt")
"""Written last: without it no service has ever started."""


def main(volumes: str, data: str) -> None:
    trial = Trial.from_environment((data,) if os.environ.get("TESTBED_DATA") else ())
    layout = trial.layout(say)
    record = Path(volumes, _RECORD)
    wanted = trial.model_dump_json()
    if trial.data:
        wanted += digest(layout.reference, *layout.sites.values())
    if record.exists():
        if record.read_text("utf-8") != wanted:
            raise SettingsError(
                "the volumes hold a testbed with other TESTBED_ variables or data: give the same ones to "
                "resume it, or delete it with `docker compose down --volumes`"
            )
        say(f"Resuming: {trial.describe()}")
        return
    for leftover in list(Path(volumes).glob("*/*")):  # of a set-up that was interrupted
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()
    with TemporaryDirectory() as draft:
        for party in make_homes(Path(draft), trial, layout):
            shutil.copytree(Path(draft, party), Path(volumes, party), dirs_exist_ok=True)
    os.sync()
    write_atomically(record, wanted.encode())
    say(f"Set up: {trial.describe()}")


if __name__ == "__main__":
    container_main(main)
