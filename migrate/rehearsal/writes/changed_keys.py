"""Works out the records that a write adds to its table's change stream."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

from migrate.cql import statements as s
from migrate.cql.quoting import quote_name
from migrate.rehearsal.protocol.requests import BackendRequest, Bindings, query
from migrate.rehearsal.statements.values import bound_values, where_clause
from migrate.rehearsal.streams.shards import Key, Stream
from migrate.rehearsal.writes.plan import MeasuredWrites, WritePlan
from migrate.wire import messages
from migrate.wire.frames import Frame


@dataclass
class ChangedKeys:
    """The keys that one execution of a statement changes.

    A write of statics alone has only a partition key. So has one whose clustering key the backend works out, as with
    `now()`. If the backend works out the partition key, the record has no key at all.
    """

    stream: Stream
    plan: WritePlan
    bindings: Bindings
    keys: list[Key]
    ttl: int

    @classmethod
    def of(
        cls, stream: Stream, plan: WritePlan, bindings: Bindings, measured: MeasuredWrites, at: int
    ) -> "ChangedKeys":
        table, cells = plan.entry.table, measured.grid.row(at)
        given = dict(zip(plan.named.columns, cells, strict=False))
        known = takewhile(lambda each: given.get(each) is not None and plan.is_exact(each), table.primary_key)
        key = cast(Key, tuple(given[each] for each in known))
        if len(key) < len(table.primary_key):
            key = key[: len(table.partition_key)] if len(key) >= len(table.partition_key) else ()
        ttl = cells[len(plan.named.columns)] if plan.statement.ttl else None
        default = 0 if isinstance(plan.statement, s.Delete) else table.default_ttl
        return cls(stream, plan, bindings, [key], default if ttl is None else int.from_bytes(ttl))

    def read_range(self) -> Generator[BackendRequest, Frame, None]:
        """Before a range delete, reads the keys of its rows, since each of them gets a record."""
        plan, table = self.plan, self.plan.entry.table
        if not plan.is_range_delete:
            return
        clause, values = where_clause(plan.statement.where, bound_values(plan.statement, self.bindings))
        names = ", ".join(quote_name(column.name) for column in table.primary_key)
        rows = messages.parse_rows((yield query(f"SELECT {names} FROM {table.cql_name} {clause}", values))).values()
        with_statics = table.statics and len(plan.statement.where) == len(table.partition_key)
        self.keys = (self.keys if with_statics else []) + [cast(Key, row) for row in rows if None not in row]

    def record(self) -> None:
        for key in self.keys:
            self.stream.add(key, self.ttl)
