"""The net change of each row that a pass has saved, however many times it wrote that row. `undo` takes that back."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from migrate.state import rows
from migrate.state.journal import Journal
from migrate.state.rows import DELETED, OVERWRITTEN
from migrate.state.units import Task
from migrate.verify.join import Join, open_join

Entry = dict[str, Any]  # in the format of `rows.SCHEMA`

_ROWS_AT_ONCE = 5_000
# Nearly every row is saved only once, and its entry then needs no combining.
_SAVED = """
    FROM saved SEMI JOIN (SELECT static, key FROM saved GROUP BY ALL HAVING count(*) {times}) USING (static, key)
    WHERE {where} ORDER BY static DESC, key, read_at"""


def saved_files(journal: Journal, task: Task) -> list[Path]:
    return [path for each in (DELETED, OVERWRITTEN) for path in journal.kept_files(task, each)]


def count_saved_rows(journal: Journal, task: Task) -> int:
    """Count each row once, however often the pass has saved it."""
    with _saved_by(journal, task) as join:
        return sum(each[0][0].as_py() for each in join.rows("SELECT count(DISTINCT (static, key)) FROM saved"))


@contextmanager
def _saved_by(journal: Journal, task: Task) -> Iterator[Join]:
    with open_join(journal.folder) as join:
        join.register("saved", saved_files(journal, task), rows.SCHEMA)
        yield join


def net_changes(journal: Journal, task: Task, kind: str) -> Iterator[pa.Table]:
    """Yield one entry for each row that the pass has left DELETED, or else OVERWRITTEN, with the row as it first
    was."""
    with _saved_by(journal, task) as join:
        yield from join.rows(_SAVED.format(times="= 1", where=f"(written IS NULL) = {kind == DELETED}"))
        tables = join.rows(_SAVED.format(times="> 1", where="true"))
        by_row = groupby((each for table in tables for each in table.to_pylist()), lambda e: (e["static"], e["key"]))
        changes = filter(None, (net_change(entries) for _, entries in by_row))
        wanted = (each for each in changes if (each["written"] is None) == (kind == DELETED))
        while some := list(islice(wanted, _ROWS_AT_ONCE)):
            yield pa.Table.from_pylist(some, rows.SCHEMA)


def net_change(entries: Iterable[Entry]) -> Entry | None:
    """Combine one row's entries, oldest first. A row that was added and then deleted has not changed."""
    first: Entry = {}
    written: dict[str, int] = {}
    for entry in entries:
        first, deleted = first or entry, entry["written"] is None
        written |= dict.fromkeys([*written, *dict(entry["cells"])], 0) if deleted else dict(entry["written"])
    if deleted:
        return None if first["absent"] else first | {"written": None}
    return first | {"written": list(written.items())}
