"""Where each node keeps its commit log, data and hints, and how often it syncs the log, as far as it tells over CQL."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from migrate.cluster.channel import Channel, RefusedError

_NAMES = (
    "commitlog_directory data_file_directories hints_directory "
    "commitlog_sync commitlog_sync_period commitlog_sync_period_in_ms"
)
_SECONDS = {"": 0.001, "ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class NodeSettings:
    """Before Cassandra 4.0, or to a login that may not read `system_views.settings`, a node tells only `started`."""

    started: int | None = None  # in Unix seconds, by its own clock
    commitlog: str | None = None
    data: tuple[str, ...] = ()
    sync_seconds: float | None = None  # 0 if it syncs each write before acknowledging it
    hints: str | None = None


def read_node_settings(channel: Channel, local: dict[str, Any]) -> NodeSettings:
    values: dict[str, str] = {}
    with suppress(RefusedError):
        names = ", ".join(f"'{name}'" for name in _NAMES.split())
        rows = channel.query(f"SELECT name, value FROM system_views.settings WHERE name IN ({names})")
        values = {row["name"]: row["value"] or "" for row in rows}
    folders = {name: value for name, value in values.items() if value.startswith("/")}
    data = re.findall(r'(?:^\[|, ?)"?(/.*?)"?(?=, ?"?/|\]$)', values.get("data_file_directories", ""))
    return NodeSettings(
        local.get("gossip_generation"),
        folders.get("commitlog_directory"),
        tuple(data),
        _sync(values),
        folders.get("hints_directory"),
    )


def _sync(values: dict[str, str]) -> float | None:
    if values.get("commitlog_sync") in ("batch", "group"):
        return 0
    period = values.get("commitlog_sync_period") or values.get("commitlog_sync_period_in_ms", "")
    match = re.fullmatch(r"(\d+)(|ms|s|m|h)", period)
    return int(match[1]) * _SECONDS[match[2]] if match else None
