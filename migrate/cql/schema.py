"""The model of a schema, which is the same whether it was read from a live cluster or from files.

Names are exact and case-sensitive, and carry no quotes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from migrate.cql.quoting import qualified
from migrate.cql.terms import Relation
from migrate.cql.types import CqlType

PLACEHOLDER_KEYSPACE = "default_keyspace"  # holds what a script defines without naming a keyspace
GZIP, POINTER = "gzip", "s3"

# Listed by name, because a user's keyspace may also start with "system" or "dse".
_SYSTEM_KEYSPACES = frozenset(
    """
    system system_auth system_distributed system_schema system_traces system_views system_virtual_schema
    system_accord system_accord_debug system_cluster_metadata system_metrics
    system_auth_v2 system_distributed_everywhere system_replicated_keys system_multiregion_info system_schema_mcs
    cfs cfs_archive dse_advrep dse_analytics dse_audit dse_graph dse_insights dse_insights_local dse_leases dse_perf
    dse_security dse_system dse_system_local dsefs HiveMetaStore OpsCenter solr_admin spark_system system_backups
    data_endpoint_auth datastax_sla
    """.split()  # noqa: SIM905
)


def is_system_keyspace(name: str) -> bool:
    """Whether the keyspace belongs to Cassandra, DSE, ScyllaDB or the service, and so is never migrated."""
    return name in _SYSTEM_KEYSPACES


@dataclass(frozen=True)
class Located:
    """The file and line at which something was read. Both are None if it came from a live cluster."""

    file: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    line: int | None = field(default=None, kw_only=True, compare=False, repr=False)


class ColumnKind(StrEnum):
    PARTITION = "partition_key"
    CLUSTERING = "clustering"
    STATIC = "static"
    REGULAR = "regular"


@dataclass(frozen=True)
class Column:
    name: str
    type: CqlType
    kind: ColumnKind = ColumnKind.REGULAR
    descending: bool = False
    masked: bool = False
    # GZIP if a transform compresses the values, or POINTER if they are the URLs of objects in S3.
    stored_as: str = field(default="", compare=False)
    # Whether its large values are kept in S3, and are null in this column.
    offloaded: bool = field(default=False, compare=False)
    # Whether its decimals are compared by value, so that 19.90 and 19.9 are the same.
    ignores_scale: bool = field(default=False, compare=False)

    @property
    def is_key(self) -> bool:
        return self.kind in (ColumnKind.PARTITION, ColumnKind.CLUSTERING)


@dataclass(frozen=True)
class Table(Located):
    """A table. `columns` starts with the partition key and then the clustering key, each in key order."""

    keyspace: str
    name: str
    columns: tuple[Column, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # by lower-case name: text, numbers, booleans, maps
    compact_storage: bool = False

    def _of(self, kind: ColumnKind) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind is kind)

    @cached_property
    def partition_key(self) -> tuple[Column, ...]:
        return self._of(ColumnKind.PARTITION)

    @cached_property
    def clustering_key(self) -> tuple[Column, ...]:
        return self._of(ColumnKind.CLUSTERING)

    @cached_property
    def statics(self) -> tuple[Column, ...]:
        return self._of(ColumnKind.STATIC)

    @cached_property
    def regulars(self) -> tuple[Column, ...]:
        return self._of(ColumnKind.REGULAR)

    @property
    def primary_key(self) -> tuple[Column, ...]:
        return self.partition_key + self.clustering_key

    @property
    def has_counters(self) -> bool:
        return any(column.type.name == "counter" for column in self.columns)

    @property
    def default_ttl(self) -> int:
        return int(self.options.get("default_time_to_live", 0))

    @property
    def full_name(self) -> str:
        """The unquoted `keyspace.table`, as reports and JSON show it. Use `cql_name` in statements."""
        return f"{self.keyspace}.{self.name}"

    @property
    def cql_name(self) -> str:
        return qualified(self.keyspace, self.name)


@dataclass(frozen=True)
class KeyspaceMember(Located):
    """A named object in a keyspace other than a table: a type, an index, a view, a function or a trigger."""

    keyspace: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.keyspace}.{self.name}"


@dataclass(frozen=True)
class UserType(KeyspaceMember):
    fields: tuple[tuple[str, CqlType], ...]

    @property
    def uses(self) -> set[str]:
        """The user types that the fields name."""
        return {name for _, field_type in self.fields for name in field_type.user_types()}


@dataclass(frozen=True)
class IndexTarget:
    column: str
    part: str = ""  # keys, values, entries or full


@dataclass(frozen=True)
class Index(KeyspaceMember):
    table: str
    targets: tuple[IndexTarget, ...] = ()
    using: str = ""  # the class of a custom index
    # Whether the audit saw queries that use this index, and none of them asks for an exact match.
    ranges_only: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class View(KeyspaceMember):
    table: str
    selected: tuple[str, ...] = ()  # empty for SELECT *
    partition_key: tuple[str, ...] = ()
    clustering_key: tuple[str, ...] = ()
    descending: frozenset[str] = frozenset()
    where: tuple[Relation, ...] = ()  # the conditions, other than IS NOT NULL, that a row must meet
    unordered: frozenset[str] = field(default=frozenset(), compare=False)  # clustering columns with no stated order


@dataclass(frozen=True)
class Function(KeyspaceMember):
    """A user-defined function or aggregate."""

    arguments: tuple[CqlType, ...] = ()

    @property
    def signature(self) -> str:
        """The name with the argument types, which tells overloads apart.

        Arguments are always frozen, so that is omitted.
        """
        return f"{self.name}({', '.join(str(replace(argument, frozen=False)) for argument in self.arguments)})"


@dataclass(frozen=True)
class Trigger(KeyspaceMember):
    table: str
    using: str = ""


@dataclass
class Keyspace:
    name: str
    replication: Mapping[str, str] = field(default_factory=dict)
    durable_writes: bool = True
    types: dict[str, UserType] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    indexes: dict[str, Index] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)  # by signature
    aggregates: dict[str, Function] = field(default_factory=dict)  # by signature
    triggers: dict[tuple[str, str], Trigger] = field(default_factory=dict)  # by table and name
    file: str | None = field(default=None, compare=False, repr=False)
    line: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class ScriptProblem(Located):
    """A part of a script that could not be parsed or applied."""

    message: str
    is_prose: bool = False  # a title, or a program's commands or output, rather than a broken statement


@dataclass
class Schema:
    keyspaces: dict[str, Keyspace] = field(default_factory=dict)
    problems: list[ScriptProblem] = field(default_factory=list)

    def tables(self) -> list[Table]:
        return [table for keyspace in self.keyspaces.values() for table in keyspace.tables.values()]

    def counts(self) -> dict[str, int]:
        keyspaces = self.keyspaces.values()
        return {
            "tables": sum(len(keyspace.tables) for keyspace in keyspaces),
            "types": sum(len(keyspace.types) for keyspace in keyspaces),
            "indexes": sum(len(keyspace.indexes) for keyspace in keyspaces),
            "views": sum(len(keyspace.views) for keyspace in keyspaces),
            "functions": sum(len(keyspace.functions) + len(keyspace.aggregates) for keyspace in keyspaces),
        }
