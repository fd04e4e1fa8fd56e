"""Finds out which of AWS's APIs answer, without ever waiting long for one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from threading import Thread
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from migrate.cluster.sigv4 import current_credentials
from migrate.config.endpoint import DUAL_STACK_ONLY, Endpoint
from migrate.errors import MigrateError

PATIENCE_SECONDS = 5.0
_TABLE_WRITE_QUOTA = {"ServiceCode": "cassandra", "QuotaCode": "L-3D8ED127"}


@dataclass(frozen=True)
class Answer:
    value: Any = None
    problem: str = ""


def client(endpoint: Endpoint, service: str) -> Any:
    """A client with short timeouts and no retries, for the endpoint's region and profile."""
    credentials = current_credentials(endpoint.profile)
    config = Config(
        connect_timeout=2,
        read_timeout=3,
        retries={"total_max_attempts": 1},
        # boto3 would build an amazonaws.com name, which the service lacks in these regions.
        use_dualstack_endpoint=(service == "keyspaces" and endpoint.region in DUAL_STACK_ONLY) or None,
    )
    session = boto3.Session(
        credentials.access_key, credentials.secret_key, credentials.token, endpoint.region, None, endpoint.profile
    )
    return session.client(service, config=config)


def _account(sts: Any) -> str:
    return str(sts.get_caller_identity()["Account"])


def _keyspaces(keyspaces: Any) -> None:
    keyspaces.list_keyspaces(maxResults=1)


def _table_write_quota(quotas: Any) -> int:
    try:
        answer = quotas.get_service_quota(**_TABLE_WRITE_QUOTA)
    except quotas.exceptions.NoSuchResourceException:  # the account has never changed it
        answer = quotas.get_aws_default_service_quota(**_TABLE_WRITE_QUOTA)
    return int(answer["Quota"]["Value"])


def _metrics(cloudwatch: Any) -> None:
    metric = {"Namespace": "AWS/Cassandra", "MetricName": "AccountMaxWrites"}
    query = {"Id": "probe", "MetricStat": {"Metric": metric, "Period": 300, "Stat": "Maximum"}}
    now = datetime.now(UTC)
    cloudwatch.get_metric_data(MetricDataQueries=[query], StartTime=now - timedelta(minutes=5), EndTime=now)


def _scaling(scaling: Any) -> None:
    scaling.describe_scalable_targets(ServiceNamespace="cassandra", MaxResults=1)


_QUESTIONS: dict[str, Callable[[Any], Any]] = {
    "sts": _account,
    "keyspaces": _keyspaces,
    "service-quotas": _table_write_quota,
    "cloudwatch": _metrics,
    "application-autoscaling": _scaling,
}


def survey(endpoint: Endpoint, patience: float = PATIENCE_SECONDS) -> dict[str, Answer]:
    """One harmless read from each API, by service name. Empty, with nothing called, unless the endpoint is on AWS."""
    if not endpoint.on_aws:
        return {}
    answers = dict.fromkeys(_QUESTIONS, Answer(problem=f"no answer in {patience:g} s"))

    def ask(service: str) -> None:
        try:
            answers[service] = Answer(_QUESTIONS[service](client(endpoint, service)))
        except ClientError as error:
            answers[service] = Answer(problem=f"{error.operation_name} failed: {error.response['Error'].get('Code')}")
        except (BotoCoreError, MigrateError) as error:
            answers[service] = Answer(problem=str(error))
        except Exception as error:  # a proxy's own page, say, in place of the API's answer
            answers[service] = Answer(problem=f"its answer could not be read ({type(error).__name__})")

    # Name lookups obey no timeout, so the threads are daemons and are left behind when time is up.
    threads = [Thread(target=ask, args=[service], daemon=True) for service in _QUESTIONS]
    end = time.monotonic() + patience
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(end - time.monotonic(), 0))
    return dict(answers)
