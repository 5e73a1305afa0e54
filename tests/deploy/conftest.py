import os

import pytest

from tests.deploy.shell import PATIENCE, attempt, run, unique_name


@pytest.fixture(autouse=True)
def _no_choices_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TESTBED_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def images():
    run("docker", "compose", "build", timeout=4 * PATIENCE)


@pytest.fixture(scope="module")
def new_namespace():
    """Gives names for namespaces, which are deleted afterwards."""
    names = []
    yield lambda: names.append(unique_name()) or names[-1]
    for name in names:
        print(attempt("kubectl", "-n", name, "get", "pods,events").stdout)
        selector = "app.kubernetes.io/name=fedra"
        print(attempt("kubectl", "-n", name, "logs", "--prefix", "--all-containers", "-l", selector).stdout)
        run("kubectl", "delete", "namespace", name, "--ignore-not-found")
