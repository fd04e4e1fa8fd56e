"""What a worker on another machine needs in order to log in: the coordinator's AWS credentials.

Like the passwords and TLS keys inside a job, these travel over the encrypted connection and nowhere else.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from migrate.cluster.info import ClusterInfo
from migrate.config.endpoint import Endpoint

AwsCredentials = dict[str | None, Any]  # botocore's frozen credentials, by the name of the profile


@dataclass(frozen=True, repr=False)
class WorkerCredentials:
    aws: AwsCredentials

    @classmethod
    def collect(cls, endpoints: Iterable[Endpoint]) -> WorkerCredentials:
        """Read, on the coordinator's machine, what is needed to log in to these endpoints."""
        credentials = cls({})
        for endpoint in endpoints:
            if endpoint.uses_sigv4:
                from migrate.cluster.sigv4 import current_credentials  # botocore is slow to load

                credentials.aws[endpoint.profile] = current_credentials(endpoint.profile)
        return credentials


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
