"""Calls to the API of Keyspaces' change streams."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from botocore.exceptions import ClientError, UnknownServiceError

from migrate.aws import apis
from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.config.endpoint import Endpoint
from migrate.errors import IncompleteError, InputError

SERVICE = "keyspacesstreams"
ACTIONS = "GetRecords", "GetShardIterator", "GetStream"
ENABLED, ENABLING = "ENABLED", "ENABLING"
MOST_RECORDS = 1_000  # in one page

_CLIENT_SECONDS = 300  # A client keeps the credentials that it was made with, and temporary ones must be renewed.
_TOO_OLD = "This boto3 is too old to follow a Keyspaces stream. Run `pip install --upgrade boto3`."


class Failure(Enum):
    """The kinds of failure that a reader of a stream treats differently."""

    EXPIRED = auto()  # the iterator
    GONE = auto()  # the stream, the shard, or the records at that position
    THROTTLED = auto()
    DENIED = auto()
    OTHER = auto()


_FAILURES = {
    "ExpiredIterator": Failure.EXPIRED,
    "TrimmedDataAccess": Failure.GONE,
    "ResourceNotFoundException": Failure.GONE,
    "ThrottlingException": Failure.THROTTLED,
    "AccessDeniedException": Failure.DENIED,
}
_REMEDIES = {
    Failure.THROTTLED: "Stop any other reader of this stream, since a shard takes two at most.",
    Failure.DENIED: "Give the login the permissions that `keyspaces-migrate check` prints.",
}


class StreamError(IncompleteError):
    def __init__(self, failure: Failure, problem: str) -> None:
        remedy = _REMEDIES.get(failure, "Check that this machine can reach the streams API over HTTPS.")
        super().__init__(f"{problem}. {remedy}")
        self.failure = failure


@dataclass(frozen=True)
class ListedShard:
    id: str
    parents: tuple[str, ...]
    closed: bool


@dataclass(frozen=True)
class Page:
    records: list[dict[str, Any]]
    iterator: str | None  # None at the end of a closed shard
    at_tip: bool  # An empty page alone does not mean that there is nothing more.


class StreamsApi:
    """Makes each call once, and raises StreamError if it fails. Threads may share it."""

    def __init__(self, endpoint: Endpoint, clock: Clock = SYSTEM_CLOCK) -> None:
        if not apis.may_call(endpoint, SERVICE):
            raise InputError(
                f"The target is not an AWS host, so its streams have no known address. Set {apis.url_variable(SERVICE)}"
                ", as `rehearse` prints it."
            )
        self._endpoint, self._clock, self._lock = endpoint, clock, threading.Lock()
        try:
            self._client, self._made_at = apis.client(endpoint, SERVICE), clock.monotonic()
        except UnknownServiceError:
            raise InputError(_TOO_OLD) from None
        if "IteratorPosition" not in self._client.meta.service_model.shape_names:
            raise InputError(_TOO_OLD)

    def describe(self, arn: str) -> tuple[str, list[ListedShard]]:
        """Return the stream's status, and all of its shards."""
        with self._calling() as client:
            pages = list(client.get_paginator("get_stream").paginate(streamArn=arn))
            return pages[-1]["streamStatus"], [
                ListedShard(
                    each["shardId"],
                    tuple(each.get("parentShardIds", ())),
                    bool(each.get("sequenceNumberRange", {}).get("endingSequenceNumber")),
                )
                for page in pages
                for each in page.get("shards", ())
            ]

    def iterator(self, arn: str, shard: str, after: str = "", *, latest: bool = False) -> str:
        """Return an iterator after a sequence number, or else at the shard's oldest record, or after its `latest`."""
        kind = "AFTER_SEQUENCE_NUMBER" if after else "LATEST" if latest else "TRIM_HORIZON"
        number = {"sequenceNumber": after} if after else {}
        with self._calling() as client:
            reply = client.get_shard_iterator(streamArn=arn, shardId=shard, shardIteratorType=kind, **number)
            return str(reply["shardIterator"])

    def page(self, iterator: str, most: int = MOST_RECORDS) -> Page:
        with self._calling() as client:
            reply = client.get_records(shardIterator=iterator, maxResults=most)
        at_tip = reply.get("iteratorDescription", {}).get("iteratorPosition") == "AT_TIP"
        return Page(reply.get("changeRecords", []), reply.get("nextShardIterator"), at_tip)

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        try:
            with self._lock:
                if self._clock.monotonic() - self._made_at > _CLIENT_SECONDS:
                    self._client, self._made_at = apis.client(self._endpoint, SERVICE), self._clock.monotonic()
            yield self._client
        except Exception as error:
            reply = error.response if isinstance(error, ClientError) else {}
            failure = _FAILURES.get(reply.get("errorCode") or reply.get("Error", {}).get("Code", ""), Failure.OTHER)
            raise StreamError(failure, apis.problem_of(error)) from None
