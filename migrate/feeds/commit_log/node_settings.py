"""Where each node keeps its commit log and its data, and how often it syncs the log, as far as it tells over CQL."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from migrate.cluster.channel import Channel, RefusedError

_NAMES = "commitlog_directory data_file_directories commitlog_sync commitlog_sync_period commitlog_sync_period_in_ms"
_SECONDS = {"": 0.001, "ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class NodeSettings:
    """Before Cassandra 4.0, or to a login that may not read `system_views.settings`, a node tells only `started`."""

    started: int | None = None  # in Unix seconds, by its own clock
    commitlog: str | None = None
    data: tuple[str, ...] = ()
    sync_seconds: float | None = None  # 0 if it syncs each write before acknowledging it


def read_node_settings(channel: Channel, local: dict[str, Any]) -> NodeSettings:
    values: dict[str, str] = {}
    with suppress(RefusedError):
        names = ", ".join(f"'{name}'" for name in _NAMES.split())
        rows = channel.query(f"SELECT name, value FROM system_views.settings WHERE name IN ({names})")
        values = {row["name"]: row["value"] or "" for row in rows}
    commitlog = values.get("commitlog_directory", "")
    data = re.findall(r'(?:^\[|, ?)"?(/.*?)"?(?=, ?"?/|\]$)', values.get("data_file_directories", ""))
    return NodeSettings(
        local.get("gossip_generation"), commitlog if commitlog.startswith("/") else None, tuple(data), _sync(values)
    )


def _sync(values: dict[str, str]) -> float | None:
    if values.get("commitlog_sync") in ("batch", "group"):
        return 0
    period = values.get("commitlog_sync_period") or values.get("commitlog_sync_period_in_ms", "")
    match = re.fullmatch(r"(\d+)(|ms|s|m|h)", period)
    return int(match[1]) * _SECONDS[match[2]] if match else None
