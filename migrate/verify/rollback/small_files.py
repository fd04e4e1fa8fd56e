"""Merging the small files that a rollback saves before each write, of which a follower makes several a second."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from migrate import clock
from migrate.state import parquet
from migrate.state.journal import Journal
from migrate.state.rows import DELETED, OVERWRITTEN
from migrate.state.units import OutputFile, Task
from migrate.verify.rollback.cut_over_rows import compact_states, states_task
from migrate.verify.row_states import LATER

_FILES_PER_LEVEL = 16
_LARGEST_BYTES = 2**26
_SETTLED_SECONDS = 5  # A newer file may still be on its way to S3.


def merge_small_files(journal: Journal, table: str) -> None:
    """Merge the table's later states, and the rows that its latest pass has saved for `undo`."""
    for paths in _of_one_size(journal, states_task(table), LATER):
        compact_states(journal, table, paths)
    if saved := next((each for each in journal.saved_passes() if each.table == table), None):
        for kind in (DELETED, OVERWRITTEN):
            for paths in _of_one_size(journal, saved.task, kind):
                merged = journal.new_file(saved.task, kind)
                rows = parquet.merge(paths, merged)
                journal.persist_file(merged)
                journal.replace_files(paths, OutputFile(saved.task, kind, merged, rows))


def _of_one_size(journal: Journal, task: Task, kind: str) -> Iterator[list[Path]]:
    """Only files of about the same size are merged, so that no row is rewritten more than a few times."""
    levels: dict[int, list[Path]] = defaultdict(list)
    for path in journal.kept_files(task, kind):
        if (status := path.stat()).st_size < _LARGEST_BYTES and status.st_mtime < clock.now() - _SETTLED_SECONDS:
            levels[status.st_size.bit_length() // 3].append(path)
    return (paths for paths in levels.values() if len(paths) >= _FILES_PER_LEVEL)
