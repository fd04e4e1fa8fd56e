"""Runs Cassandra from its official Docker image, through testcontainers."""

import uuid
from pathlib import Path
from typing import Any

from docker.errors import DockerException
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from migrate.config.follow import FollowSettings
from migrate.errors import IncompleteError
from migrate.rehearsal.local.spec import NodeAddress, NodeSpec, system_properties
from migrate.rehearsal.local.supervisor import NodeSupervisor


def docker_answers() -> bool:
    """Whether a Docker engine for Linux containers runs on this machine.

    A remote engine does not count, because its ports would not be on our loopback address.
    """
    try:
        client = DockerClient(timeout=5).client
        return bool(client.api.base_url == "http+docker://localhost" and client.info()["OSType"] == "linux")
    except (DockerException, OSError):
        return False


class Container:
    def __init__(self, spec: NodeSpec, supervisor: NodeSupervisor, address: NodeAddress) -> None:
        self.config_folder = Path("/opt")
        # A published port arrives on the container's own interface; only the host's end of it is on loopback.
        self.settings: dict[str, Any] = {"rpc_address": "0.0.0.0", "broadcast_rpc_address": address.host}
        self._files = supervisor.folder / "conf"
        self._created = False
        self._earlier_log = 0

        # testcontainers' reaper publishes a port on every interface, so the supervisor does its job instead.
        testcontainers_config.ryuk_disabled = True
        name = f"keyspaces-migrate-{uuid.uuid4().hex}"
        supervisor.adopt_container(name)
        shell = "docker", "exec", "--interactive", name
        self.follow_settings = FollowSettings(shell=shell, commitlog="/var/lib/cassandra/commitlog")
        flags = [*system_properties(spec), f"-Dcassandra.config={(self.config_folder / 'cassandra.yaml').as_uri()}"]
        self._container = DockerContainer(f"cassandra:{spec.release.number}").with_name(name)
        self._container.with_envs(MAX_HEAP_SIZE=spec.heap, HEAP_NEWSIZE="256m", JVM_EXTRA_OPTS=" ".join(flags))
        # `with_bind_ports` cannot name an interface; the Docker client under it takes this pair.
        self._container.ports[f"{address.port}/tcp"] = (address.host, address.port)

    def start(self) -> None:
        try:
            if self._created:
                self._earlier_log += len(self.log())
                self._container.get_wrapped_container().start()
                return
            for file in self._files.iterdir():
                self._container.with_copy_into_container(file.read_bytes(), str(self.config_folder / file.name))
            self._container.start()
            self._created = True
        except DockerException as error:
            raise IncompleteError(
                f"Docker could not start {self._container.image}: {error}. "
                "Set KEYSPACES_MIGRATE_NO_DOCKER=1 to run Cassandra on an installed Java instead."
            ) from error

    def stop(self, kill: bool) -> None:
        container = self._container.get_wrapped_container()
        container.kill("SIGKILL" if kill else "SIGTERM")
        container.wait()

    def is_running(self) -> bool:
        self._container.reload()
        return self._container.status in {"created", "running"}

    def log(self) -> str:
        text: str = self._container.get_wrapped_container().logs().decode(errors="replace")
        return text[self._earlier_log :]
