"""The baseline: the fingerprints of what was last written to a table in `freeze` mode.

`sync` compares the source with the baseline, which saves scanning the target. `copy` starts it, and each pass updates
it. A key is recorded as dirty before it is written, and stays dirty until the new baseline is in the journal, so that a
pass which dies in between loses nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from migrate.engines.engine import Engine
from migrate.state import fingerprints
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.journal import Journal
from migrate.state.units import COPY, OutputFile, Task
from migrate.verify import suspects
from migrate.verify.join import rest
from migrate.verify.output_files import write_files
from migrate.verify.row_updates import WRITTEN
from migrate.verify.table_join import open_table_join

DIRTY = "dirty"


class Baseline:
    """The baseline of one table, which the journal keeps as files of the copy's task."""

    def __init__(self, journal: Journal, table: str) -> None:
        self._journal, self._task = journal, Task(COPY, table)

    def paths(self, kind: str = FINGERPRINTS, *, fetch: bool = True) -> list[Path]:
        if kind == FINGERPRINTS:
            WRITTEN.fold(self._journal, self._task)  # what `follow` has written since
        return self._journal.paths(self._task, kind, fetch=fetch)

    def has_dirty_keys(self) -> bool:
        return any(file.rows for file in self._journal.files(self._task, DIRTY))

    def mark_dirty(self, keys: Iterable[pa.Table]) -> None:
        """Have the next pass of `sync` read these keys again, because something else is about to write them."""
        self._journal.checkpoint({}, self.write(DIRTY, keys))

    def write(self, kind: str, tables: Iterable[pa.Table]) -> list[OutputFile]:
        """Write files of fingerprints or of dirty keys. They take effect only when they are passed to `replace`."""
        schema, rows = (suspects.SCHEMA, suspects.unseen(tables)) if kind == DIRTY else (fingerprints.SCHEMA, tables)
        return write_files(self._journal, self._task, kind, schema, rows)

    def replace(self, by_kind: Mapping[str, list[OutputFile]]) -> None:
        """Put these files in the place of all the files of their kinds, in one transaction."""
        with self._journal.transaction():
            for kind, files in by_kind.items():
                self._journal.forget_files(self._task, kind)
                if kind == FINGERPRINTS:
                    self._journal.forget_files(self._task, WRITTEN.update_kind)
                self._journal.checkpoint({}, files)
        for kind in by_kind:
            self._journal.remove_orphan_files(self._task, kind)

    def discard(self, kind: str) -> None:
        """Remove files that were written and will not be used."""
        self._journal.remove_orphan_files(self._task, kind)

    def updated(
        self,
        engine: Engine,
        start: Sequence[Path],
        changed: Sequence[Path] = (),
        written: Sequence[Path] = (),
        newer: Sequence[Path] = (),
    ) -> list[OutputFile]:
        """Write a new baseline: the fingerprints in `start`, less the keys in `changed`, plus those in `written`.

        Before that, any `newer` fingerprints take the place of those in `start` that have the same keys.
        """
        with open_table_join(engine) as join:
            for name, paths in (("start", start), ("written", written), ("newer", newer)):
                join.register(name, paths)
            join.register("changed", changed, suspects.SCHEMA)
            before = f"({rest('start', 'newer')} UNION ALL BY NAME FROM newer)" if newer else "start"
            return join.write_fingerprints(f"{rest(before, 'changed')} UNION ALL BY NAME FROM written", self._task)

    def update_dirty_keys(self, engine: Engine, written: Sequence[Path]) -> None:
        """Take from a repair's fingerprints those of the dirty keys.

        The others are of extra rows that the repair has kept. If those entered the baseline, `sync` would take them
        for its own and delete them.
        """
        with open_table_join(engine) as join:
            join.register("written", written)
            join.register("dirty", self.paths(DIRTY), suspects.SCHEMA)
            join.register("baseline", self.paths(fetch=False))
            own = "SELECT * FROM written SEMI JOIN dirty USING (static, key)"
            others = f"SELECT * FROM baseline ANTI JOIN ({own}) USING (static, key)"
            files = join.write_fingerprints(f"{others} UNION ALL BY NAME {own}", self._task)
        self.replace({FINGERPRINTS: files})
