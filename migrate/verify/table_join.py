"""A join of whole tables, which runs where their fingerprints are.

If Spark's executors have written them to S3, each query is a Spark job. A task downloads some slices of the keys from
every file, runs an ordinary `Join` on them, and stores the result in S3. Otherwise the join runs on this machine.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

from migrate.engines.engine import Engine
from migrate.errors import IncompleteError
from migrate.state import fingerprints, key_hashes, parquet, sliced_files
from migrate.state.files import is_shared
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.shared_storage import SharedFile, SharedStorage
from migrate.state.units import OutputFile, Task
from migrate.verify.join import Join, RowSet, open_database, open_join
from migrate.verify.output_files import write_files

_FEWEST_ROWS = 10_000  # A smaller set is downloaded sooner than a Spark job starts.
_ROWS_PER_TASK, _TASKS_PER_WORKER = 10_000_000, 2
_TEMPORARY = "join"  # the folder, beside the journal, for shared files that only one join needs


@contextmanager
def open_table_join(engine: Engine) -> Iterator["TableJoin"]:
    """Open a join between two of the engine's passes. The files that are registered need not have been fetched."""
    with open_database(engine.journal.folder) as (database, spill):
        join = TableJoin(database, spill, engine)
        try:
            yield join
        finally:
            join.remove_temporary_files()


class TableJoin(Join):
    def __init__(self, database: duckdb.DuckDBPyConnection, spill: Path, engine: Engine) -> None:
        super().__init__(database, spill)
        self._engine, self._journal = engine, engine.journal
        self._temporary_folder = self._name(self._journal.folder / _TEMPORARY)
        self._temporary: list[Path] = []
        self._copies: dict[tuple[Path, ...], list[Path]] = {}  # the names of the sliced copies of some local files

    def rows(self, query: str) -> Iterator[pa.Table]:
        if not self._runs_on_executors(query):
            self._journal.fetch([path for each in self._used_by(query).values() for path in each.paths])
            yield from super().rows(query)
            return
        paths = [path for path, _ in self._run_job(query, self._temporary_folder, None)]
        self._temporary += paths
        for path in paths:
            self._journal.fetch([path])
            with parquet.opened(path) as file:
                yield from parquet.read_groups(file, range(file.num_row_groups), file.schema_arrow)
            path.unlink()

    def write_fingerprints(self, query: str, task: Task) -> list[OutputFile]:
        """Write the fingerprints that a query selects as files of the task, which the journal does not list yet."""
        query = f"SELECT {', '.join(fingerprints.SCHEMA.names)} FROM ({query})"
        if not self._runs_on_executors(query):
            return write_files(self._journal, task, FINGERPRINTS, fingerprints.SCHEMA, self.rows(query))
        folder = self._name(self._journal.new_file(task, FINGERPRINTS).parent)
        return [OutputFile(task, FINGERPRINTS, *each) for each in self._run_job(query, folder, fingerprints.SCHEMA)]

    def remove_temporary_files(self) -> None:
        if self._temporary:
            self._journal.replace_files(self._temporary)

    def _count_rows(self, path: Path, schema: pa.Schema) -> int:
        return self._journal.rows_in(path) if is_shared(path) else super()._count_rows(path, schema)

    def _runs_on_executors(self, query: str) -> bool:
        sets = self._used_by(query).values()
        is_large = any(each.rows >= _FEWEST_ROWS and any(map(is_shared, each.paths)) for each in sets)
        return bool(self._engine.executor_slots) and is_large and all(each.partitioned for each in sets)

    def _run_job(self, query: str, folder: Path, schema: pa.Schema | None) -> list[tuple[Path, int]]:
        """Return the files of the result, each with its number of rows."""
        sets = {name: replace(each, paths=self._shared_names(each)) for name, each in self._used_by(query).items()}
        by_size = math.ceil(max(each.rows for each in sets.values()) / _ROWS_PER_TASK)
        count = min(max(by_size, _TASKS_PER_WORKER * self._engine.executor_slots), sliced_files.SLICES)
        results = self._engine.run_on_executors("comparing", _JoinWork(query, sets, count, folder, schema), count)
        read = sum((each.rows_read for each in results), Counter[str]())
        for name, each in sets.items():
            if read[name] != each.rows:
                raise IncompleteError(
                    f"The comparison on Spark read {read[name]:,} of the {each.rows:,} fingerprints that the journal "
                    f"lists, so it does not count. A file in {self._journal.workspace} has been changed. Restore it, "
                    "or start in a new --dir."
                )
        return [(self._journal.add_shared_file(name), rows) for each in results for name, rows in each.files]

    def _shared_names(self, rows: RowSet) -> list[Path]:
        """Return the names of a set's files in S3. Those that were written on this machine are first sliced."""
        local = tuple(path for path in rows.paths if not is_shared(path))
        if local not in self._copies:
            storage = SharedStorage(self._journal.s3_access, self._spill)
            runs = parquet.in_files(key_hashes.gathered(parquet.read(local, rows.schema)))
            self._copies[local] = [storage.write(self._temporary_folder, rows.schema, run).name for run in runs]
            self._temporary += map(self._journal.add_shared_file, self._copies[local])
        return [*map(self._name, filter(is_shared, rows.paths)), *self._copies[local]]

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._journal.directory)


class _TaskResult(NamedTuple):
    files: Sequence[SharedFile]
    rows_read: Counter[str]  # by set


@dataclass(frozen=True)
class _JoinWork:
    """What the tasks of one query do on the executors. With a `schema`, the result is stored as sliced files."""

    query: str
    sets: Mapping[str, RowSet]  # whose paths are names in the workspace
    tasks: int
    folder: Path
    schema: pa.Schema | None

    def __call__(self, storage: SharedStorage, number: int) -> _TaskResult:
        slices, read = sliced_files.share(number, self.tasks), Counter[str]()
        with storage.temporary_folder() as here, open_join(here, most_threads=1) as join:
            for name, each in self.sets.items():
                paths: list[Path] = []
                for run in parquet.in_files(key_hashes.gathered(storage.read(each.paths, each.schema, slices))):
                    paths.append(here / f"{name}-{len(paths)}.parquet")
                    read[name] += parquet.write(paths[-1], each.schema, run)
                join.register(name, paths, each.schema, each.wider, each.where)
            runs = parquet.in_files(key_hashes.gathered(filter(len, join.rows(self.query))))
            return _TaskResult([self._store(storage, run) for run in runs], read)

    def _store(self, storage: SharedStorage, tables: Iterator[pa.Table]) -> SharedFile:
        if self.schema is not None:
            return storage.write(self.folder, self.schema, tables)
        first = next(tables)
        return storage.write_in_order(self.folder, first.schema, chain([first], tables))
