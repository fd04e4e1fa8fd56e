"""Builds schema changes as the rules of ddl.lark match."""

import re
from collections.abc import Mapping
from typing import Any

from lark import Token, v_args

from migrate.cql import statements as s
from migrate.cql.schema import Column, ColumnKind, IndexTarget
from migrate.cql.statements import PrimaryKey, Properties, QualifiedName
from migrate.cql.syntax.build_dml import DmlBuilder
from migrate.cql.syntax.lexer import CqlSyntaxError
from migrate.cql.terms import (
    Identifier,
    ListLiteral,
    Literal,
    LiteralKind,
    MapLiteral,
    SetLiteral,
    Term,
    UserTypeLiteral,
    columns_in,
)
from migrate.cql.types import CqlType

_SEARCH_INDEX_CLASS = "com.datastax.bdp.search.solr.Cql3SolrSecondaryIndex"
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")
_DROP_KINDS = {"columnfamily": "table", "materialized": "view"}

TypedNames = tuple[tuple[str, CqlType], ...]


@v_args(inline=True)
class StatementBuilder(DmlBuilder):
    # Each part of a WITH clause becomes a `Properties` of its own, and `properties` merges them.

    def option(self, name: str, term: Term) -> Properties:
        value = _option_value(term)
        if name == "default_time_to_live":
            if not _WHOLE_NUMBER.fullmatch(str(value)):
                raise CqlSyntaxError("default_time_to_live must be a whole number of seconds")
            value = int(value)
        elif name in ("replication", "tags", "custom_properties", "autoscaling_settings"):
            value = _map(term, name)
        return Properties({name: value})

    def clustering_order(self, *orderings: s.Ordering) -> Properties:
        return Properties(order=tuple((ordering.column, ordering.descending) for ordering in orderings))

    def compact_storage(self) -> Properties:
        return Properties(compact_storage=True)

    def graph_label(self, *_: object) -> Properties:
        return Properties({"graph_label": True})

    def properties(self, *parts: Properties) -> Properties:
        return Properties(
            {name: value for part in parts for name, value in part.options.items()},
            tuple(entry for part in parts for entry in part.order),
            any(part.compact_storage for part in parts),
        )

    def set_options(self, *parts: Properties) -> s.SetOptions:
        return s.SetOptions(self.properties(*parts).options)

    def add_tags(self, tags: Term) -> s.AddTags:
        return s.AddTags(_map(tags, "TAGS"))

    def drop_tags(self, tags: Term) -> s.DropTags:
        return s.DropTags(_map(tags, "TAGS"))

    def create_keyspace(self, if_not_exists: bool, name: str, properties: Properties) -> s.Statement:
        return s.CreateKeyspace(name, properties.options, if_not_exists)

    def alter_keyspace(self, if_exists: bool, name: str, change: s.SetOptions | s.AddTags | s.DropTags) -> s.Statement:
        if isinstance(change, s.SetOptions):
            return s.AlterKeyspace(name, change.options, if_exists=if_exists)
        return s.AlterKeyspace(name, tags=change, if_exists=if_exists)

    def drop_keyspace(self, if_exists: bool, name: str) -> s.Statement:
        return s.DropKeyspace(name, if_exists)

    def column(self, name: str, cql_type: CqlType, static: bool, masked: bool) -> Column:
        return Column(name, cql_type, ColumnKind.STATIC if static else ColumnKind.REGULAR, masked=masked)

    def key_column(self, column: Column) -> tuple[Column, PrimaryKey]:
        return column, PrimaryKey((column.name,))

    def primary_key(self, partition: tuple[str, ...], *clustering: str) -> PrimaryKey:
        return PrimaryKey(partition, clustering)

    def create_table(self, if_not_exists: bool, table: QualifiedName, *rest: Any) -> s.Statement:
        parts = [part for item in rest[:-1] for part in (item if isinstance(item, tuple) else (item,))]
        columns = tuple(part for part in parts if isinstance(part, Column))
        keys = tuple(part for part in parts if isinstance(part, PrimaryKey))
        return s.CreateTable(table, columns, keys, rest[-1], if_not_exists)

    def alter_table(self, if_exists: bool, table: QualifiedName, change: s.TableChange) -> s.Statement:
        return s.AlterTable(table, change, if_exists)

    def restore_table(self, table: QualifiedName, source: QualifiedName, properties: Properties) -> s.Statement:
        return s.RestoreTable(table, source, properties.options)

    def add_columns(self, _if_not_exists: bool, *columns: Column) -> s.TableChange:
        return s.AddColumns(columns)

    def drop_columns(self, _if_exists: bool, names: tuple[str, ...], _using: object) -> s.TableChange:
        return s.DropColumns(names)

    def rename_columns(self, _if_exists: bool, *names: str) -> s.TableChange:
        return s.RenameColumns(tuple(zip(names[::2], names[1::2], strict=True)))

    def retype_column(self, _if_exists: bool, name: str, cql_type: CqlType) -> s.TableChange:
        return s.RetypeColumn(name, cql_type)

    def add_mask(self, _if_exists: bool, name: str, *_function: Term) -> s.TableChange:
        return s.MaskColumn(name, masked=True)

    def drop_mask(self, _if_exists: bool, name: str) -> s.TableChange:
        return s.MaskColumn(name, masked=False)

    def drop_compact_storage(self) -> s.TableChange:
        return s.DropCompactStorage()

    def create_type(self, if_not_exists: bool, name: QualifiedName, *fields: tuple[str, CqlType]) -> s.Statement:
        return s.CreateType(name, fields, if_not_exists)

    def alter_type(self, if_exists: bool, name: QualifiedName, change: s.TypeChange) -> s.Statement:
        return s.AlterType(name, change, if_exists)

    def target(self, column: str) -> tuple[IndexTarget, ...]:
        return (IndexTarget(column),)

    def partial_target(self, part: str, column: str) -> tuple[IndexTarget, ...]:
        return (IndexTarget(column, part),)

    def local_target(self, partition_key: tuple[str, ...]) -> tuple[IndexTarget, ...]:
        return tuple(map(IndexTarget, partition_key))

    def create_index(
        self, if_not_exists: bool, name: QualifiedName | None, table: QualifiedName, *rest: Any
    ) -> s.Statement:
        groups, using, _properties = rest
        targets = tuple(target for group in groups for target in group)
        return s.CreateIndex(name.name if name else None, table, targets, using or "", if_not_exists)

    def create_search_index(self, if_not_exists: bool, table: QualifiedName, *_: Token) -> s.Statement:
        targets = (IndexTarget("solr_query"),)
        return s.CreateIndex(_search_index(table).name, table, targets, _SEARCH_INDEX_CLASS, if_not_exists)

    def drop_search_index(self, if_exists: bool, table: QualifiedName, *_: Token) -> s.Statement:
        return s.Drop("index", _search_index(table), if_exists)

    def create_view(
        self, if_not_exists: bool, name: QualifiedName, selectors: tuple[s.Selector, ...], *rest: Any
    ) -> s.Statement:
        table, where, key, properties = rest
        keyspace = name.keyspace or table.keyspace  # a view lives beside its table
        selected = tuple(column for selector in selectors for column in columns_in(selector.term))
        return s.CreateView(
            QualifiedName(keyspace, name.name),
            QualifiedName(keyspace, table.name),
            selected,
            key,
            properties,
            if_not_exists,
            where,
        )

    def alter_view(self, _if_exists: bool, name: QualifiedName, _options: s.SetOptions) -> s.Statement:
        return s.AlterView(name)

    def create_function(
        self, _if_not_exists: bool, name: QualifiedName, parameters: TypedNames, *_: object
    ) -> s.Statement:
        return s.CreateFunction(name, tuple(cql_type for _, cql_type in parameters))

    def create_aggregate(
        self, _if_not_exists: bool, name: QualifiedName, types: tuple[CqlType, ...], *_: object
    ) -> s.Statement:
        return s.CreateFunction(name, types, is_aggregate=True)

    def create_trigger(self, _if_not_exists: bool, name: str, table: QualifiedName, using: str) -> s.Statement:
        return s.CreateTrigger(name, table, using)

    def drop_trigger(self, _if_exists: bool, name: str, table: QualifiedName) -> s.Statement:
        return s.DropTrigger(name, table)

    def droppable(self, keyword: Token, *_: Token) -> str:
        return _DROP_KINDS.get(keyword.lower(), keyword.lower())

    def drop(
        self, kind: str, if_exists: bool, name: QualifiedName, arguments: tuple[CqlType, ...] | None
    ) -> s.Statement:
        return s.Drop(kind, name, if_exists, arguments)

    def access_control(self, *tokens: Token) -> s.Statement:
        return s.AccessControl(_keywords(tokens))

    def command(self, *tokens: Token) -> s.Statement:
        words = (token.upper() for token in tokens if token.type == "ANY" and token.isidentifier())
        verb = _keywords(tokens)
        return s.Command(verb, () if verb == "LOGIN" else tuple(words))


def _keywords(tokens: tuple[Token, ...]) -> str:
    return " ".join(token.type for token in tokens if token.type != "ANY")


def _search_index(table: QualifiedName) -> QualifiedName:
    prefix = f"{table.keyspace}_" if table.keyspace else ""
    return QualifiedName(table.keyspace, f"{prefix}{table.name}_solr_query_index")


def _option_value(term: Term) -> Any:
    match term:
        case Literal(LiteralKind.INTEGER, text) if _WHOLE_NUMBER.fullmatch(text):
            return int(text)
        case Literal(LiteralKind.FLOAT, text):
            return float(text)
        case Literal(LiteralKind.BOOLEAN, text):
            return text == "true"
    return _map_value(term)


def _map_value(term: Term) -> Any:
    """Inside a map, numbers and booleans are text, as they are in a server's schema tables."""
    match term:
        case Literal(_, text) | Identifier(text):
            return text
        case SetLiteral(()):
            return {}
        case ListLiteral(racks):  # ScyllaDB can list a data centre's racks, each of which holds one replica
            return str(len(racks))
        case MapLiteral(entries):
            return {str(_map_value(key)): _map_value(value) for key, value in entries}
        case UserTypeLiteral(fields):
            return {key: _map_value(value) for key, value in fields}
    raise CqlSyntaxError("an option's value must be a constant or a map")


def _map(term: Term, what: str) -> Mapping[str, Any]:
    value = _map_value(term)
    if not isinstance(value, dict):
        raise CqlSyntaxError(f"{what} must be a map, as in {{'key': 'value'}}")
    return value
