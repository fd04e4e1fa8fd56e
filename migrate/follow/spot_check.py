"""A look at a few rows of each table just before a cut-over, since the feed shows nothing that is done to the target.

It finds a table that has been emptied or overwritten there. It is unlikely to find a change to a few rows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from migrate.follow.follower import Follower
from migrate.state import fingerprints, parquet
from migrate.state.journal import Journal
from migrate.state.units import COPY, Task
from migrate.verify import suspects
from migrate.verify.passes import Passes, comparable
from migrate.verify.row_updates import WRITTEN

_FILES, _KEYS_OF_FILE = 5, 20  # of each kind
_IDENTIFYING = ["static", "key", "source_hash", "source_expiry", "target_hash"]


def spot_check(follower: Follower, names: Sequence[str], catch_up: Callable[[], bool]) -> None:
    """Give a gap to each table with rows that differ in the same way before and after the follower has caught up.

    `catch_up` returns whether every change that was made before its call has been written.
    """
    journal, passes = follower.transfer.journal, Passes(follower.transfer)
    keys = {name: list(_some_keys(journal, name)) for name in names}
    before = _differences(passes, keys)
    if before and catch_up():
        after = _differences(passes, {name: keys[name] for name in before})
        for table in follower.progress(after).tables:
            # A few may differ because a user's transform now gives their keys to other rows of the source.
            allowed = len(table.rejected) + sum(map(len, keys[table.name])) // 10
            if len(before[table.name] & after[table.name]) > allowed:
                cause = "Rows differ on the target that have not changed on the source"
                follower.call(partial(follower.tables[table.name].add_gap, cause))


def _some_keys(journal: Journal, name: str) -> Iterator[pa.Table]:
    """Yield keys that have been written to the target, by the copy or since."""
    for kind, schema in ((fingerprints.FINGERPRINTS, WRITTEN.schema), (WRITTEN.update_kind, WRITTEN.update_schema)):
        paths = journal.paths(Task(COPY, name), kind)
        for path in paths[:: len(paths) // _FILES + 1]:
            for rows in parquet.read([path], schema, ["static", "key", "hash", "source_key"]):
                first = rows.slice(0, _KEYS_OF_FILE)
                yield first.filter(pa.array([each != 0 for each in first["hash"].to_pylist()], pa.bool_()))
                break


def _differences(passes: Passes, keys: dict[str, list[pa.Table]]) -> dict[str, set[tuple[object, ...]]]:
    findings = passes.settle(
        {name: suspects.unseen(_distinct(each)) for name, each in keys.items() if each}, comparable
    )
    found = {
        name: {
            tuple(row.values())
            for rows in parquet.read(each.confirmed, suspects.SCHEMA, _IDENTIFYING)
            for row in rows.to_pylist()
        }
        for name, each in findings.items()
    }
    passes.discard_rechecks()
    return {name: rows for name, rows in found.items() if rows}


def _distinct(keys: list[pa.Table]) -> list[pa.Table]:
    by_key = {(not row["static"], row["key"]): row for rows in keys for row in rows.to_pylist()}
    return [pa.Table.from_pylist([by_key[each] for each in sorted(by_key)], keys[0].schema)]
