"""Updates to a set of stored fingerprints or row states, kept in files of their own.

`follow` changes a few rows many times a second, and cannot rewrite a table's baseline for each. It appends updates
instead. The latest update of a key counts, and one whose hash is 0 says that the row is gone. Whoever needs the whole
set first folds the updates into it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.state import fingerprints, parquet
from migrate.state.journal import Journal
from migrate.state.units import OutputFile, Task
from migrate.verify import row_states
from migrate.verify.join import open_join
from migrate.verify.output_files import write_files

_FILES_PER_LEVEL = 8
_LATEST = "FROM updates QUALIFY updated_at = max(updated_at) OVER (PARTITION BY static, key)"


@dataclass(frozen=True)
class UpdatedSet:
    """The kind of file and the schema of a set, and the same of its updates."""

    kind: str
    schema: pa.Schema
    update_kind: str
    update_schema: pa.Schema

    @classmethod
    def of(cls, kind: str, schema: pa.Schema) -> "UpdatedSet":
        fields = [*((each.name, each.type) for each in schema), ("updated_at", pa.float64())]
        return cls(kind, schema, f"{kind}-updates", parquet.versioned(f"{kind} updates", 1, fields))

    def updates(self, rows: pa.Table) -> pa.Table:
        """Turn entries of the set into updates as of now."""
        return pa.table([*rows.columns, np.full(len(rows), clock.now())], schema=self.update_schema)

    def removals(self, static: bool, keys: Sequence[bytes]) -> pa.Table:
        gone = {"static": [static] * len(keys), "key": keys, "hash": np.zeros(len(keys), np.uint64)}
        columns = [gone.get(each.name, pa.nulls(len(keys), each.type)) for each in self.schema]
        return self.updates(pa.table(columns, schema=self.schema))

    def fold(self, journal: Journal, task: Task) -> None:
        """Rewrite the set with its updates, if it has any."""
        if not (updates := journal.paths(task, self.update_kind)):
            return
        before, columns = journal.paths(task, self.kind), ", ".join(self.schema.names)
        with open_join(journal.folder) as join:
            join.register("before", before, self.schema)
            join.register("updates", updates, self.update_schema)
            kept = join.rows(f"SELECT {columns} FROM before ANTI JOIN updates USING (static, key)")
            changed = join.rows(f"SELECT {columns} FROM ({_LATEST}) WHERE hash <> 0")
            files = write_files(journal, task, self.kind, self.schema, chain(kept, changed))
        journal.replace_files([*before, *updates], *files)

    def compact(self, journal: Journal, task: Task) -> None:
        """Merge files of updates that have about the same size, so that they stay few and each is seldom rewritten."""
        levels: dict[int, list[OutputFile]] = defaultdict(list)
        for file in journal.files(task, self.update_kind):
            levels[file.rows.bit_length() // 3].append(file)
        for paths in ([file.path for file in level] for level in levels.values() if len(level) >= _FILES_PER_LEVEL):
            with open_join(journal.folder) as join:
                join.register("updates", paths, self.update_schema)
                latest = join.rows(f"SELECT {', '.join(self.update_schema.names)} {_LATEST}")
                files = write_files(journal, task, self.update_kind, self.update_schema, latest)
            journal.replace_files(paths, *files)


WRITTEN = UpdatedSet.of(fingerprints.FINGERPRINTS, fingerprints.SCHEMA)  # the baseline
VERIFIED = UpdatedSet.of(row_states.SNAPSHOT, row_states.SCHEMA)  # the rows from which a rollback would start
