"""Joining files of fingerprints to find the keys that may differ.

Large sets are first rewritten as partitions by key, and DuckDB runs the query on one partition at a time. So neither
the memory nor the time for each row grows with the table. A query may therefore relate only rows that have the same
key. The functions at the end of this module build the queries for `Join.suspects`.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.cql.batch import NEVER
from migrate.state import fingerprints, parquet
from migrate.state.files import StoredFileError, disk_error
from migrate.state.key_hashes import FIRST_SPILL_BITS, SECOND_SPILL_BITS
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.partitions import Partitions, partition_counts, write_partitions

_BATCH_ROWS = 50_000
_ROWS_PER_THREAD, _MOST_THREADS = 500_000, 4  # each thread needs memory of its own
_SETTINGS: dict[str, str | bool] = {
    "memory_limit": "1GB",  # reached only by large rows, or by many rows with one key, which DuckDB then spills
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,  # which would keep every file in memory
}
_APART = f"""
    CREATE MACRO apart(a, b) AS CASE
        WHEN a IS NULL OR b IS NULL THEN (a IS NULL) <> (b IS NULL)
        WHEN len(a) <> len(b) THEN true
        WHEN a = b THEN false
        ELSE list_max(list_transform(list_zip(a, b), lambda pair: abs(pair[1] - pair[2]))) > {TOLERANCE_SECONDS}
    END
"""


@contextmanager
def open_join(folder: Path, most_threads: int = _MOST_THREADS) -> Iterator["Join"]:
    """Open a join on this machine, with its temporary files in `folder`."""
    with open_database(folder) as (database, spill):
        yield Join(database, spill, most_threads)


@contextmanager
def open_database(folder: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yield an empty database, and the new folder inside `folder` that it spills into."""
    with (
        TemporaryDirectory(prefix="join-", dir=folder) as spill,
        duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as database,
    ):
        database.execute(f"SET enable_progress_bar = false; {_APART}")
        try:
            yield database, Path(spill)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise disk_error(Path(spill), error) from error
        except duckdb.InvalidInputException as error:
            raise StoredFileError(
                folder, f"holds a damaged fingerprint file: {error}. Start in a new --dir."
            ) from error


@dataclass(frozen=True)
class RowSet:
    """The files of one view, with the arguments of `Join.register`."""

    paths: Sequence[Path]
    rows: int
    schema: pa.Schema
    wider: pa.Schema | None
    where: str
    partitioned: bool


class Join:
    """Runs SQL over sets of Parquet files, each of which is first registered under a name."""

    def __init__(self, database: duckdb.DuckDBPyConnection, spill: Path, most_threads: int = _MOST_THREADS) -> None:
        self._database, self._spill, self._most_threads = database, spill, most_threads
        self._sets: dict[str, RowSet] = {}
        self._partitions: dict[str, tuple[int, Partitions]] = {}  # kept for later queries, with their number

    def register(
        self,
        name: str,
        paths: Sequence[Path],
        schema: pa.Schema = fingerprints.SCHEMA,
        wider: pa.Schema | None = None,
        where: str = "true",
        *,
        partitioned: bool = True,
    ) -> None:
        """Make the files' rows available as the view `name`.

        A column is null if the files lack it, because they are of an earlier version or it is only in the `wider`
        schema. A set that is joined by something else than its key must not be `partitioned`. It is then read whole
        for each partition of the others.
        """
        rows = sum(self._count_rows(path, schema) for path in paths)
        self._sets[name] = RowSet(paths, rows, schema, wider, where, partitioned)
        self._partitions.pop(name, None)

    def suspects(self, *queries: str, rekeyed: str | None = None) -> Iterator[pa.Table]:
        """Yield the keys that any of the queries selects, each once.

        If transforms change keys, `rekeyed` names the source's set. That set then decides which source row a key comes
        from, and any key that two of its rows share is a suspect too.
        """
        keys, joined = "min(source_key) AS source_key", ""
        if rekeyed:
            queries += (
                f"""SELECT static, key, false, min(source_key) FROM {rekeyed}
                GROUP BY static, key HAVING min(source_key) <> max(source_key)""",
            )
            keys = """coalesce(min(a.source_key), min(s.source_key)) AS source_key,
                nullif(max(a.source_key), min(a.source_key)) AS rival_key"""
            joined = f"LEFT JOIN {rekeyed} a USING (static, key)"
        union, order = " UNION ALL ".join(queries), "ORDER BY static DESC, key"  # statics first, as in a copy
        return self.rows(
            f"SELECT static, key, bool_or(rewrite) AS rewrite, {keys} FROM ({union}) s {joined} GROUP BY ALL {order}"
        )

    def count_changes(self, now: str, before: str) -> tuple[int, int, int, int]:
        """Count the rows of `before`, and those that `now` has added, changed and deleted.

        Expired rows do not count.
        """
        was, there = f"b.hash <> 0 AND {_not_expired('b')}", "a.hash <> 0"
        conditions = (
            was,
            f"{there} AND NOT coalesce({was}, false)",
            f"{was} AND a.hash <> b.hash",
            f"{was} AND a.hash IS NULL",
        )
        counts = ", ".join(f"count(*) FILTER ({each})" for each in conditions)
        tables = self.rows(f"SELECT {counts} FROM {now} a FULL JOIN {before} b USING (static, key)")
        rows, added, changed, deleted = np.sum(
            [[column[0].as_py() for column in each.columns] for each in tables], axis=0
        ).tolist()
        return rows, added, changed, deleted

    def rows(self, query: str) -> Iterator[pa.Table]:
        """Yield the result of a query, which is run on one partition of the keys at a time."""
        used = self._used_by(query)
        rows = max(each.rows for each in self._sets.values() if each.partitioned)
        first, second = partition_counts(rows)
        threads = min(rows // (first * second * _ROWS_PER_THREAD) + 1, self._most_threads, os.cpu_count() or 1)
        self._database.execute(f"SET threads = {threads}")
        for files in self._each_partition(
            {name: each for name, each in used.items() if each.partitioned}, first, second
        ):
            for name, each in used.items():
                self._create_view(name, each, files.get(name, each.paths))
            for batch in self._database.sql(query).to_arrow_reader(_BATCH_ROWS):
                yield pa.Table.from_batches([batch])

    def _count_rows(self, path: Path, schema: pa.Schema) -> int:
        return parquet.count_rows(path, schema)

    def _used_by(self, query: str) -> dict[str, RowSet]:
        return {name: each for name, each in self._sets.items() if re.search(rf"\b{name}\b", query)}

    def _each_partition(
        self, sets: Mapping[str, RowSet], first: int, second: int
    ) -> Iterator[dict[str, Sequence[Path]]]:
        """Yield the files of each set, for one partition after another. The numbers are `partition_counts`."""
        if first == 1:
            yield {name: each.paths for name, each in sets.items()}
            return
        for name, each in sets.items():
            if name not in self._partitions or self._partitions[name][0] != first:
                written = write_partitions(each.paths, each.schema, FIRST_SPILL_BITS, first, self._spill)
                self._partitions[name] = first, written
        for number in range(first):
            files = {name: self._partitions[name][1].get(number, []) for name in sets}
            if second == 1:
                yield files
                continue
            with TemporaryDirectory(dir=self._spill) as folder:
                again = {
                    name: write_partitions(paths, sets[name].schema, SECOND_SPILL_BITS, second, Path(folder))
                    for name, paths in files.items()
                }
                for inner in range(second):
                    yield {name: each.get(inner, []) for name, each in again.items()}

    def _create_view(self, name: str, rows: RowSet, paths: Sequence[Path]) -> None:
        found = self._database.from_arrow((rows.wider or rows.schema).empty_table())
        if paths:
            patterns = [glob.escape(str(path)) for path in paths]
            stored = self._database.read_parquet(patterns, hive_partitioning=False, union_by_name=True)
            pairs = zip(found.columns, found.types, strict=True)
            nulls = "".join(f", NULL::{type} AS {column}" for column, type in pairs if column not in stored.columns)
            found = stored.project(f"*{nulls}")
        found.filter(rows.where).create_view(name)


def differing(source: str, other: str, *, hidden: bool, missing: bool = True, extra: bool = True) -> str:
    """Select the keys whose fingerprints differ between two sets. With `hidden`, hidden expiries are compared too.

    Turn `missing` or `extra` off if the scan of the set that would lack the row is incomplete, because a row's absence
    from an unread range means nothing.
    """
    hidden_apart = "apart(a.hidden_expiries, b.hidden_expiries)" if hidden else "false"
    return f"""
        SELECT static, key, false AS rewrite, coalesce(a.source_key, b.source_key) AS source_key
        FROM {source} a FULL JOIN {other} b USING (static, key) WHERE CASE
            WHEN b.hash IS NULL THEN {missing} AND {_not_expired("a")}
            WHEN a.hash IS NULL THEN {extra} AND {_not_expired("b")}
            ELSE a.hash <> b.hash OR ({_not_expired("a")} AND NOT {_not_expired("b")}) OR apart(a.expiries, b.expiries)
                OR {hidden_apart}
        END"""


def strays(target: str, *known: str) -> str:
    """Select the rows of the target whose keys are in none of the `known` sets."""
    others = " ".join(f"ANTI JOIN {name} USING (static, key)" for name in known)
    return f"""
        SELECT static, key, false AS rewrite, b.source_key FROM {target} b {others}
        WHERE b.counted AND {_not_expired("b")}"""


def hidden_changes(source: str, baseline: str, *, same_values: bool = False) -> str:
    """Select the rows whose hidden expiries are not those that were last written.

    Elements that have just expired are not a change. `same_values` leaves out the rows that were last written with
    other values, or never.
    """
    soon = int(clock.now()) + TOLERANCE_SECONDS
    ours, theirs = (
        f"coalesce(list_filter({side}.hidden_expiries, lambda second: second > {soon} AND second < {NEVER}), [])"
        for side in "ab"
    )
    # The whole lists compare if no element has gone since. The hash alone cannot tell that after a column was added.
    intact = f"a.hash = b.hash OR (b.hash IS NOT NULL AND coalesce(list_min(b.hidden_expiries), {NEVER}) > {soon})"
    return f"""
        SELECT static, key, true AS rewrite, a.source_key FROM {source} a LEFT JOIN {baseline} b USING (static, key)
        WHERE (a.hidden_expiries IS NOT NULL OR b.hidden_expiries IS NOT NULL)
            AND (NOT {same_values} OR a.hash = b.hash)
            AND (apart({ours}, {theirs}) OR (({intact}) AND apart(a.hidden_expiries, b.hidden_expiries)))"""


def unproven(source: str, untimed: str, baseline: str) -> str:
    """Select the rows whose expiries the target cannot tell, and of which there is no record."""
    return f"""
        SELECT static, key, true AS rewrite, a.source_key
        FROM {source} a SEMI JOIN {untimed} USING (static, key) ANTI JOIN {baseline} USING (static, key)"""


def ending_sooner(source: str, baseline: str) -> str:
    """Select the rows that expire sooner than they did when last written, as when a longer-lived column is dropped."""
    return f"""
        SELECT static, key, true AS rewrite, a.source_key FROM {source} a JOIN {baseline} b USING (static, key)
        WHERE NOT static AND a.row_expiry + {TOLERANCE_SECONDS} < coalesce(b.row_expiry, {NEVER})"""


def rest(name: str, without: str) -> str:
    """Select the fingerprints in `name` that have not expired, and whose keys are not in `without`."""
    return f"SELECT a.* FROM {name} a ANTI JOIN {without} USING (static, key) WHERE {_not_expired('a')}"


def listed(name: str) -> str:
    """Select every key of a set of suspects."""
    return f"SELECT static, key, coalesce(rewrite, false) AS rewrite, source_key FROM {name}"


def _not_expired(side: str) -> str:
    return f"coalesce({side}.row_expiry, {NEVER}) > {int(clock.now())}"
