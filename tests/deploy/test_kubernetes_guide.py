"""An operator and a site in namespaces of their own, set up by the commands in docs/kubernetes.md."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from fedra.testbed import synthetic
from tests.deploy.shell import CHART, PATIENCE, ROOT, Operator, metric, run, until

pytestmark = pytest.mark.kube


class Reader:
    """Someone who follows the guide, with a folder and a namespace."""

    def __init__(self, folder, namespace):
        folder.mkdir()
        self.folder, self.namespace = folder, namespace
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "CHART": str(CHART),
            "REGISTRY": os.environ.get("REGISTRY", ""),
            "NS": namespace,
            "ADDRESS": f"fedra-aggregator.{namespace}.svc:8443",
        }

    def follow(self, heading):
        guide = (ROOT / "docs/kubernetes.md").read_text()
        commands = re.search(rf"^#+ {heading}\n.*?^```sh\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)[1]
        run("bash", "-euo", "pipefail", "-c", commands, cwd=self.folder, env=self.env, timeout=2 * PATIENCE)

    def write_samples(self, name, seed):
        """Without the word synthetic in their labels, which a real defense service refuses."""
        synthetic.write_folder(self.folder / name, seed, per_family=8, benign=80)
        for label in list((self.folder / name).iterdir()):
            label.rename(label.with_name(label.name.removeprefix("synthetic-")))
        return len(list((self.folder / name).glob("*/*")))

    @contextmanager
    def operating(self):
        command = ["kubectl", "-n", self.namespace, "port-forward", "service/fedra-aggregator", ":8443"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
            try:
                self.env["FEDRA_AGGREGATOR"] = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
                yield Operator(env=self.env | {"FEDRA_HOME": "federation/operator"}, cwd=self.folder)
            finally:
                forward.kill()

    def operate(self, *arguments):
        """Through a forward of its own, since kubectl gives one up when a connection is reset."""
        with self.operating() as operator:
            return operator(*arguments)


def test_a_site_joins_trains_and_outlasts_a_restore(tmp_path, new_namespace):
    owner, clinic = (Reader(tmp_path / name, new_namespace()) for name in ("owner", "clinic"))
    owner.write_samples("trusted", seed=1)
    owner.follow("Operator")
    with owner.operating():
        owner.follow("Invite a site")

    shutil.copy(owner.folder / "clinic.invitation", clinic.folder)
    clinic.follow("Site")
    count = clinic.write_samples("samples", seed=2)
    inside = ["kubectl", "-n", clinic.namespace, "exec"]
    clinic.follow("Add samples")
    until(lambda: metric([*inside, "fedra-site-0", "--"], "fedra_site_samples") == count)

    def expiry():
        extractor = [*inside, "deploy/fedra-extractor", "--"]
        return metric(extractor, "fedra_certificate_expiry_timestamp_seconds", role="extractor")

    first_expiry = expiry()
    for heading in ("Scale the extractor", "Renew", "Upgrade"):
        clinic.follow(heading)

    assert [(one["name"], one["status"]) for one in owner.operate("sites", "list")] == [("clinic", "active")]
    with owner.operating():
        owner.follow("Back up")
    owner.operate("sites", "revoke", "clinic")
    owner.follow("Restore")
    owner.operate("run", "start", "--rounds", 2, "--quorum", 1)
    ended = until(lambda: (latest := owner.operate("run", "status"))["state"] != "running" and latest)
    assert (ended["state"], ended["committed_rounds"]) == ("finished", 2)
    until(lambda: expiry() > first_expiry)
