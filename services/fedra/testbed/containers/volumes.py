"""Compose's set-up step: `python -m fedra.testbed.containers.volumes VOLUMES DATA`.

VOLUMES has a subfolder per party. DATA is where the path in TESTBED_DATA is mounted.
"""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from fedra.errors import SettingsError
from fedra.files import write_atomically
from fedra.testbed.choices import choose, describe
from fedra.testbed.containers import step
from fedra.testbed.containers.homes import make_homes
from fedra.testbed.results import digest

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
