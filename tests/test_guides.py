"""The four guides: each command, run as it stands, in the order in which a new federation needs them."""

import hashlib
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import pyzipper

from fedra.data.labels import SYNTHETIC_PREFIX
from fedra.testbed import synthetic
from fedra.testbed.demo import free_addresses
from tests.support.federation import answers, eventually, metrics

DOCS = Path(__file__).parents[1] / "docs"
HTTP_PORTS = {"aggregator": 9400, "defense": 9401, "extractor": 9402, "site": 9403}
DEFAULT_PORTS = (8443, 7001, 7002, 7003, *HTTP_PORTS.values())


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


class Reader:
    """Someone at a shell of their own, with one guide open."""

    def __init__(self, guide, folder, services):
        self.text, self._folder, self._services = (DOCS / guide).read_text(), folder, services
        sections = (section.partition("\n") for section in self.text.split("\n## "))
        self.unread = {title: blocks(body, "sh") for title, _, body in sections if blocks(body, "sh")}
        self._environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def follow(self, *titles):
        for title in titles or list(self.unread):
            for line in "".join(self.unread.pop(title)).splitlines():
                self.type(line)

    def type(self, line, **settings):
        options = {"cwd": self._folder, "env": self._environment | settings}
        if line.startswith("export "):
            self._environment.update([line.removeprefix("export ").split("=")])
        elif line.endswith(" &"):
            command = shlex.split(line)[:-1]
            self._services.callback(
                self._services.enter_context(subprocess.Popen(command, **options)).terminate
            )
            eventually(
                lambda: answers(settings.get("FEDRA_HTTP", f"127.0.0.1:{HTTP_PORTS[command[2]]}")), 180
            )
        else:
            result = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=600, **options)
            assert result.returncode == 0, (line, result.stdout, result.stderr)
            assert not re.search(r"^fedra: |Traceback|exit code 2", result.stdout + result.stderr, re.M), (
                result
            )


def write_files(folder, seed, per_family, benign):
    """Synthetic files under labels that a real federation accepts."""
    synthetic.write_folder(folder, seed, per_family, benign)
    for family in folder.glob(f"{SYNTHETIC_PREFIX}*"):
        family.rename(folder / family.name.removeprefix(SYNTHETIC_PREFIX))


@pytest.fixture
def folder(tmp_path):
    """The files that the guides say their readers have."""
    for port in DEFAULT_PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            pytest.skip(f"the guides use the default ports, and {port} is taken")
    for seed, name in enumerate(("trusted-samples", "north-samples", "south-samples")):
        write_files(tmp_path / name, seed, per_family=8, benign=80)
    write_files(tmp_path / "inbox", 3, per_family=1, benign=2)
    write_files(tmp_path / "clean", 4, per_family=0, benign=150)
    (_, tool), (label, sample), *_ = synthetic.generate(5, per_family=1, benign=1)
    (tmp_path / "tool.exe").write_bytes(tool)
    with pyzipper.AESZipFile(tmp_path / "collection.zip", "w", encryption=pyzipper.WZ_AES) as collection:
        collection.setpassword(b"infected")
        collection.writestr("sample.exe", sample)
    family = label.removeprefix(SYNTHETIC_PREFIX)
    (tmp_path / "labels.csv").write_text(f"sha256,label\n{hashlib.sha256(sample).hexdigest()},{family}\n")
    return tmp_path


def test_the_guides_of_the_operator_the_site_and_the_analyst(folder):
    with ExitStack() as services:
        operator, site, analyst = (
            Reader(f"{user}.md", folder, services) for user in ("operator", "site", "analyst")
        )
        operator.follow("Set up", "Invite sites")
        site.follow("Join", "Add samples and start")
        eventually(lambda: metrics("127.0.0.1:9403")["fedra_site_samples",] > 100)
        site.follow("Check")

        operator.type("fedra sites invite south")
        site.type("fedra join south.invitation --home south && fedra import south-samples --home south")
        addresses = free_addresses()
        site.type("fedra serve site --home south &", FEDRA_LISTEN=next(addresses), FEDRA_HTTP=next(addresses))

        operator.follow("Train", "Release")
        eventually((folder / "site" / "model.fedra").exists)
        site.follow()
        analyst.follow()
        operator.follow()


def test_the_researchers_guide(tmp_path):
    samples = synthetic.samples(0, per_family=20, benign=200)
    rows = [
        (*samples.fields, "label"),
        *((*row, label) for row, label in zip(samples.values, samples.labels, strict=True)),
    ]
    (tmp_path / "table.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    researcher = Reader("research.md", tmp_path, None)
    (tmp_path / "mine.py").write_text("\n".join(blocks(researcher.text, "python")))
    researcher.follow("Simulate", "Plug-ins")
