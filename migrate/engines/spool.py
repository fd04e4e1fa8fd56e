"""A worker's finished work, held until the next checkpoint."""

from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from migrate.state import parquet
from migrate.state.journal import new_file
from migrate.state.units import OutputFile, Receipt, Task, WorkUnit

_FULL_BYTES = 16 * 2**20


class Spool:
    def __init__(self) -> None:
        self.receipts: dict[int, Receipt] = defaultdict(Receipt)
        self._outputs: dict[tuple[Task, str], list[pa.Table]] = defaultdict(list)
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes > _FULL_BYTES

    def add(self, unit: WorkUnit, receipt: Receipt) -> None:
        self.receipts[unit.id].add(receipt)
        for kind, table in receipt.outputs:
            self._outputs[unit.task, kind].append(table)
            self._bytes += table.get_total_buffer_size()

    def write(self, state: Path) -> list[OutputFile]:
        files = []
        for (task, kind), tables in self._outputs.items():
            path = new_file(state, task, kind)
            files.append(
                OutputFile(task, kind, path, parquet.write(path, tables[0].schema, [pa.concat_tables(tables)]))
            )
        return files
