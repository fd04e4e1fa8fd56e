"""The rows as they were at the cut-over, and the states that later passes of a rollback have added to them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from migrate import clock
from migrate.plan.table_plan import TablePlan
from migrate.state import fingerprints, parquet, rows
from migrate.state.journal import Journal
from migrate.state.table_record import CutOverRows
from migrate.state.units import OutputFile, Task
from migrate.verify import row_states, suspects
from migrate.verify.baseline import Baseline
from migrate.verify.join import Join, open_join
from migrate.verify.row_states import LATER, SNAPSHOT, UNDONE, SeenOn
from migrate.verify.row_updates import VERIFIED
from migrate.verify.task_kinds import FOLLOW, LAST_SCAN

AT_CUT_OVER = 1.0  # a `seen_at` that sorts after the snapshot, and before any state that a pass sees


def states_task(name: str) -> Task:
    """Return the task under which the journal keeps a table's row states."""
    return Task("cutover", name)


def forget_cut_over_rows(journal: Journal, name: str) -> None:
    journal.clear(states_task(name))


def keep_cut_over_rows(journal: Journal, name: str, rejected: Path | None) -> None:
    """Make the snapshot of the verification that has just ended the starting point of a rollback.

    `rejected` is its file of differences. If the cut-over goes ahead, that can only list rows which the target lacks.
    """
    forget_cut_over_rows(journal, name)
    journal.move_files(Task(LAST_SCAN, name), SNAPSHOT, states_task(name))
    if rejected:
        tables = parquet.read([rejected], suspects.SCHEMA, ["static", "key", "source_key"])
        _remember_absent(journal, name, (table.to_pylist() for table in tables))


def keep_followed_rows(journal: Journal, name: str, rejected: list[dict[str, object]]) -> None:
    """Do the same with the rows that `follow` has verified. This rewrites no file, so it is quick at any size."""
    forget_cut_over_rows(journal, name)
    for kind in (SNAPSHOT, VERIFIED.update_kind):
        journal.move_files(Task(FOLLOW, name), kind, states_task(name))
    if rejected:
        _remember_absent(journal, name, [rejected])


def _remember_absent(journal: Journal, name: str, keys: Iterable[list[dict[str, object]]]) -> None:
    _remember(journal, name, keys, {"seen": SeenOn.TARGET.value, "seen_at": AT_CUT_OVER, "hash": 0})


def remember_undone(journal: Journal, plan: TablePlan, saved: Sequence[Path]) -> None:
    """Record that `undo` is about to put these saved rows back on the source, and which of their cells.

    The next pass could not always tell by looking, because the transforms may leave out a row both before and after.
    """
    on_source = {column.name for column in plan.source.columns}
    origins = {
        static: [plan.origin(column.name) for column in (plan.target.statics if static else plan.target.regulars)]
        for static in (False, True)
    }

    def marked(entry: dict[str, Any]) -> dict[str, object]:
        names = entry.pop("names")
        return entry | {
            "cell_hashes": [int(each in names or each not in on_source) for each in origins[entry["static"]]]
        }

    with open_join(journal.folder) as join:
        join.register("later", journal.kept_files(states_task(plan.name), LATER), row_states.SCHEMA)
        join.register("saved", saved, rows.SCHEMA, partitioned=False)
        found = join.rows(f"""
            SELECT l.static, l.key, min(l.source_key) AS source_key,
                flatten(list(DISTINCT coalesce(map_keys(s.written), map_keys(s.cells)))) AS names
            FROM (
                SELECT DISTINCT static, key, source_key FROM later
                WHERE seen <> '{SeenOn.SOURCE}' AND seen_at > {AT_CUT_OVER}
            ) l JOIN saved s ON s.static = l.static AND s.key = coalesce(l.source_key, l.key) GROUP BY ALL""")
        state = {"seen": SeenOn.ATTEMPT.value, "seen_at": clock.now(), "hash": UNDONE}
        _remember(journal, plan.name, (list(map(marked, table.to_pylist())) for table in found), state)


def _remember(journal: Journal, name: str, keys: Iterable[list[dict[str, object]]], state: dict[str, object]) -> None:
    task = states_task(name)
    tables = (pa.Table.from_pylist([each | state for each in some], row_states.SCHEMA) for some in keys)
    path = journal.new_file(task, LATER)
    journal.checkpoint({}, [OutputFile(task, LATER, path, parquet.write(path, row_states.SCHEMA, tables))])


def mark_carried_back(journal: Journal, name: str, marked: Collection[Path] = ()) -> list[Path]:
    """Tell `sync` about the rows that a rollback has dealt with, which it would otherwise take for someone else's.

    Returns the files of states that it has read. A later call can leave those out as `marked`.
    """
    if paths := [path for path in journal.kept_files(states_task(name), LATER) if path not in marked]:
        Baseline(journal, name).mark_dirty(parquet.read(paths, row_states.SCHEMA, ["static", "key", "source_key"]))
    return paths


def start_paths(journal: Journal, name: str, *, fetch: bool = True) -> list[Path]:
    """Return the files with the rows at the cut-over. After one that checked nothing, they are the baseline's."""
    if journal.record(name).cut_over_rows is CutOverRows.SNAPSHOT:
        VERIFIED.fold(journal, states_task(name))
        return journal.paths(states_task(name), SNAPSHOT, fetch=fetch)
    return Baseline(journal, name).paths(fetch=fetch)


def register_states(join: Join, journal: Journal, name: str, *, fetch: bool = True) -> None:
    """Register the rows at the cut-over as the view `start`, and the states seen since as the view `later`."""
    task = states_task(name)
    join.register("later", journal.kept_files(task, LATER), row_states.SCHEMA)
    stored = row_states if journal.record(name).cut_over_rows is CutOverRows.SNAPSHOT else fingerprints
    join.register("start", start_paths(journal, name, fetch=fetch), stored.SCHEMA, row_states.SCHEMA)


def last_known(side: SeenOn) -> str:
    """Return a subquery for one side's rows as they were at the cut-over, or when a pass last found the sides alike."""
    latest = (
        f"FROM later WHERE seen = '{side}' QUALIFY row_number() OVER (PARTITION BY static, key ORDER BY seen_at DESC) "
        "= 1"
    )
    return f"""(
        SELECT static, key, source_key, hash, row_expiry, expiries FROM (
            SELECT * FROM start ANTI JOIN ({latest}) USING (static, key) WHERE coalesce(seen, '{side}') = '{side}'
            UNION ALL BY NAME ({latest})
        ) WHERE hash <> 0
    )"""


def compact_states(journal: Journal, name: str, paths: Sequence[Path] | None = None) -> None:
    """Rewrite some files of later states, or all, as one. It has each side's last state, and the attempts since."""
    task = states_task(name)
    if len(paths := journal.kept_files(task, LATER) if paths is None else paths) < 2:
        return
    with open_join(journal.folder) as join:
        join.register("later", paths, row_states.SCHEMA)
        path = journal.new_file(task, LATER)
        tables = join.rows(f"""
            SELECT {", ".join(row_states.SCHEMA.names)} FROM later QUALIFY seen_at >= CASE seen
                WHEN '{SeenOn.ATTEMPT}' THEN
                    coalesce(max(seen_at) FILTER (seen <> '{SeenOn.ATTEMPT}') OVER (PARTITION BY static, key), 0)
                ELSE max(seen_at) OVER (PARTITION BY static, key, seen)
            END""")
        count = parquet.write(path, row_states.SCHEMA, tables)
    journal.persist_file(path)
    journal.replace_files(paths, OutputFile(task, LATER, path, count))
