"""What a SELECT touches, and what its pages cost."""

from itertools import product
from math import prod

import numpy as np

from migrate.cql import statements as s
from migrate.cql import terms as t
from migrate.cql.schema import Column, Kind
from migrate.keyspaces.meter import Meter, raw_sizes, read_units
from migrate.keyspaces.quotas import DEFAULT_QUOTAS
from migrate.keyspaces.rules.shapes import calls
from migrate.rehearsal.catalog import TableState
from migrate.rehearsal.literals import bound_values, choices
from migrate.rehearsal.replies import RefusalError
from migrate.rehearsal.requests import Bindings
from migrate.rehearsal.writes import NO_TIMESTAMPS
from migrate.wire.messages import Rows


class ReadPlan:
    def __init__(self, statement: s.Select, state: TableState) -> None:
        if not state.client_timestamps and any(call.name.endswith("writetime") for call in calls(statement)):
            raise RefusalError(NO_TIMESTAMPS)
        table = state.table
        self.state = state
        self._statement = statement
        self._meter = Meter(table, state.client_timestamps)
        by_name = {column.name: column for column in table.columns}
        self._lookups = {
            by_name[part.left.name]: part
            for part in statement.where
            if part.operator in ("=", "IN") and isinstance(part.left, t.Identifier) and part.left.name in by_name
        }
        selected: list[Column | None] = [
            by_name.get(each.term.name) if isinstance(each.term, t.Identifier) else None for each in statement.selectors
        ]
        if not selected:  # in the order of SELECT *
            others = sorted(table.statics + table.regulars, key=lambda each: (each.kind is Kind.REGULAR, each.name))
            selected = [*table.primary_key, *others]
        self._width = 0 if statement.json else len(selected)
        self._places = [index for index, column in enumerate(selected) if column]
        self._columns = [column for column in selected if column]

    def reach(self, bindings: Bindings) -> tuple[list[int], int]:
        """The partitions that an execution names, none for a scan, and how many queries it stands for."""
        values = bound_values(self._statement, bindings) if self._lookups else ()
        keys = {column: choices(part, column.type, values) for column, part in self._lookups.items()}
        if (queries := prod(map(len, keys.values()))) > DEFAULT_QUOTAS.in_subqueries:
            raise RefusalError(f"IN can stand for at most {DEFAULT_QUOTAS.in_subqueries} queries")
        partitions = product(*(keys.get(column, ()) for column in self.state.table.partition_key))
        return [hash((self.state.id, key)) for key in partitions], max(queries, 1)

    def units(self, page: Rows) -> int:
        """At LOCAL_QUORUM, for the bytes of the whole page."""
        size = self._size(page) if page.width == self._width and self._columns else len(page.payload)
        return int(read_units(np.array([size]))[0])

    def _size(self, page: Rows) -> int:
        cells = page.cells()[:, self._places]
        size = self._meter.row_sizes(self._columns, cells, self.state.table.default_ttl > 0).sum()
        if any(column.kind is Kind.STATIC for column in self._columns):  # repeated in each row, but stored once
            shared = [index for index, each in enumerate(self._columns) if each.kind in (Kind.PARTITION, Kind.STATIC)]
            _, firsts = np.unique(cells[:, shared].pack().hashes(), return_index=True)
            size += raw_sizes(self._columns, cells[firsts], Kind.STATIC).sum()
        return int(size)
