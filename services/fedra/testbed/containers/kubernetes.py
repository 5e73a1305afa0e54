"""The Helm chart's trial: `python -m fedra.testbed.containers.kubernetes`, followed by one of

secrets RELEASE ADDRESS    make each party's keys, once, and keep them in Secrets
site-data HOME SITE        give a site its synthetic files and, if it attacks, what it needs for that
"""

import json
import os
import ssl
from base64 import b64encode
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedra.defense.reference import REFERENCE_FILE
from fedra.errors import RefusedError, SettingsError
from fedra.runtime.settings import SETTINGS_FILE
from fedra.testbed.entrypoint import container_main, say
from fedra.testbed.provisioning import extractor_of, provision, write_site_data
from fedra.testbed.trial import Trial

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_CHOICES = "fedra/trial"


def make_secrets(release: str, address: str) -> None:
    trial = Trial.from_environment()
    choices = trial.model_dump_json()
    parties = ["reference", "defense", "operator", *trial.names, *map(extractor_of, trial.names)]
    parties.append("aggregator")  # last: its Secret says that all are there
    found = {party: _secret("GET", f"{release}-{party}") for party in parties}
    for party, secret in found.items():
        if secret and secret["metadata"].get("annotations", {}).get(_CHOICES) != choices:
            raise SettingsError(
                f"the Secret {release}-{party} is not from a trial with these values: give the earlier "
                "values, or install under another name or in another namespace"
            )
    if found["aggregator"]:
        say(f"Resuming: {trial.describe()}")
        return
    with TemporaryDirectory() as draft:
        provision(Path(draft), trial, trial.layout(say), address)
        Path(draft, "reference").mkdir()
        Path(draft, "defense", REFERENCE_FILE).rename(Path(draft, "reference", REFERENCE_FILE))
        for party in parties:
            files = (path for path in Path(draft, party).iterdir() if path.is_file())
            metadata = {
                "name": f"{release}-{party}",
                "labels": {"app.kubernetes.io/name": "fedra", "app.kubernetes.io/instance": release},
                "annotations": {_CHOICES: choices},
            }
            data = {p.name: b64encode(p.read_bytes()).decode() for p in files if p.name != SETTINGS_FILE}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
            _secret("PATCH", f"{release}-{party}?fieldManager=fedra", secret)
    say(f"Set up: {trial.describe()}")


def write_site_data_once(home: str, site: str) -> None:
    done = Path(home, "furnished")
    if not done.exists():
        trial = Trial.from_environment()
        write_site_data(Path(home), site, trial, trial.layout(say))
        os.sync()
        done.touch()


def _secret(method: str, name: str, body: object = None) -> Any:
    """Call the cluster's API about one Secret of this namespace. None if a GET finds none."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    headers = {
        "Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/apply-patch+yaml",
    }
    path = f"/api/v1/namespaces/{(_ACCOUNT / 'namespace').read_text()}/secrets/{name}"
    connection = HTTPSConnection(host, port, timeout=60, context=tls)
    connection.request(method, path, json.dumps(body) if body else None, headers)
    with connection.getresponse() as response:
        answer = json.load(response)
    if response.status == HTTPStatus.NOT_FOUND and method == "GET":
        return None
    if response.status >= HTTPStatus.BAD_REQUEST:
        raise RefusedError(f"Kubernetes refused: {answer['message']}")
    return answer


def main(command: str, *arguments: str) -> None:
    {"secrets": make_secrets, "site-data": write_site_data_once}[command](*arguments)


if __name__ == "__main__":
    container_main(main)
