"""`create`: the keyspace, its types and its tables on the target, each ready for use."""

from dataclasses import replace
from functools import partial

from migrate.cql.schema import Keyspace, UserType
from migrate.errors import InputError
from migrate.keyspaces.rewrite import Dropped, dropped, type_ddl, types_in_order
from migrate.load.catalog import (
    DDL_SECONDS,
    DELETING,
    check_matches,
    same_values,
    table_states,
    target_schema,
    wait_active,
)
from migrate.load.create import create_keyspace, create_tables, create_types, keyspace_statement, table_statement
from migrate.load.refusals import refusals, refused_objects
from migrate.report.create import CreateResult
from migrate.state.created import record_created
from migrate.steps.context import Migration


def create(migration: Migration, *, dry_run: bool = False, deadline: float = DDL_SECONDS) -> CreateResult:
    """Creates what is missing and can be created. `deadline` is how many seconds any one object may take."""
    plans, target, keyspace = migration.plans, migration.target, migration.playbook.target_keyspace
    refused = refused_objects(target, plans)
    refused_names = {each.name for each in refused}
    if keyspace in refused_names:
        return CreateResult(keyspace, dry_run, [], [], [], refused, [])
    plans = [plan for plan in plans if plan.target.full_name not in refused_names]

    present = {name for name, state in table_states(target, keyspace).items() if state.status != DELETING}
    existing = [plan for plan in plans if plan.target.name in present]
    new = [plan for plan in plans if plan.target.name not in present]
    if not dry_run:
        wait_active(target, keyspace, [plan.target.name for plan in existing], deadline)
    check_matches(target, existing)

    found = target_schema(target, keyspace)
    spare_types, dropped_types = _spare_types(migration)
    waves = _missing_types(types_in_order([plan.target for plan in new], keyspace, spare_types), found)
    statements = [] if found else [keyspace_statement(target, keyspace)]
    statements += [type_ddl(each) for wave in waves for each in wave]
    statements += [table_statement(target, plan) for plan in new]

    if not dry_run:
        if not found:
            migration.notify(f"Creating the keyspace {keyspace}")
            create_keyspace(target, keyspace, deadline)
        for wave in waves:
            migration.notify(f"Creating types: {', '.join(each.name for each in wave)}")
            refused += create_types(target, wave, deadline)
        if new:
            migration.notify(f"Creating {len(new)} {'table' if len(new) == 1 else 'tables'} in {keyspace}")
            record = partial(record_created, migration.directory, target.endpoint.identity)
            refused += create_tables(target, new, record, deadline)

    refused_names = {each.name for each in refused}
    return CreateResult(
        keyspace,
        dry_run,
        statements,
        created=[plan.target.full_name for plan in new if plan.target.full_name not in refused_names],
        existing=[plan.target.full_name for plan in existing],
        refused=refused,
        dropped=_dropped(migration) + dropped_types,
    )


def _spare_types(migration: Migration) -> tuple[list[UserType], list[Dropped]]:
    """The types that no table uses. They move with a whole keyspace if they can, but never hold up its tables."""
    source = migration.keyspace
    if migration.playbook.only_tables:
        return [], []
    used = {each.name for wave in types_in_order(source.tables.values(), source.name) for each in wave}
    kept, left = [], []
    for spare in (each for each in source.types.values() if each.name not in used):
        needed = (each for wave in types_in_order([], source.name, [spare]) for each in wave)
        if findings := [finding for each in needed for finding in refusals(migration.target, each)]:
            left.append(Dropped(spare.full_name, "type that no table uses", findings[0].message))
        else:
            kept.append(spare)
    return kept, left


def _missing_types(waves: list[list[UserType]], found: Keyspace | None) -> list[list[UserType]]:
    """A type that exists must have the same fields in the same order, since cells are copied as they are stored."""
    existing = found.types if found else {}
    for wanted in (each for wave in waves for each in wave):
        if (other := existing.get(wanted.name)) and not _same_fields(wanted, other):
            raise InputError(
                f"The type {wanted.full_name} exists on the target with other fields. Drop it there, or choose "
                f"another --target-keyspace. It should be:\n{type_ddl(wanted)}"
            )
    return [missing for wave in waves if (missing := [each for each in wave if each.name not in existing])]


def _same_fields(one: UserType, other: UserType) -> bool:
    return len(one.fields) == len(other.fields) and all(
        name == other_name and same_values(replace(field, frozen=True), replace(other_field, frozen=True))
        for (name, field), (other_name, other_field) in zip(one.fields, other.fields, strict=True)
    )


def _dropped(migration: Migration) -> list[Dropped]:
    """Of the planned tables alone."""
    source = migration.keyspace
    names = {plan.source.name for plan in migration.plans}
    return dropped(
        replace(
            source,
            tables={name: table for name, table in source.tables.items() if name in names},
            indexes={name: each for name, each in source.indexes.items() if each.table in names},
            views={name: each for name, each in source.views.items() if each.table in names},
            triggers={name: each for name, each in source.triggers.items() if each.table in names},
        )
    )
