"""What a worker on another machine needs in order to log in: the coordinator's TLS files and AWS credentials.

Like the passwords inside a job, these travel over the encrypted connection and nowhere else.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from migrate.cluster.info import ClusterInfo
from migrate.cluster.login import Login
from migrate.config.endpoint import Endpoint
from migrate.config.secrets import remember_secrets

AwsCredentials = dict[str | None, Any]  # botocore's frozen credentials, by the name of the profile


@dataclass(frozen=True, repr=False)
class WorkerCredentials:
    files: dict[Path, bytes]  # the content of each TLS file, by its path on the coordinator's machine
    aws: AwsCredentials

    @classmethod
    def collect(cls, endpoints: Iterable[Endpoint]) -> WorkerCredentials:
        """Read, on the coordinator's machine, what is needed to log in to these endpoints."""
        credentials = cls({}, {})
        for endpoint in endpoints:
            credentials.files.update({path: path.read_bytes() for path in _tls_files(endpoint).values()})
            if endpoint.uses_sigv4:
                from migrate.cluster.sigv4 import current_credentials  # botocore is slow to load

                credentials.aws[endpoint.profile] = current_credentials(endpoint.profile)
        return credentials

    def apply_to(self, cluster_info: ClusterInfo) -> ClusterInfo:
        """Return the same cluster with a login that works on this machine, where the endpoint's files are missing."""
        remember_secrets(cluster_info.login.password)  # so that messages hide it, though it is not in our environment
        files = tuple((option, self.files[path]) for option, path in _tls_files(cluster_info.endpoint).items())
        login = replace(cluster_info.login, endpoint=_with_tls_files(cluster_info.endpoint, files))
        return replace(cluster_info, login=login)


def endpoints_in(jobs: object) -> set[Endpoint]:
    return {cluster.endpoint for cluster in clusters_in(jobs)}


def clusters_in(jobs: object) -> set[ClusterInfo]:
    """Return every cluster that the jobs refer to, however deep inside them."""
    found = set()

    class Finder(pickle.Pickler):
        def persistent_id(self, value: object) -> None:
            if isinstance(value, ClusterInfo):
                found.add(value)

    Finder(BytesIO()).dump(jobs)
    return found


def use_aws_credentials(aws: AwsCredentials) -> None:
    """Make this worker process sign its logins with the coordinator's credentials."""
    if aws:
        from migrate.cluster.sigv4 import override_credentials  # botocore is slow to load

        override_credentials(aws)


def _tls_files(endpoint: Endpoint) -> dict[str, Path]:
    options = {"ca": endpoint.ca, "cert": endpoint.cert, "key": endpoint.key}
    return {option: path for option, path in options.items() if path}


@cache
def _with_tls_files(endpoint: Endpoint, files: tuple[tuple[str, bytes], ...]) -> Endpoint:
    """Python's ssl reads only from paths. The files exist just until the endpoint's context has been made and
    cached."""
    with TemporaryDirectory() as folder:
        paths: dict[str, Any] = {option: Path(folder, option) for option, _ in files}
        for option, data in files:
            paths[option].write_bytes(data)
        endpoint = replace(endpoint, **paths)
        Login(endpoint).ssl_context()
    return endpoint
