"""Writing any number of rows as files of a task."""

from collections.abc import Iterable

import pyarrow as pa

from migrate.state import parquet
from migrate.state.journal import Journal
from migrate.state.units import OutputFile, Task


def write_files(
    journal: Journal, task: Task, kind: str, schema: pa.Schema, rows: Iterable[pa.Table]
) -> list[OutputFile]:
    """Write the rows, and return the files. They count only once the caller has listed them in the journal."""
    files = []
    for run in parquet.in_files(rows):
        path = journal.new_file(task, kind)
        files.append(OutputFile(task, kind, path, parquet.write(path, schema, run)))
    return files
