"""Discovers the rules in `catalogue`, and runs them on a schema, a statement or any other subject."""

import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from migrate.cql import statements as s
from migrate.cql.definitions import altered_table, table_of
from migrate.cql.schema import Keyspace, KeyspaceMember, Schema, ScriptProblem, Table, UserType
from migrate.cql.user_types import UserTypeResolver
from migrate.errors import InputError
from migrate.keyspaces.quotas import DEFAULT_QUOTAS, Quotas
from migrate.keyspaces.rules import catalogue
from migrate.keyspaces.rules.application import DefaultLevel, DriverBatch, DriverLevel, DriverProtocol, UncheckedString
from migrate.keyspaces.rules.rule import Check, Context, Finding, Hit, Refusal, Rule, Severity


@cache
def all_rules() -> dict[str, Rule]:
    modules = pkgutil.iter_modules(catalogue.__path__, f"{catalogue.__name__}.")
    return {rule.id: rule for rule in (import_module(module.name).RULE for module in modules)}


def check(subject: object, context: Context) -> list[Finding]:
    """Run the checks that are registered for the subject's class. The objects inside it are not checked."""
    return [_finding(rule, hit, subject) for rule, hit in _hits(subject, context)]


def check_schema(schema: Schema, quotas: Quotas = DEFAULT_QUOTAS) -> list[Finding]:
    """Check the schema and every object in it. Blockers come first in the result, then warnings."""
    context = Context(schema, quotas)
    return _by_severity([finding for subject in _schema_subjects(schema) for finding in check(subject, context)])


def check_statement(
    statement: s.Statement, schema: Schema | None = None, quotas: Quotas = DEFAULT_QUOTAS
) -> list[Finding]:
    """Check the text of a statement. The caller has to check anything that depends on bound values."""
    context = Context(schema, quotas)
    return _by_severity(
        [finding for subject in _statement_subjects(statement, context) for finding in check(subject, context)]
    )


def refusal(statement: s.Statement, schema: Schema | None = None, quotas: Quotas = DEFAULT_QUOTAS) -> Refusal | None:
    """Return the error that Keyspaces would reply with, if AWS documents that it refuses the statement."""
    context = Context(schema, quotas)
    for subject in _statement_subjects(statement, context):
        for rule, hit in _hits(subject, context):
            if rule.error_code is not None:
                return Refusal(rule.error_code, hit.error_text or hit.message)
    return None


@cache
def _checks_for(kind: type) -> list[tuple[Rule, Check]]:
    return [(rule, run) for rule in all_rules().values() for kinds, run in rule.checks if issubclass(kind, kinds)]


def _hits(subject: object, context: Context) -> Iterator[tuple[Rule, Hit]]:
    kind: type = type(subject)
    return ((rule, hit) for rule, run in _checks_for(kind) for hit in run(subject, context))


def _by_severity(findings: list[Finding]) -> list[Finding]:
    order = list(Severity)
    return sorted(findings, key=lambda finding: order.index(finding.severity))


def _schema_subjects(schema: Schema) -> Iterator[object]:
    yield from schema.problems
    yield schema
    for keyspace in schema.keyspaces.values():
        yield keyspace
        for members in (keyspace.types, keyspace.tables, keyspace.indexes, keyspace.views):
            yield from members.values()
        yield from (*keyspace.functions.values(), *keyspace.aggregates.values(), *keyspace.triggers.values())


def _statement_subjects(statement: s.Statement, context: Context) -> Iterator[object]:
    """The statement, the members of a batch, and the table or type as the statement would leave it."""
    yield statement
    if isinstance(statement, s.BatchStatement):
        yield from statement.statements
    elif isinstance(statement, s.SchemaChange):
        with suppress(InputError):  # a change that does not fit the schema leaves nothing to check
            if (definition := _resulting_definition(statement, context)) is not None:
                yield replace(definition, file=statement.file, line=statement.line)


def _resulting_definition(statement: s.SchemaChange, context: Context) -> Table | UserType | None:
    match statement:
        case s.CreateTable(name):
            return UserTypeResolver(context.keyspace(name.keyspace).types).table(table_of(statement))
        case s.CreateType(name, fields):
            keyspace = context.keyspace(name.keyspace)
            return UserTypeResolver(keyspace.types).user_type(UserType(keyspace.name, name.name, fields))
        case s.AlterTable(name, s.AddColumns() | s.SetOptions() as change):
            keyspace = context.home(name)
            table = keyspace.tables.get(name.name) or Table(keyspace.name, name.name, ())
            return UserTypeResolver(keyspace.types).table(altered_table(table, change))
    return None


def _finding(rule: Rule, hit: Hit, subject: Any) -> Finding:
    subject = hit.about or subject
    file, line = getattr(subject, "file", None), getattr(subject, "line", None)
    table = _table_name(subject)
    name = _name(subject) or table or ""
    return Finding(rule.id, rule.severity, name, hit.message, hit.fix, file, line, table, hit.remedies, hit.offers)


def _table_name(subject: object) -> str | None:
    table = getattr(subject, "table", None)
    if isinstance(subject, Table):
        return subject.full_name
    if isinstance(subject, KeyspaceMember) and table:
        return f"{subject.keyspace}.{table}"
    return str(table) if table else None


def _name(subject: object) -> str | None:
    """Return the name under which a finding is reported, or None if that is the name of the subject's table."""
    match subject:
        case Schema():
            return "schema"
        case ScriptProblem():
            return f"{subject.file or 'line'}:{subject.line}"
        case DriverLevel() | DefaultLevel() | DriverProtocol() | DriverBatch() | UncheckedString():
            return f"{subject.file}:{subject.line}" if subject.file else "prepared statement"
        case KeyspaceMember():
            return subject.full_name
        case Keyspace(name) | s.CreateKeyspace(name) | s.AlterKeyspace(name) | s.AccessControl(name) | s.Command(name):
            return name
        case s.Use(name) | s.DropKeyspace(name):
            return name
        case s.BatchStatement():
            return ", ".join(dict.fromkeys(str(member.table) for member in subject.statements))
    own = getattr(subject, "name", None)
    return str(own) if isinstance(own, s.QualifiedName) else None
