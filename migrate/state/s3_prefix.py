"""Reads and writes the S3 objects under one prefix. Object names are relative to that prefix.

Every write and delete is conditional. It takes effect only if the object is still the version that this `S3Prefix` last
read or wrote, and a write of an object that it has never seen succeeds only if there is none. Otherwise a write raises
`ObjectChangedError`. That is what stops a run that has lost its lease from damaging the state.
"""

import copy
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

from migrate.errors import InputError
from migrate.state.files import atomic_write
from migrate.state.s3 import ObjectChangedError, S3Access, multipart_upload, open_client, translate_s3_errors

_LARGEST_PUT_BYTES = 2**32  # S3 takes up to 5 GB in one request
_PART_BYTES = 2**26
_USUAL_ENDPOINT = re.compile(r"https://s3\.([a-z0-9-]+\.)?amazonaws\.com")


class S3Prefix:
    def __init__(self, path: str, access: S3Access | None = None) -> None:
        """Without `access`, this machine's own AWS settings and credentials are used."""
        self._path = path
        self._bucket = path.partition("/")[0]
        # The mirror repeats what fails, within its lease. Many executors at once can make S3 ask them to slow down.
        attempts, timeout = (10, 60) if access else (3, 10)
        self._client = open_client(os.environ.get("AWS_REGION"), attempts=attempts, timeout=timeout, access=access)
        self._etags: dict[str, str] = {}  # of the objects as they were last read or written here
        try:
            with self._translating_errors("reach"):
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._key(""), MaxKeys=1)
        except InputError:
            raise InputError(f"There is no bucket {self._bucket}. Create it, or correct --dir.") from None

    @property
    def url(self) -> str:
        return f"s3://{self._path}"

    def access(self) -> S3Access:
        """Returns this machine's access to the prefix. Temporary credentials in it last for ten minutes or more."""
        from migrate.cluster.sigv4 import current_credentials

        region, endpoint = self._client.meta.region_name, self._client.meta.endpoint_url
        endpoint = None if _USUAL_ENDPOINT.fullmatch(endpoint) else endpoint
        return S3Access(self._path, region, endpoint, current_credentials(None))

    def under(self, folder: str) -> "S3Prefix":
        """Returns a prefix for a folder inside this one. It shares the client, and has seen no objects yet."""
        inner = copy.copy(self)
        inner._path, inner._etags = f"{self._path}/{folder}", {}
        return inner

    def folders(self, folder: str) -> list[str]:
        entries = self._list(folder, "CommonPrefixes", deep=False)
        return [entry["Prefix"].removeprefix(self._key("")).removesuffix("/") for entry in entries]

    def files(self, folder: str, *, deep: bool = False) -> dict[str, float]:
        """Returns the name of each object in `folder`, with the time at which it was written by S3's clock."""
        return {
            entry["Key"].removeprefix(self._key("")): entry["LastModified"].timestamp()
            for entry in self._list(folder, "Contents", deep=deep)
            if not entry["Key"].endswith("/")  # an empty object that stands for a folder
        }

    def age(self, name: str) -> float | None:
        """Returns the object's age in seconds by S3's clock, or None if it does not exist.

        Like a read, this remembers the object's ETag as the condition for the next write.
        """
        with suppress(ObjectChangedError), self._translating_errors("read", name):
            found = self._client.head_object(**self._bucket_and_key(name))
            self._etags[name] = found["ETag"]
            now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"][:29])
            return float((now - found["LastModified"]).total_seconds())
        self._etags.pop(name, None)
        return None

    def read(self, name: str) -> bytes | None:
        """Returns the object's content, or None if there is no such object."""
        with suppress(ObjectChangedError), self._translating_errors("read", name):
            found = self._client.get_object(**self._bucket_and_key(name))
            data, self._etags[name] = found["Body"].read(), found["ETag"]
            return bytes(data)
        self._etags.pop(name, None)
        return None

    def download(self, name: str, path: Path) -> bool:
        """Saves the object to `path`. Returns False if there is no such object."""
        with suppress(ObjectChangedError), self._translating_errors("read", name):
            found = self._client.get_object(**self._bucket_and_key(name))
            # Errors are translated inside too, or a broken connection would be reported as a disk error.
            with atomic_write(path, durable=False) as file, self._translating_errors("read", name):
                shutil.copyfileobj(found["Body"], file)
            self._etags[name] = found["ETag"]
            return True
        self._etags.pop(name, None)
        return False

    def copy_range(self, name: str, file: IO[bytes], start: int, stop: int | None = None) -> int:
        """Writes some bytes of the object to the same place in `file`, and returns the object's size.

        A negative `start` without a `stop` means the last so many bytes.
        """
        wanted = f"bytes={start}" if stop is None else f"bytes={start}-{stop - 1}"
        with self._translating_errors("read", name):
            found = self._client.get_object(**self._bucket_and_key(name), Range=wanted)
            first, _, size = map(int, re.findall(r"\d+", found["ContentRange"]))
            file.seek(first)
            shutil.copyfileobj(found["Body"], file)
        file.flush()
        return size

    def put(self, name: str, data: bytes | IO[bytes]) -> None:
        with self._translating_errors("write", name):
            self._etags[name] = self._client.put_object(
                **self._bucket_and_key(name), **self._condition(name), Body=data
            )["ETag"]

    def upload(self, name: str, path: Path) -> None:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size <= _LARGEST_PUT_BYTES:
                self.put(name, file)
            else:
                self._put_in_parts(name, file)

    def delete(self, name: str) -> None:
        """Deletes the object, unless it has changed or was never read here. Such an object belongs to another run."""
        if etag := self._etags.get(name):
            with suppress(ObjectChangedError), self._translating_errors("delete", name):
                self._client.delete_object(**self._bucket_and_key(name), IfMatch=etag)
            del self._etags[name]

    def _put_in_parts(self, name: str, file: IO[bytes]) -> None:
        client, parts = self._client, []
        with (
            self._translating_errors("write", name),
            multipart_upload(client, self._bucket_and_key(name), ChecksumAlgorithm="CRC32") as upload,
        ):
            for number, data in enumerate(iter(partial(file.read, _PART_BYTES), b""), 1):
                part = client.upload_part(**upload, PartNumber=number, Body=data, ChecksumAlgorithm="CRC32")
                parts.append(
                    {"PartNumber": number} | {key: part[key] for key in part.keys() & {"ETag", "ChecksumCRC32"}}
                )
            whole = client.complete_multipart_upload(
                **upload, **self._condition(name), MultipartUpload={"Parts": parts}
            )
            self._etags[name] = whole["ETag"]

    def _list(self, folder: str, kind: str, *, deep: bool) -> Iterator[dict[str, Any]]:
        depth = {} if deep else {"Delimiter": "/"}
        paginator = self._client.get_paginator("list_objects_v2")
        with self._translating_errors("list", folder):
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._key(f"{folder}/"), **depth):
                yield from page.get(kind, ())

    def _condition(self, name: str) -> dict[str, str]:
        return {"IfMatch": self._etags[name]} if name in self._etags else {"IfNoneMatch": "*"}

    def _bucket_and_key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._key(name)}

    def _key(self, name: str) -> str:
        return f"{self._path}/{name}".partition("/")[2]

    def _translating_errors(self, action: str, name: str = "") -> AbstractContextManager[None]:
        return translate_s3_errors(f"{action} {self.url}/{name}", "--dir")
