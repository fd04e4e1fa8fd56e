"""Reads a secure connect bundle, the zip file in which DataStax Astra hands out a database's address and
certificates."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from migrate.errors import InputError

_MOST_BYTES = 2**20  # in one of its files


@dataclass(frozen=True)
class Bundle:
    address: tuple[str, int]  # of the service that says where the proxy in front of the nodes is
    cql_port: int | None
    ca: bytes = field(repr=False)
    cert: bytes = field(repr=False)
    key: bytes = field(repr=False)


def read_bundle(path: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as archive:
            config, ca, cert, key = (_member(archive, name) for name in ("config.json", "ca.crt", "cert", "key"))
        return Bundle(*_addresses(config), ca, cert, key)
    except OSError as error:
        raise InputError(f"Cannot read the bundle {path}: {error.strerror}.") from None
    except _NotABundleError as error:
        why = str(error)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError):
        why = "it is not a zip file that can be read"
    raise InputError(
        f"{path} is not a secure connect bundle: {why}. Download it from Astra again, and do not unpack it."
    )


class _NotABundleError(Exception):
    """The zip file lacks something that every bundle has."""


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """A bundle that was unpacked and packed again can have its files in a folder."""
    found = sorted((each for each in archive.namelist() if each.rpartition("/")[2] == name), key=len)
    if not found:
        raise _NotABundleError(f"it holds no file named {name}")
    with archive.open(found[0]) as file:
        if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise _NotABundleError(f"its {name} is over 1 MiB")
    return data


def _addresses(config: bytes) -> tuple[tuple[str, int], int | None]:
    try:
        settings = json.loads(config)
        host, port = settings["host"].lower(), int(settings["port"])
        if host and 0 < port < 2**16:
            return (host, port), int(settings.get("cql_port") or 0) or None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        pass  # the parser's own message could quote the password that old bundles hold
    raise _NotABundleError("its config.json names no host and port")
