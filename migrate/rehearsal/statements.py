"""A statement that a client has sent or prepared, with what has been worked out from it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from migrate.cql import statements as s
from migrate.cql.parser import CqlSyntaxError, parse_statement
from migrate.cql.schema import Schema, is_system_keyspace
from migrate.keyspaces.rules import refusal
from migrate.rehearsal.catalog import Catalog
from migrate.rehearsal.reads import ReadPlan
from migrate.rehearsal.refused import outline
from migrate.rehearsal.replies import RefusalError
from migrate.rehearsal.requests import Request
from migrate.rehearsal.writes import WritePlan
from migrate.wire.frames import Consistency
from migrate.wire.messages import ErrorCode


def check_rules(statement: s.Statement, schema: Schema) -> None:
    if found := refusal(statement, schema):
        raise RefusalError(found.text, found.code)


def check_consistency(request: Request, supported: tuple[Consistency, ...]) -> None:
    if request.consistency not in supported:
        name = next((level.name for level in Consistency if level == request.consistency), request.consistency)
        raise RefusalError(
            f"Consistency level {name} is not supported for this operation. "
            f"Supported consistency levels are: {', '.join(level.name for level in supported)}"
        )


def shown(request: Request, first: Known) -> str:
    """How the list of refusals names a request."""
    return f"{request.batch_kind.upper()} BATCH: {first.outline} ..." if request.batch_kind else first.outline


class Known:
    def __init__(self, cql: str, statement: s.Statement) -> None:
        self.cql = cql
        self.statement = statement
        self._write_plan: WritePlan | None = None
        self._read_plan: ReadPlan | None = None

    @classmethod
    def parse(cls, cql: str, keyspace: str | None) -> Known:
        try:
            statement = parse_statement(cql)
        except CqlSyntaxError as error:  # its message can quote a word or a number, which may be a value
            raise RefusalError(f"Syntax error at character {error.offset + 1}", ErrorCode.SYNTAX_ERROR) from None
        return cls(cql, statement.within(keyspace) if keyspace else statement)

    @cached_property
    def outline(self) -> str:
        return outline(self.cql, self.statement)

    @cached_property
    def writes(self) -> list[Known]:
        """Itself, or the members of a batch that was written as one statement, or nothing."""
        if isinstance(self.statement, s.Batch):
            stamp = self.statement.timestamp
            members = self.statement.statements
            return [Known(self.cql, replace(each, timestamp=each.timestamp or stamp)) for each in members]
        return [self] if isinstance(self.statement, s.Write) else []

    @cached_property
    def reads_system_table(self) -> bool:
        return isinstance(self.statement, s.Select) and is_system_keyspace(self.statement.table.keyspace or "")

    @cached_property
    def tables(self) -> list[s.Name]:
        """Those of its reads and writes."""
        statements = (each.statement for each in self.writes or [self])
        return [each.table for each in statements if isinstance(each, s.Select | s.Write)]

    def write_plan(self, catalog: Catalog) -> WritePlan:
        assert isinstance(self.statement, s.Write)
        state = catalog.usable(self.statement.table)
        if self._write_plan is None or self._write_plan.state is not state:
            check_rules(self.statement, catalog.schema)
            self._write_plan = WritePlan(self.statement, state)
        return self._write_plan

    def read_plan(self, catalog: Catalog) -> ReadPlan:
        assert isinstance(self.statement, s.Select)
        state = catalog.usable(self.statement.table)
        if self._read_plan is None or self._read_plan.state is not state:
            check_rules(self.statement, catalog.schema)
            self._read_plan = ReadPlan(self.statement, state)
        return self._read_plan
