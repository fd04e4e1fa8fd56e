"""Altering a table on the target, and the types that it uses, after the schema of its source has changed.

Amazon Keyspaces can only add a column. Cassandra can also rename a key column, and add or rename a field of a type.
Nothing here drops a column, because after an accident on the source the target has the only copy of its values.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from migrate.cluster.session import Session
from migrate.config.playbook import Step
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Column, Keyspace, Table, UserType
from migrate.cql.types import CqlType, quote_type_name
from migrate.errors import IncompleteError
from migrate.keyspaces.rewrite import types_in_order
from migrate.target.actions import CqlAction
from migrate.target.catalog import target_schema
from migrate.target.ddl import send_changes, send_types, send_until
from migrate.target.definitions import type_statement
from migrate.target.mismatches import declared, same_fields, same_values, table_mismatches, written_key
from migrate.target.waiting import DDL_SECONDS, gave_up_waiting, polls


@dataclass
class Alterations:
    """The statements that let the target hold a table's rows, or else the `obstacles` that no statement removes."""

    table: Table  # as it should be
    new_types: list[CqlAction] = field(default_factory=list)  # each after those that it uses
    of_types: list[tuple[CqlAction, str]] = field(default_factory=list)  # each with the field that it gives its type
    of_table: list[CqlAction] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # clauses, each of which names a column
    outdated_types: set[str] = field(default_factory=set)  # the types that are among the obstacles

    @property
    def statements(self) -> list[CqlAction]:
        return [*self.new_types, *(each for each, _ in self.of_types), *self.of_table]


def plan_alterations(session: Session, wanted: Table, existing: Keyspace) -> Alterations:
    """Compare a planned table with the target's keyspace. If the table is not there, only its types are compared."""
    result, can_alter = Alterations(wanted), not session.capabilities.managed
    found = existing.tables.get(wanted.name)
    if found and not _plan_key(result, found, can_alter=can_alter):
        return result
    others = {column.name: column for column in found.columns} if found else {}
    others |= dict(zip((each.name for each in wanted.primary_key), found.primary_key if found else (), strict=False))
    seen: set[str] = set()
    for column in wanted.columns:
        other = others.get(column.name)
        if other and other.kind is column.kind and same_values(other.type, column.type):
            continue
        if other and (other.kind is not column.kind or not _same_declaration(other.type, column.type)):
            result.obstacles.append(
                f"its column {quote_name(column.name)} is now {declared(column)}, and is {declared(other)} on the "
                "target, which cannot change the type of a column"
            )
            continue
        for wave in types_in_order([replace(wanted, columns=(column,))], wanted.keyspace):
            for user_type in (each for each in wave if each.name not in seen):
                seen.add(user_type.name)
                _plan_type(result, column, user_type, existing.types.get(user_type.name), can_alter=can_alter)
        if found and not other:
            words = f"{quote_name(column.name)} {declared(column)}"
            result.of_table.append(_alter_table(wanted, f"Add the column {words}", f"ADD {words}"))
    return result


def send_alterations(session: Session, alterations: Alterations, deadline: float = DDL_SECONDS) -> str | None:
    """Send the statements, and wait until they have taken effect. Returns why, if the target refuses one."""
    table = alterations.table
    for statement in alterations.new_types:
        for refused in send_types(session, [statement], deadline):
            return f"{_one_line(statement)} {refused.reason}"
    for statement, name in alterations.of_types:

        def is_altered(type_name: str = statement.name, field_name: str = name) -> bool:
            found = _schema(session, table.keyspace).types.get(type_name)
            return found is not None and field_name in _field_names(found)

        if answer := send_until(session, statement, is_altered, deadline):
            return f"{statement.cql} The target answered: {answer}"
    for statement, answer in send_changes(session, alterations.of_table, deadline).items():
        return f"{statement.cql} The target answered: {answer}"
    if not alterations.of_table:
        return None
    for _ in polls(deadline):  # A table on Keyspaces may still be listed as ACTIVE just after a change was accepted.
        found = _schema(session, table.keyspace).tables.get(table.name)
        if found and not any(table_mismatches(table, found)):
            return None
    raise gave_up_waiting(f"the new columns of {table.full_name}", deadline)


def tables_using(existing: Keyspace, type_names: Collection[str]) -> list[str]:
    """Return the names of the tables that use any of these types, however deep inside a column."""
    return sorted(
        name
        for name, table in existing.tables.items()
        if any(_contains(column.type, type_names) for column in table.columns)
    )


def drop_outdated_types(session: Session, tables: Sequence[Table]) -> None:
    """Drop the types that these tables need with other fields, so that they can be created again.

    A type stays as long as a table uses it. The types that contain a dropped one go too.
    """
    if not tables:
        return
    keyspace = tables[0].keyspace
    existing = _schema(session, keyspace)
    outdated = {
        wanted.name
        for wave in types_in_order(tables, keyspace)
        for wanted in wave
        if (found := existing.types.get(wanted.name)) and not same_fields(wanted, found)
    }
    unused = {name for name in outdated if not tables_using(existing, [name])}
    for each in (each for wave in reversed(types_in_order([], keyspace, existing.types.values())) for each in wave):
        if each.name in unused or any(_contains(type, unused) for _, type in each.fields):
            cql = f"DROP TYPE IF EXISTS {_type_name(each)};"

            def is_gone(name: str = each.name) -> bool:
                return name not in _schema(session, keyspace).types

            statement = CqlAction(step=Step.CREATE, subject=each.full_name, summary="Drop the type", cql=cql)
            if answer := send_until(session, statement, is_gone):
                raise IncompleteError(
                    f"The target refused `{cql}` It answered: {answer.rstrip('.')}. Let the target's login drop "
                    "types, or run that statement yourself. Then run this command again."
                )


def _plan_key(result: Alterations, found: Table, *, can_alter: bool) -> bool:
    """Plan the renaming of key columns. Returns False if the keys differ in more than their names and types."""
    wanted = result.table
    layouts = [[(each.kind, each.descending) for each in table.primary_key] for table in (wanted, found)]
    taken = {column.name for column in found.columns}
    renamed = [
        (old, new) for old, new in zip(found.primary_key, wanted.primary_key, strict=False) if old.name != new.name
    ]
    if layouts[0] != layouts[1] or any(new.name in taken for _, new in renamed):
        result.obstacles.append(
            f"its primary key is now {written_key(wanted)}, and is {written_key(found)} on the target"
        )
        return False
    for old, new in ((quote_name(old.name), quote_name(new.name)) for old, new in renamed):
        if can_alter:
            result.of_table.append(_alter_table(wanted, f"Rename the column {old} to {new}", f"RENAME {old} TO {new}"))
        else:
            result.obstacles.append(f"its column {old} is now called {new}, and Keyspaces cannot rename a column")
    return True


def _plan_type(
    result: Alterations, column: Column, wanted: UserType, found: UserType | None, *, can_alter: bool
) -> None:
    """Cells hold their fields by position, so a type can only have gained fields at its end, or have renamed some."""
    if found is None:
        result.new_types.append(type_statement(wanted))
        return
    pairs, added = list(zip(found.fields, wanted.fields, strict=False)), wanted.fields[len(found.fields) :]
    renamed = [(old, new) for (old, _), (new, _) in pairs if old != new]
    fits = (
        len(found.fields) <= len(wanted.fields)
        and all(_same_declaration(_frozen(old), _frozen(new)) for (_, old), (_, new) in pairs)
        and not any(new in _field_names(found) for _, new in renamed)
    )
    if not fits or ((added or renamed) and not can_alter):
        what = [
            *(f"has gained the field {quote_name(name)}" for name, _ in added),
            *(f"now calls its field {quote_name(old)} {quote_name(new)}" for old, new in renamed),
        ]
        why = f"{' and '.join(what)}, and Keyspaces cannot alter a type" if fits else "has other fields on the target"
        result.obstacles.append(
            f"the type {quote_type_name(wanted.name)} of its column {quote_name(column.name)} {why}"
        )
        result.outdated_types.add(wanted.name)
        return
    result.of_types += _alter_type(wanted, renamed, added)


def _alter_type(
    wanted: UserType, renamed: Iterable[tuple[str, str]], added: Iterable[tuple[str, CqlType]]
) -> Iterator[tuple[CqlAction, str]]:
    def statement(summary: str, change: str) -> CqlAction:
        cql = f"ALTER TYPE {_type_name(wanted)} {change};"
        return CqlAction(step=Step.CREATE, subject=wanted.full_name, summary=summary, cql=cql)

    for old, new in renamed:
        before, now = quote_name(old), quote_name(new)
        yield statement(f"Rename the field {before} to {now}", f"RENAME {before} TO {now}"), new
    for name, type in added:
        yield statement(f"Add the field {quote_name(name)} {type}", f"ADD {quote_name(name)} {type}"), name


def _alter_table(table: Table, summary: str, change: str) -> CqlAction:
    cql = f"ALTER TABLE {table.cql_name} {change};"
    return CqlAction(step=Step.CREATE, subject=table.full_name, summary=summary, cql=cql)


def _same_declaration(one: CqlType, other: CqlType) -> bool:
    """Whether two types are declared alike, whatever fields the user types in them have."""

    def shape(each: CqlType) -> tuple[object, ...]:
        return each.name, each.label, each.dimension, () if each.name == "udt" else tuple(map(shape, each.args))

    return one.is_multi_cell == other.is_multi_cell and shape(one) == shape(other)


def _frozen(type: CqlType) -> CqlType:
    return replace(type, frozen=True)


def _contains(type: CqlType, names: Collection[str]) -> bool:
    return any(part.name == "udt" and part.label in names for part in type.walk())


def _field_names(user_type: UserType) -> list[str]:
    return [name for name, _ in user_type.fields]


def _type_name(user_type: UserType) -> str:
    return f"{quote_name(user_type.keyspace)}.{quote_type_name(user_type.name)}"


def _one_line(statement: CqlAction) -> str:
    return " ".join(statement.cql.split())


def _schema(session: Session, keyspace: str) -> Keyspace:
    return target_schema(session, keyspace) or Keyspace(keyspace)
