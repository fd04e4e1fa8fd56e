"""The scan that finds what changed on either side before a table's stream was followed, or during a gap in it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

import pyarrow as pa

from migrate.follow.follower import Follower
from migrate.follow.queue import Entries, Stage
from migrate.follow.scan import record_scan
from migrate.follow.tables import BacklogFile, FollowedTable
from migrate.state import parquet
from migrate.verify import row_states
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Passes
from migrate.verify.rollback.rollback_pass import RollbackPass
from migrate.verify.rollback.state_index import StateIndex


def verify_by_reverse_scan(follower: Follower, names: Sequence[str]) -> dict[str, str]:
    """Do for the way back what `verify_by_scan` does. The scan writes no row, and hands its suspects to the
    follower."""
    passes, tables, gate = Passes(follower.transfer), [follower.tables[name] for name in names], follower.gate
    scans = RollbackPass(passes, [each.pair for each in tables], VerifyOptions(delete_extra=True))
    scans.scan()
    problems = {name: str(errors[0]) for name in names if (errors := passes.errors[name])}
    with follower.store.rewriting:
        for table in (each for each in tables if each.name not in problems):
            suspects = scans.suspects(table.pair)
            first = list(islice(suspects, 1))  # By now the pass has counted its changes.
            gate.holds.pop(table.name, None)
            if not gate.admit({table.name: scans.changes[table.name]}):
                problems[table.name] = f"{table.name}: {gate.holds[table.name]}."
                continue
            if path := scans.remembered.get(table.name):
                with closing(StateIndex(follower.transfer.journal, table.name)) as index:
                    for states in parquet.read([path], row_states.SCHEMA):
                        index.add(states, latest=False)
            record_scan(follower, table, list(_queued(follower, table, chain(first, suspects))), scans.began_at)
    scans.forget_scans()
    follower.checkpoint()
    return problems


def _queued(follower: Follower, table: FollowedTable, suspects: Iterable[pa.Table]) -> Iterator[BacklogFile]:
    for rows in suspects:
        keys = list(zip(rows["static"].to_pylist(), rows["key"].to_pylist(), strict=True))
        for static in table.queues:
            entries = [Entries([key for is_static, key in keys if is_static == static], Stage.WRITE)]
            yield from follower.store.add_to_backlog(table.name, static, entries, math.inf)
