"""Checks and measures the executions of one logged statement, with the rules and the meter of the rehearsal target."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from uuid import NAMESPACE_URL, uuid5

import numpy as np

from migrate.assess.traffic.grids import LoggedValues
from migrate.assess.traffic.summary import Problem
from migrate.cql import statements as s
from migrate.cql import terms as t
from migrate.cql.cells import Cells
from migrate.cql.kernels import Bools, Hashes, Ints, Times
from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Schema
from migrate.keyspaces.meter import write_units
from migrate.keyspaces.quotas import Quotas
from migrate.keyspaces.rules import Context, Finding, Severity, all_rules, check_statement, inspection, request_checks
from migrate.keyspaces.rules.catalogue import query_needs_index
from migrate.keyspaces.rules.request_checks import Violation
from migrate.querylog.statements import LoggedStatement
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.protocol.requests import Bindings
from migrate.rehearsal.reads.plan import ReadPlan
from migrate.rehearsal.schema.catalog import TableEntry
from migrate.rehearsal.schema.settings import ObjectSettings
from migrate.rehearsal.statements.parsed import ParsedStatement
from migrate.rehearsal.statements.values import markers
from migrate.rehearsal.writes.plan import WritePlan
from migrate.wire import frames

_ENABLED = {"status": "enabled"}


class TargetTables:
    """The tables as they would be on Keyspaces, with the settings in their DDL.

    With `turns_ttl_on`, every table that is written USING TTL has it on, as in the playbook that `assess` suggests.
    """

    def __init__(self, schema: Schema | None, quotas: Quotas, turns_ttl_on: bool = False) -> None:
        self.schema, self.quotas = schema or Schema(), quotas
        self._turns_ttl_on = turns_ttl_on
        self._entries: dict[str, TableEntry] = {}

    def context(self, names: Collection[s.QualifiedName]) -> Context:
        """Return the schema for a statement. Files that name no keyspace are taken to describe the one that it uses."""
        keyspaces = self.schema.keyspaces
        if unnamed := keyspaces.get(PLACEHOLDER_KEYSPACE):
            keyspaces = {name.keyspace: unnamed for name in names if name.keyspace} | keyspaces
        return Context(Schema(keyspaces), self.quotas)

    def name(self, name: s.QualifiedName) -> str:
        """Return the full name under which the schema has a table or a view, or else the name as it is."""
        home = self.context([name]).home(name)
        return f"{home.name}.{name.name}" if name.name in home.tables or name.name in home.views else str(name)

    def is_view(self, name: s.QualifiedName) -> bool:
        return name.name in self.context([name]).home(name).views

    def entry(self, name: s.QualifiedName, uses_ttl: bool = False) -> TableEntry | None:
        if (table := self.context([name]).table(name)) is None:
            return None
        if table.full_name not in self._entries:
            given = table.options.get("custom_properties")
            wanted = ("ttl", "client_side_timestamps")
            on = [each for each in wanted if str(inspection.nested(given, each, "status")).lower() == "enabled"]
            settings = ObjectSettings(dict.fromkeys(on, _ENABLED))
            self._entries[table.full_name] = TableEntry(table, uuid5(NAMESPACE_URL, ascii(table.full_name)), settings)
        entry = self._entries[table.full_name]
        return _with(entry, "ttl") if uses_ttl and self._turns_ttl_on else entry


def _with(entry: TableEntry, *settings: str) -> TableEntry:
    return replace(entry, settings=ObjectSettings(entry.settings.properties | dict.fromkeys(settings, _ENABLED)))


def problem_of(finding: Finding, table: str | None) -> Problem:
    """A query that needs an index is refused too: the rehearsal target leaves that to its backend, which has none."""
    refuses = all_rules()[finding.rule].error_code is not None or finding.rule == query_needs_index.RULE.id
    return Problem(finding.rule, finding.severity, table, finding.message, finding.fix, refuses)


def refusal_of(violation: Violation, table: str | None) -> Problem:
    message = violation.message.removesuffix(".") + "."
    if message.split()[1:2] != ["holds"]:  # that kind begins with a column's name
        message = message[0].upper() + message[1:]
    return Problem(violation.rule, Severity.BLOCKER, table, message, violation.fix, True)


def _violation(error: RefusalError) -> Violation | None:
    """An error under no rule means that the statement does not fit the schema, since Cassandra has accepted it."""
    return Violation(str(error), error.fix, error.rule) if error.rule else None


@dataclass
class Usage:
    """What some executions take of one table. Reads count one unit for each subquery, before any discount."""

    table: str
    is_write: bool
    units: Ints
    partitions: Cells | None = None  # the packed partition keys, if the statement names one
    rows: Hashes | None = None  # identifies the row, if the statement writes just one
    expiring: Bools | None = None
    inserted_bytes: Ints | None = None
    spans_rows: bool = False
    refusals: list[tuple[Problem, Ints]] = field(default_factory=list)  # each with the executions that have it


class StatementPlan:
    """What can be worked out once for a statement. `problems` are those that every execution has."""

    def __init__(self, logged: LoggedStatement, target: TargetTables) -> None:
        self.logged, self._target = logged, target
        self.problems: list[Problem] = []
        self.tables: tuple[str, ...] = ()
        self.is_checked = logged.parsed is not None
        self._writes: list[tuple[str, WritePlan | None]] = []
        self._markers = 0
        if (parsed := logged.parsed) is None or logged.is_housekeeping:
            return
        statement = parsed.statement
        names = parsed.tables or ([statement.table] if isinstance(statement, s.Truncate) else [])
        self.tables = tuple(dict.fromkeys(map(target.name, names)))
        # DDL has had its effect on the schema already, so it is checked alone.
        for finding in check_statement(statement, target.context(names).schema if names else None, target.quotas):
            self.problems.append(problem_of(finding, self.tables[0] if len(self.tables) == 1 else None))
        members = [statement, *(each.statement for each in parsed.writes)]
        self._markers = max((marker.index + 1 for each in members for marker in markers(each)), default=0)
        self._writes = [
            self._plan_write(each.statement) for each in parsed.writes if isinstance(each.statement, s.Write)
        ]
        if isinstance(statement, s.Select):
            self._check_read(parsed, statement)
        refusing = {each.rule for each in self.problems if each.refuses}
        self.problems = [each for each in self.problems if each.refuses or each.rule not in refusing]

    @property
    def statement(self) -> s.Statement | None:
        return self.logged.parsed.statement if self.logged.parsed else None

    @property
    def ttl_writes(self) -> list[s.QualifiedName]:
        tables = (plan.entry.table for _, plan in self._writes if plan and plan.statement.ttl)
        return [s.QualifiedName(table.keyspace, table.name) for table in tables]

    def measure(self, values: Cells, unix_times: Times) -> Iterator[Usage]:
        given = LoggedValues(values, self._markers, self.logged.has_literals)
        if isinstance(self.statement, s.Select) and self.tables:
            yield self._measure_read(self.statement, given)
        for table, plan in self._writes:
            if plan:
                yield _measure_write(table, plan, given, unix_times)
            else:  # Without its table, a write is taken to be as large as its values.
                yield Usage(table, True, write_units(values.sizes // len(self._writes)))

    def _plan_write(self, statement: s.Write) -> tuple[str, WritePlan | None]:
        """A write that needs a setting is refused, and is measured as it would be once the setting is on."""
        table, entry = self._target.name(statement.table), self._target.entry(statement.table, bool(statement.ttl))
        if entry is None:
            self.is_checked = False
            return table, None
        needs = (
            ("ttl", statement.ttl and not entry.ttl_enabled, request_checks.ttl_not_enabled),
            (
                "client_side_timestamps",
                statement.timestamp and not entry.client_timestamps,
                request_checks.timestamps_not_enabled,
            ),
        )
        for setting, is_missing, violation in needs:
            if is_missing:
                self.problems.append(refusal_of(violation(statement.table), table))
                entry = _with(entry, setting)
        try:
            return table, WritePlan(statement, entry)
        except RefusalError as error:
            self._note(error, table)
            return table, None

    def _check_read(self, parsed: ParsedStatement, statement: s.Select) -> None:
        if (entry := self._target.entry(statement.table)) is None:
            self.is_checked = self._target.is_view(statement.table)
            return
        try:
            ReadPlan(parsed.cql, statement, entry, self._target.quotas)
        except RefusalError as error:
            self._note(error, self.tables[0])

    def _note(self, error: RefusalError, table: str) -> None:
        if violation := _violation(error):
            if not any(each.refuses and each.rule == violation.rule for each in self.problems):
                self.problems.append(refusal_of(violation, table))
        elif not any(each.refuses for each in self.problems):
            self.is_checked = False

    def _measure_read(self, statement: s.Select, given: LoggedValues) -> Usage:
        quotas, entry = self._target.quotas, self._target.entry(statement.table)
        subqueries = np.ones(given.count, np.int64)
        for relation in statement.where:
            if relation.operator == "IN":
                subqueries = np.minimum(subqueries * given.list_lengths(relation.right), 2**20)
        usage = Usage(self.tables[0], False, np.maximum(subqueries, 1))
        violation = request_checks.check_in_combinations(int(subqueries.max()), quotas)
        if violation and not any(each.rule == violation.rule for each in self.problems):
            usage.refusals.append(
                (refusal_of(violation, usage.table), np.flatnonzero(subqueries > quotas.in_subqueries))
            )
        if entry:
            equal = {each.left: each.right for each in statement.where if each.operator == "="}
            key = [(equal.get(t.Identifier(column.name)), column.type) for column in entry.table.partition_key]
            if len(terms := [(term, type) for term, type in key if term]) == len(key) > 0:
                usage.partitions = given.grid(terms).pack()
            usage.spans_rows = not inspection.restricted(statement.where) >= {c.name for c in entry.table.primary_key}
        return usage


def _measure_write(table: str, plan: WritePlan, given: LoggedValues, unix_times: Times) -> Usage:
    statement = plan.statement
    try:
        if isinstance(statement, s.Insert) and statement.json:
            rows = [Bindings("", b"".join(map(frames.value, row)), 0, len(row), False) for row in given.rows()]
            measured = plan.measure_grid(*plan.grid(rows), unix_times)
        else:
            measured = plan.measure_grid(given.grid(plan.terms), {}, unix_times)
    except (
        RefusalError
    ):  # Cassandra has accepted these values, so the log is damaged or our reading of JSON is stricter.
        return Usage(table, True, np.ones(given.count, np.int64))
    usage = Usage(table, True, measured.units, plan.partitions(measured.grid), expiring=measured.expiring)
    if plan.names_row:
        usage.rows = plan.identities(measured.grid, static=False)
    if isinstance(statement, s.Insert):
        usage.inserted_bytes = measured.sizes[False]
    refused: dict[Violation, list[int]] = {}
    for row, error in measured.refusals.items():
        if violation := _violation(error):
            refused.setdefault(violation, []).append(row)
    usage.refusals = [(refusal_of(violation, table), np.array(rows)) for violation, rows in refused.items()]
    return usage
