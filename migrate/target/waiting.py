"""Waiting for the target, which acknowledges a change to a table long before it has made it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

from migrate.cluster.session import Session
from migrate.errors import IncompleteError, InputError
from migrate.plurals import some_of
from migrate.target.catalog import DELETING, TableState, table_states

DDL_SECONDS = 600.0
LONG_DDL_SECONDS = 86_400.0  # for the changes that move a table's data, such as pre-warming

_KEY_INACCESSIBLE = "INACCESSIBLE_ENCRYPTION_CREDENTIALS"


def polls(seconds: float) -> Iterator[None]:
    """Yield at once and then at growing intervals, until `seconds` have passed."""
    end = time.monotonic() + seconds
    for attempt in count():
        yield
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(0.05 + 0.025 * attempt, 2.0, left))


def gave_up_waiting(what: str, seconds: float) -> IncompleteError:
    """Return the error for a wait that has timed out."""
    return IncompleteError(
        f"Gave up after {seconds:g} s of waiting for {what}. The target goes on working: run the same command again."
    )


def list_names(keyspace: str, names: Sequence[str]) -> str:
    """Name the first few of these tables or types, for a message."""
    return some_of([f"{keyspace}.{name}" for name in names], 5)


def wait_active(
    session: Session,
    keyspace: str,
    names: Iterable[str],
    deadline: float = DDL_SECONDS,
    until: Callable[[TableState], bool] = lambda state: state.usable,
) -> dict[str, TableState]:
    """Wait up to `deadline` seconds until each table can be used, or passes the test `until`. Return their states."""
    names = list(names)
    for _ in polls(deadline):
        states = table_states(session, keyspace)
        if missing := [name for name in names if name not in states or states[name].status == DELETING]:
            raise InputError(
                f"The target has no table {list_names(keyspace, missing)}. "
                "Run `keyspaces-migrate create` with the same playbook or flags first."
            )
        if locked := [name for name in names if states[name].status == _KEY_INACCESSIBLE]:
            raise IncompleteError(
                f"The target cannot use the KMS key of {list_names(keyspace, locked)}. Enable that key."
            )
        if not (waiting := [name for name in names if not until(states[name])]):
            return {name: states[name] for name in names}
    raise gave_up_waiting(f"{list_names(keyspace, waiting)} to become ACTIVE", deadline)
