"""Checking that the tables which already exist on the target can hold the rows that would be copied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from migrate.cluster.session import Session
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Column, ColumnKind, Keyspace, Table, UserType
from migrate.cql.types import CqlType
from migrate.errors import InputError
from migrate.plan.table_plan import TablePlan
from migrate.target.catalog import TableState, table_states, target_schema


def declared(column: Column) -> str:
    return f"{column.type} STATIC" if column.kind is ColumnKind.STATIC else str(column.type)


def written_key(table: Table) -> str:
    partition = ", ".join(quote_name(column.name) for column in table.partition_key)
    clustering = (quote_name(column.name) + " DESC" * column.descending for column in table.clustering_key)
    return f"({', '.join([f'({partition})', *clustering])})"


def same_values(one: CqlType, other: CqlType) -> bool:
    """Whether a cell means the same under both. Servers differ in where they spell out `frozen` inside a type."""

    def shape(each: CqlType) -> tuple[object, ...]:
        label = each.label if each.name == "custom" else ""
        return each.name, label, each.fields, each.dimension, tuple(map(shape, each.args))

    return one.is_multi_cell == other.is_multi_cell and shape(one) == shape(other)


def same_fields(one: UserType, other: UserType) -> bool:
    """Whether two user types have the same fields in the same order, which matters as cells are copied as bytes."""
    return len(one.fields) == len(other.fields) and all(
        name == other_name and same_values(replace(field, frozen=True), replace(other_field, frozen=True))
        for (name, field), (other_name, other_field) in zip(one.fields, other.fields, strict=True)
    )


def table_mismatches(wanted: Table, found: Table) -> Iterator[str]:
    """Yield a clause for each reason why the table that was found cannot hold the rows of the wanted one."""
    if written_key(found) != written_key(wanted):
        yield f"its primary key is {written_key(found)}, and should be {written_key(wanted)}"
        return
    columns = {column.name: column for column in found.columns}
    for column in wanted.columns:
        if (other := columns.get(column.name)) is None:
            yield f"it lacks the column {quote_name(column.name)} {declared(column)}"
        elif other.kind is not column.kind or not same_values(other.type, column.type):
            same_words = declared(other) == declared(column)
            difference = "but a user type in it has other fields" if same_words else f"not {declared(column)}"
            yield f"{quote_name(column.name)} is {declared(other)}, {difference}"


def _mismatches(plan: TablePlan, existing: Keyspace, states: Mapping[str, TableState]) -> Iterator[str]:
    wanted = plan.target
    if (found := existing.tables.get(wanted.name)) is None:
        return
    yield from table_mismatches(wanted, found)
    if plan.client_timestamps and wanted.name in states and not states[wanted.name].client_timestamps:
        yield (
            f"dual_writes needs client-side timestamps: ALTER TABLE {wanted.cql_name} "
            "WITH CUSTOM_PROPERTIES = {'client_side_timestamps': {'status': 'enabled'}}"
        )


def check_matches(session: Session, plans: Sequence[TablePlan]) -> None:
    """Raise an InputError if an existing table cannot hold its planned rows. Extra columns do no harm."""
    if not plans or not (existing := target_schema(session, plans[0].target.keyspace)):
        return
    states = table_states(session, existing.name)
    mismatches = [
        f"  {plan.target.full_name}: {mismatch}" for plan in plans for mismatch in _mismatches(plan, existing, states)
    ]
    if mismatches:
        advice = (
            "If the source's schema or the transforms have changed since the copy began, run `sync --once`, which "
            "alters the target or says what to do. Otherwise alter or drop those tables, or choose another "
            "--target-keyspace."
        )
        raise InputError("\n".join(["Tables on the target do not match what would be copied:", *mismatches, advice]))
