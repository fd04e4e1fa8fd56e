"""The one schema model, whether it came from a live cluster or from files. Names are exact, without quotes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from migrate.cql.quoting import qualified
from migrate.cql.types import CqlType


class Kind(StrEnum):
    PARTITION = "partition_key"
    CLUSTERING = "clustering"
    STATIC = "static"
    REGULAR = "regular"


@dataclass(frozen=True)
class Column:
    name: str
    type: CqlType
    kind: Kind = Kind.REGULAR
    descending: bool = False
    masked: bool = False


@dataclass(frozen=True)
class Table:
    """`columns` starts with the partition key and then the clustering key, each in key order."""

    keyspace: str
    name: str
    columns: tuple[Column, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # by lower-case name: text, numbers, booleans, maps
    compact_storage: bool = False

    def _of(self, kind: Kind) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind is kind)

    @cached_property
    def partition_key(self) -> tuple[Column, ...]:
        return self._of(Kind.PARTITION)

    @cached_property
    def clustering_key(self) -> tuple[Column, ...]:
        return self._of(Kind.CLUSTERING)

    @cached_property
    def statics(self) -> tuple[Column, ...]:
        return self._of(Kind.STATIC)

    @cached_property
    def regulars(self) -> tuple[Column, ...]:
        return self._of(Kind.REGULAR)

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
        """The name in reports and JSON."""
        return f"{self.keyspace}.{self.name}"

    @property
    def cql_name(self) -> str:
        return qualified(self.keyspace, self.name)


@dataclass(frozen=True)
class UserType:
    keyspace: str
    name: str
    fields: tuple[tuple[str, CqlType], ...]


@dataclass
class Keyspace:
    name: str
    replication: Mapping[str, str] = field(default_factory=dict)
    durable_writes: bool = True
    types: dict[str, UserType] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)


@dataclass
class Schema:
    keyspaces: dict[str, Keyspace] = field(default_factory=dict)
