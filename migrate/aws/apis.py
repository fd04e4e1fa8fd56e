"""Creates clients for AWS's APIs, and makes optional calls with a short time limit.

Many migrations run where only the CQL port is reachable. So a call that fails or hangs does not raise: it returns an
`ApiResponse` that describes the problem, and the caller goes on without the answer.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Thread
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from migrate.config.endpoint import DUAL_STACK_ONLY, Endpoint
from migrate.config.secrets import without_secrets
from migrate.errors import MigrateError

TIMEOUT_SECONDS = 5.0
LEFT_OUT = "the target is not an AWS host, and no AWS_ENDPOINT_URL is set"

ApiRequest = Callable[[Any], Any]  # a function that makes the call, given a boto3 client


@dataclass(frozen=True)
class ApiResponse:
    """What a call returned, or why it failed."""

    value: Any = None
    problem: str = ""


def account_number(sts: Any) -> str:
    return str(sts.get_caller_identity()["Account"])


def url_variable(service: str) -> str:
    """Returns the environment variable with which boto3 lets a user override the service's URL."""
    return "AWS_ENDPOINT_URL_" + service.replace("autoscaling", "auto-scaling").replace("-", "_").upper()


def _chosen_url(service: str) -> str | None:
    return os.environ.get(url_variable(service)) or os.environ.get("AWS_ENDPOINT_URL")


def may_call(endpoint: Endpoint, service: str) -> bool:
    """A rehearsal must never touch a real account, so it calls a service only if the user has set a URL for it."""
    return endpoint.on_aws or bool(_chosen_url(service))


def client(endpoint: Endpoint, service: str, *, retrying: bool = False) -> Any:
    """Returns a client for the endpoint's Region and profile. Unless `retrying`, it has short timeouts and tries
    once."""
    import boto3  # slow to load, and most copies call no API
    from botocore.config import Config

    from migrate.cluster.sigv4 import current_credentials

    assert may_call(endpoint, service)
    credentials = current_credentials(endpoint.profile)
    # A rehearsal's URL is passed explicitly, because some AWS settings make boto3 ignore the variables.
    url = None if endpoint.on_aws else _chosen_url(service)
    config = Config(
        connect_timeout=2,
        read_timeout=30 if retrying else 3,
        retries={"mode": "adaptive", "total_max_attempts": 5} if retrying else {"total_max_attempts": 1},
        # boto3 would build an amazonaws.com name, which the service lacks in these regions.
        use_dualstack_endpoint=(service == "keyspaces" and endpoint.region in DUAL_STACK_ONLY and not url) or None,
    )
    session = boto3.Session(
        credentials.access_key, credentials.secret_key, credentials.token, endpoint.region, None, endpoint.profile
    )
    return session.client(service, endpoint_url=url, config=config)


def attempt(work: Callable[[], Any]) -> ApiResponse:
    """Runs `work`, and turns any failure into a response."""
    try:
        return ApiResponse(work())
    except Exception as error:
        return ApiResponse(problem=problem_of(error))


def problem_of(error: Exception) -> str:
    """Says why a call failed. The API's own message is left out, because one about a bad signature quotes the token."""
    if isinstance(error, ClientError):
        return f"{error.operation_name} failed: {error.response['Error'].get('Code')}"
    if isinstance(error, BotoCoreError | MigrateError):
        return without_secrets(str(error)).rstrip(".")
    return f"its answer could not be read ({type(error).__name__})"  # a proxy's own page, say


def call_apis(
    endpoint: Endpoint, requests: Mapping[str, ApiRequest], timeout: float = TIMEOUT_SECONDS
) -> dict[str, ApiResponse]:
    """Makes one request to each service, in parallel. Services that may not be called are left out of the result."""
    services = [service for service in requests if may_call(endpoint, service)]
    responses = dict.fromkeys(services, ApiResponse(problem=f"no answer in {timeout:g} s"))

    def call_one(service: str) -> None:
        responses[service] = attempt(lambda: requests[service](client(endpoint, service)))

    # DNS lookups ignore timeouts, so the threads are daemons that can be abandoned when the time is up.
    threads = [Thread(target=call_one, args=[service], daemon=True) for service in services]
    end = time.monotonic() + timeout
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(end - time.monotonic(), 0))
    return dict(responses)


def call_api(endpoint: Endpoint, service: str, request: ApiRequest, timeout: float = TIMEOUT_SECONDS) -> ApiResponse:
    return call_apis(endpoint, {service: request}, timeout).get(service, ApiResponse(problem=LEFT_OUT))
