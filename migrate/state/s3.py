"""Creates the Amazon S3 client and turns its errors into the toolkit's own.

boto3 is slow to load and most commands never use S3, so it is imported inside the functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from migrate.errors import IncompleteError, InputError

REQUESTS_AT_ONCE = 16
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict")
_NO_OBJECT = ("NoSuchKey", "404")  # the answer to HEAD has no body, so its code is the HTTP status


class ObjectChangedError(IncompleteError):
    """The object of a request is gone, or is not the one that the request's condition names."""


@dataclass(frozen=True, repr=False)
class S3Access:
    """What another machine needs to reach a prefix in S3 as this one does. It holds secrets."""

    path: str  # the bucket and the prefix
    region: str | None
    endpoint: str | None  # unless it is AWS's usual one
    credentials: Any  # botocore's frozen credentials


def open_client(
    region: str | None = None,
    profile: str | None = None,
    *,
    attempts: int,
    timeout: float,
    access: S3Access | None = None,
) -> Any:
    """Returns an S3 client that tries each request `attempts` times, and waits `timeout` seconds for each reply."""
    import boto3
    from botocore.config import Config

    config = Config(
        max_pool_connections=REQUESTS_AT_ONCE,
        connect_timeout=10,
        read_timeout=timeout,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )
    with translate_s3_errors("reach S3", ""):
        try:
            if access:
                key, secret, token = access.credentials[:3]
                session = boto3.Session(key, secret, token, access.region)
                return session.client("s3", endpoint_url=access.endpoint, config=config)
            return boto3.Session(region_name=region, profile_name=profile).client("s3", config=config)
        except ValueError:
            raise InputError("AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL is not a URL. Correct it or unset it.") from None


@contextmanager
def translate_s3_errors(doing: str, setting: str) -> Iterator[None]:
    """Turns boto3's errors into a `MigrateError` that says "Cannot `doing`". `setting` is where the user named the
    bucket.

    Some of botocore's messages quote credentials or the output of a credential process, so only their type is shown.
    """
    from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

    try:
        yield
    except ClientError as error:
        code = error.response["Error"]["Code"]
        if code == "NoSuchBucket" or (code == "404" and error.operation_name == "HeadBucket"):
            raise InputError(f"Cannot {doing}: there is no such bucket. Create it, or correct {setting}.") from None
        if code in _CONDITION_FAILED + _NO_OBJECT:
            raise ObjectChangedError(
                f"Cannot {doing}: something else is changing it. Run the same command again."
            ) from None
        raise IncompleteError(
            f"Cannot {doing}: S3 answered {code}. Check the AWS credentials, and that they have s3:ListBucket, "
            "s3:GetObject, s3:PutObject and s3:DeleteObject there. Then run the same command."
        ) from None
    except ParamValidationError:
        raise InputError(f"Cannot {doing}: S3 allows no such name. Correct {setting}.") from None
    except BotoCoreError as error:
        raise IncompleteError(
            f"Cannot {doing}: {type(error).__name__}. Check the network and the AWS credentials, then run the same "
            "command."
        ) from None


@contextmanager
def multipart_upload(client: Any, place: dict[str, str], **settings: Any) -> Iterator[dict[str, str]]:
    """Yields the arguments that name a new upload to `place`. If the block fails, the upload's parts are dropped."""
    from botocore.exceptions import BotoCoreError, ClientError

    upload = place | {"UploadId": client.create_multipart_upload(**place, **settings)["UploadId"]}
    try:
        yield upload
    except BaseException:
        with suppress(BotoCoreError, ClientError):  # the first failure is the one to report
            client.abort_multipart_upload(**upload)
        raise
