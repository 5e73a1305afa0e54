"""A testbed on a Docker engine. It finds its containers and networks by label, and touches no others."""

import io
import json
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException
from docker.models.containers import Container
from docker.models.networks import Network
from docker.types import Mount

from fedra import __version__
from fedra.errors import RefusedError, SettingsError, UnavailableError
from fedra.trust.identity import check_name

LABEL = "fedra.testbed"
_PART = "fedra.testbed.part"
_HOME = "/var/lib/fedra"
_USER_ID = 10001


@dataclass(frozen=True)
class _Party:
    image: str
    command: list[str]
    networks: list[str]
    """Cutting it off takes it from the first."""


@dataclass(frozen=True)
class ContainerStatus:
    """How one service's container is doing."""

    service: str
    state: str
    health: str
    connected: bool


class Engine:
    """One named testbed on a Docker engine."""

    def __init__(self, client: docker.DockerClient, name: str) -> None:
        self._client, self._name = client, check_name(name)

    def check_free(self) -> None:
        """Raise unless the images are there and the testbed is not."""
        if self._containers() or self._networks():
            raise RefusedError(f"the testbed {self._name} is up: take it down, or choose another --name")
        for image in ("fedra", "fedra-core"):
            if not self._client.images.list(_tagged(image)):
                raise SettingsError(
                    f"there is no image {_tagged(image)}: run `docker compose build` in Fedra's repository"
                )

    def up(self, homes: Path, services: Sequence[str]) -> None:
        """Start a container per service, each with a copy of its own folder. All or nothing."""
        self.check_free()
        try:
            parties = {service: self._party(service) for service in services}
            networks = {
                part: self._client.networks.create(
                    self._full_name(part), internal=True, check_duplicate=True, labels=self._labels(part)
                )
                for part in sorted({part for party in parties.values() for part in party.networks})
            }
            for service, party in parties.items():
                container = self._create(service, party, networks)
                container.put_archive(_HOME, _archive(homes / service))
                container.start()
        except BaseException:
            self.down()
            raise

    def down(self) -> int:
        """Remove the containers, with their volumes, and the networks. Returns how many containers went."""
        containers = self._containers()
        for container in containers.values():
            container.remove(force=True, v=True)
        for network in self._networks().values():
            network.remove()
        return len(containers)

    def status(self) -> list[ContainerStatus]:
        return [
            ContainerStatus(
                service, container.status, _health(container), self._connected(service, container)
            )
            for service, container in sorted(self._existing().items())
        ]

    def run_status(self) -> dict[str, Any] | None:
        """What the operator sees of the latest run, if the aggregator can be asked."""
        operator = self.container("operator")
        able = {one.service for one in self.status() if one.state == "running"}
        if not able >= {"operator", "aggregator"}:
            return None
        code, output = operator.exec_run(["fedra", "run", "status", "--json"], stderr=False)
        return None if code else json.loads(output)

    def container(self, service: str) -> Container:
        containers = self._existing()
        if service not in containers:
            raise SettingsError(
                f"there is no service {service!r}: choose from {', '.join(sorted(containers))}"
            )
        return containers[service]

    def start(self, service: str) -> None:
        """Bring back a service that was killed or paused."""
        container = self.container(service)
        if container.status == "paused":
            container.unpause()
        else:
            container.start()

    def cut_off(self, service: str) -> None:
        container = self.container(service)
        if self._connected(service, container):
            self._uplink(service).disconnect(container)

    def reconnect(self, service: str) -> None:
        container = self.container(service)
        if not self._connected(service, container):
            self._uplink(service).connect(container, aliases=[service])

    def _party(self, service: str) -> _Party:
        kind, _, number = service.partition("-")
        serve, module = ["fedra", "serve", kind], ["python", "-m"]
        summarise = [*module, "fedra.testbed.containers.run_summary", _HOME]
        return {
            "aggregator": _Party("fedra-core", serve, ["federation", "operator"]),
            "defense": _Party("fedra", serve, ["operator"]),
            "extractor": _Party("fedra-core", serve, [f"site-{number}"]),
            "site": _Party(
                "fedra", [*module, "fedra.testbed.entrypoint", kind, _HOME], ["federation", service]
            ),
            "operator": _Party(
                "fedra-core", [*summarise, f"docker exec -i {self._full_name(service)}"], ["operator"]
            ),
        }[kind]

    def _create(self, service: str, party: _Party, networks: dict[str, Network]) -> Container:
        first, *others = (networks[part] for part in party.networks)
        container = self._client.containers.create(
            _tagged(party.image),
            party.command,
            name=self._full_name(service),
            labels=self._labels(service),
            network=first.name,
            networking_config={first.name: self._client.api.create_endpoint_config(aliases=[service])},
            mounts=[Mount(_HOME, source=None, labels=self._labels(service))],
            tmpfs={"/tmp": ""},
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges:true"],
            healthcheck={"test": ["NONE"]} if service == "operator" else None,
        )
        for network in others:
            network.connect(container, aliases=[service])
        return container

    def _uplink(self, service: str) -> Network:
        part = self._party(service).networks[0]
        networks = self._networks()
        if part not in networks:
            raise RefusedError(f"the network {self._full_name(part)} is gone: take the testbed down")
        return networks[part]

    def _connected(self, service: str, container: Container) -> bool:
        uplink = self._full_name(self._party(service).networks[0])
        return uplink in container.attrs["NetworkSettings"]["Networks"]

    def _existing(self) -> dict[str, Container]:
        containers = self._containers()
        if not containers:
            raise RefusedError(f"there is no testbed {self._name}: start one with `fedra testbed up`")
        return containers

    def _containers(self) -> dict[str, Container]:
        found = self._client.containers.list(all=True, filters={"label": f"{LABEL}={self._name}"})
        return {container.labels[_PART]: container for container in found}

    def _networks(self) -> dict[str, Network]:
        found = self._client.networks.list(filters={"label": f"{LABEL}={self._name}"})
        return {network.attrs["Labels"][_PART]: network for network in found}

    def _labels(self, part: str) -> dict[str, str]:
        return {LABEL: self._name, _PART: part}

    def _full_name(self, part: str) -> str:
        return f"fedra.{self._name}.{part}"


@contextmanager
def connect(name: str) -> Iterator[Engine]:
    """The testbed of this name on the engine that DOCKER_HOST names, or else on the local one."""
    try:
        with closing(docker.from_env()) as client:
            yield Engine(client, name)
    except APIError as error:
        raise RefusedError(f"Docker refused: {error.explanation}") from error
    except DockerException as error:
        raise UnavailableError(f"cannot reach Docker: start it, or set DOCKER_HOST ({error})") from error


def _tagged(image: str) -> str:
    return f"{image}:{__version__}"


def _health(container: Container) -> str:
    health: str = container.attrs["State"].get("Health", {}).get("ContainerStatus", "")
    return health if container.status == "running" else ""


def _archive(home: Path) -> bytes:
    def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = _USER_ID
        member.uname = member.gname = ""
        return member

    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in home.iterdir():
            archive.add(path, path.name, filter=owned)
    return content.getvalue()
