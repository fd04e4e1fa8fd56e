"""Rewrites the source's schema as DDL that Amazon Keyspaces accepts, and lists the features that are dropped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any

from migrate.cql import ddl
from migrate.cql.schema import Keyspace, Table, UserType
from migrate.errors import InputError

SINGLE_REGION = {"class": "SingleRegionStrategy"}
_HONOURED_OPTIONS = ("default_time_to_live", "comment")
_SERVICE_OPTIONS = frozenset({*_HONOURED_OPTIONS, "cdc", "custom_properties", "autoscaling_settings", "tags"})


@dataclass(frozen=True)
class DroppedFeature:
    """Something in the source's schema that is not created on the target, with the reason."""

    object: str
    what: str
    why: str


def target_table(table: Table, keyspace: str) -> Table:
    """Return the table without the options and masks that Keyspaces lacks. Its keys, order and types are unchanged."""
    options = {name: table.options[name] for name in _HONOURED_OPTIONS if table.options.get(name)}
    columns = tuple(replace(column, masked=False) if column.masked else column for column in table.columns)
    return replace(table, keyspace=keyspace, columns=columns, options=options, compact_storage=False)


def types_in_order(tables: Iterable[Table], keyspace: str, others: Iterable[UserType] = ()) -> list[list[UserType]]:
    """Return the user types that the tables use, and `others`, in groups that each depend only on earlier groups.

    The types are moved to `keyspace`. Those in one group can be created at the same time.
    """
    types = {other.name: replace(other, keyspace=keyspace) for other in others}
    roots = [column.type for table in tables for column in table.columns]
    roots += [field_type for other in types.values() for _, field_type in other.fields]
    for part in (part for root in roots for part in root.walk() if part.name == "udt"):
        if part.is_undefined:
            raise InputError(f"The type {part.label!r} is used in {keyspace} but not defined. Add its CREATE TYPE.")
        if part.label not in types:
            types[part.label] = UserType(keyspace, part.label, tuple(zip(part.fields, part.args, strict=True)))

    sorter = TopologicalSorter({name: user_type.uses for name, user_type in types.items()})
    sorter.prepare()
    groups = []
    while ready := sorted(sorter.get_ready()):
        groups.append([types[name] for name in ready])
        sorter.done(*ready)
    return groups


def replication_in(regions: Sequence[str]) -> Mapping[str, str]:
    """Return the replication setting of a keyspace in these AWS Regions. With fewer than two it is single-Region."""
    return {"class": "NetworkTopologyStrategy", **dict.fromkeys(regions, "3")} if len(regions) > 1 else SINGLE_REGION


def keyspace_ddl(name: str, replication: Mapping[str, str] | None = None) -> str:
    return ddl.create_keyspace(Keyspace(name, SINGLE_REGION if replication is None else replication))


def type_ddl(user_type: UserType) -> str:
    return ddl.create_type(user_type)


def table_ddl(table: Table, properties: Mapping[str, Mapping[str, object]] | None = None) -> str:
    """Format CREATE TABLE, with `properties` as CUSTOM_PROPERTIES.

    Without them, Cassandra accepts the statement too.
    """
    if properties:
        table = replace(table, options={**table.options, "custom_properties": properties})
    return ddl.create_table(table)


def dropped(keyspace: Keyspace) -> list[DroppedFeature]:
    """Everything in the keyspace that the rewrite does not carry over."""
    return [
        *_dropped_objects(keyspace),
        *(item for table in keyspace.tables.values() for item in _dropped_from(table)),
        *_dropped_settings(keyspace),
    ]


def has_cdc(options: Mapping[str, Any]) -> bool:
    cdc = options.get("cdc")
    enabled = cdc.get("enabled") if isinstance(cdc, Mapping) else cdc  # ScyllaDB uses a map
    return str(enabled).lower() == "true"


def tuning_options(settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the names of the storage options, such as compaction, that any of these tables sets."""
    return sorted({name for options in settings for name in options} - _SERVICE_OPTIONS)


def _dropped_objects(keyspace: Keyspace) -> Iterator[DroppedFeature]:
    for index in keyspace.indexes.values():
        yield DroppedFeature(index.full_name, f"index on {index.table}", "Keyspaces has no indexes")
    for view in keyspace.views.values():
        yield DroppedFeature(
            view.full_name, f"materialized view of {view.table}", "Keyspaces has no materialized views"
        )
    for function in keyspace.functions.values():
        yield DroppedFeature(function.full_name, f"function {function.signature}", "Keyspaces runs no user code")
    for aggregate in keyspace.aggregates.values():
        yield DroppedFeature(aggregate.full_name, f"aggregate {aggregate.signature}", "Keyspaces has no aggregates")
    for trigger in keyspace.triggers.values():
        yield DroppedFeature(trigger.full_name, f"trigger on {trigger.table}", "Keyspaces has no triggers")


def _dropped_from(table: Table) -> Iterator[DroppedFeature]:
    if table.compact_storage:
        yield DroppedFeature(table.full_name, "COMPACT STORAGE", "it becomes an ordinary table with the same columns")
    if has_cdc(table.options):
        yield DroppedFeature(table.full_name, "cdc", "on Keyspaces it would start a stream, which is billed")
    if masked := [column.name for column in table.columns if column.masked]:
        yield DroppedFeature(
            table.full_name, f"masks on {', '.join(masked)}", "Keyspaces shows every reader the real values"
        )


def _dropped_settings(keyspace: Keyspace) -> Iterator[DroppedFeature]:
    if keyspace.replication and keyspace.replication != SINGLE_REGION:
        what = f"replication {ddl.literal(keyspace.replication)}"
        yield DroppedFeature(keyspace.name, what, "Keyspaces keeps three copies in one Region")
    if not keyspace.durable_writes:
        yield DroppedFeature(keyspace.name, "durable_writes = false", "every write to Keyspaces is durable")
    if options := tuning_options(table.options for table in keyspace.tables.values()):
        yield DroppedFeature(keyspace.name, f"table options {', '.join(options)}", "Keyspaces manages storage itself")
