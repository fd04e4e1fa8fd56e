"""Checking, from the cluster's own write counts, that the application wrote nothing during a cut-over's check."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from migrate.cluster.activity import busy_clients, read_activity, written_tables
from migrate.cluster.session import Session
from migrate.cluster.truncation import truncations, was_truncated
from migrate.keyspaces.freeze import QUIET_SECONDS
from migrate.plurals import counted, some_of


@dataclass(frozen=True)
class ObservedWrites:
    """What a `WriteWatch` has seen. Each of `obstacles` is a sentence that stands against the cut-over.

    `counted` is false if the cluster does not count its writes. The rows must then be scanned again, as `rescan` does.
    """

    counted: bool
    obstacles: list[str]
    unreachable: list[str]


class WriteWatch:
    """Watches the cluster that the application uses. Create it before the first row is read."""

    def __init__(self, session: Session, keyspace: str, side: str, remedy: str = "sync once more") -> None:
        self._session, self._keyspace, self._side = session, keyspace, side
        self._advice = f"Stop every writer, and {remedy}"
        self._truncations = truncations(session) or {}
        self._before, self._began = read_activity(session, keyspace), time.monotonic()

    def end(self, table_ids: Mapping[str, str]) -> ObservedWrites:
        """Report what has happened to these tables since the start. `table_ids` is keyed by their unqualified names."""
        if not table_ids:
            return ObservedWrites(True, [], [])
        time.sleep(max(self._began + QUIET_SECONDS - time.monotonic(), 0))
        after, truncated = read_activity(self._session, self._keyspace), truncations(self._session) or {}
        written = written_tables(self._before, after)
        writes = {name: count for name, count in (written or {}).items() if name in table_ids}
        obstacles = [
            *self._writes(writes, busy_clients(self._before, after)),
            *(
                f"{self._keyspace}.{name} was truncated on the {self._side} during the check"
                for name, table_id in table_ids.items()
                if table_id in self._truncations
                and was_truncated(self._truncations[table_id], truncated.get(table_id, {}))
            ),
            *hint_obstacles(after.pending_hints),
        ]
        return ObservedWrites(written is not None, obstacles, after.unreachable or self._before.unreachable)

    def _writes(self, writes: Mapping[str, int], clients: list[str]) -> Iterator[str]:
        for name, count in sorted(writes.items()):
            found = (
                f"{self._keyspace}.{name} was written to during the check: the {self._side}'s replicas counted "
                f"{counted(count, 'write')}"
            )
            if clients:
                yield f"{found}. The busiest clients were {some_of(clients, 3)}. {self._advice}"
            else:
                yield (
                    f"{found}. No open connection sent them, so they came from a client that has left, or from read "
                    f"repair, which `nodetool repair` puts an end to. {self._advice}"
                )


def hint_obstacles(pending_hints: list[str]) -> list[str]:
    advice = "so a replica may lack writes. Bring every node up, and wait until the hints are delivered"
    return [f"{each}, {advice}" for each in pending_hints]
