"""The service's system tables: their definitions, their rows, and SELECT statements on them.

The proxy answers these queries itself. If they reached the backend, drivers would learn its address and bypass the
proxy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any
from uuid import NAMESPACE_DNS, uuid1, uuid5

from migrate.cql import statements as s
from migrate.cql import terms as t
from migrate.cql.ddl import literal
from migrate.cql.definitions import table_of
from migrate.cql.parser import parse_statement
from migrate.cql.schema import ColumnKind, Keyspace, Table
from migrate.cql.statements import CreateTable, QualifiedName
from migrate.cql.types import CqlType
from migrate.rehearsal.protocol import replies
from migrate.rehearsal.protocol.replies import ClientReply, ColumnSpecs, RefusalError
from migrate.rehearsal.schema.catalog import CREATING, UPDATING, ObjectKey, SchemaCatalog, TableEntry
from migrate.rehearsal.schema.regions import regions_of
from migrate.rehearsal.schema.settings import OPERATIONS
from migrate.rehearsal.statements.values import Values, compared_values, markers, term_bytes, value_bytes

_MAP, _LIST = "frozen<map<text, text>>", "frozen<list<text>>"
_NODE = "data_center text, rack text, host_id uuid, release_version text, rpc_address inet, schema_version uuid"
_KEYSPACES = f"keyspace_name text PRIMARY KEY, durable_writes boolean, replication {_MAP}"
_TABLES = f"""keyspace_name text, table_name text, bloom_filter_fp_chance double, caching {_MAP}, cdc boolean,
    comment text, compaction {_MAP}, compression {_MAP}, crc_check_chance double, dclocal_read_repair_chance double,
    default_time_to_live int, extensions frozen<map<text, blob>>, flags frozen<set<text>>, gc_grace_seconds int,
    id uuid, max_index_interval int, memtable_flush_period_in_ms int, min_index_interval int,
    read_repair_chance double, speculative_retry text, PRIMARY KEY (keyspace_name, table_name)"""
_COLUMNS = """keyspace_name text, table_name text, column_name text, clustering_order text, column_name_bytes blob,
    kind text, position int, type text, PRIMARY KEY (keyspace_name, table_name, column_name)"""
_TYPES = f"""keyspace_name text, type_name text, field_names {_LIST}, field_types {_LIST},
    PRIMARY KEY (keyspace_name, type_name)"""

_DEFINITIONS = {
    "system.local": f"""key text PRIMARY KEY, bootstrapped text, broadcast_address inet, cluster_name text,
        cql_version text, listen_address inet, native_protocol_version text, partitioner text, tokens set<text>,
        {_NODE}""",
    "system.peers": f"peer inet PRIMARY KEY, preferred_ip inet, tokens set<text>, {_NODE}",
    "system_schema.keyspaces": _KEYSPACES,
    "system_schema.tables": _TABLES,
    "system_schema.columns": _COLUMNS,
    "system_schema.types": _TYPES,
    "system_schema_mcs.keyspaces": _KEYSPACES,
    "system_schema_mcs.tables": f"""status text, creation_time timestamp, latest_stream_arn text,
        custom_properties frozen<map<text, {_MAP}>>, cdc_specification {_MAP}, {_TABLES}""",
    "system_multiregion_info.keyspaces": """keyspace_name text, region text, status text,
        tables_replication_progress text, PRIMARY KEY (keyspace_name, region)""",
    "system_multiregion_info.tables": """keyspace_name text, table_name text, region text, status text,
        PRIMARY KEY (keyspace_name, table_name, region)""",
    "system_schema_mcs.columns": _COLUMNS,
    "system_schema_mcs.types": f"""status text, max_nesting_depth bigint, last_modified_timestamp timestamp,
        direct_referring_tables frozen<set<text>>, direct_parent_types frozen<set<text>>, {_TYPES}""",
    "system_schema_mcs.tags": f"""resource_id text PRIMARY KEY, keyspace_name text, resource_name text,
        resource_type text, tags {_MAP}""",
    "system_schema_mcs.autoscaling": """keyspace_name text, table_name text,
        provisioned_read_capacity_autoscaling_update text, provisioned_write_capacity_autoscaling_update text,
        PRIMARY KEY (keyspace_name, table_name)""",
}
# A query of these tables must restrict all the columns of at least one of the sets.
_REQUIRED_COLUMNS = {
    "system_schema_mcs.tags": ({"resource_id"}, {"keyspace_name", "resource_name"}, {"keyspace_name", "resource_type"}),
    "system_schema_mcs.autoscaling": ({"keyspace_name", "table_name"},),
}
# Drivers and tools read these, and they are always empty.
_EMPTY = {
    "system.size_estimates": """keyspace_name text, table_name text, range_start text, range_end text,
        mean_partition_size bigint, partitions_count bigint""",
    "system.prepared_statements": "keyspace_name text, prepared_id blob, logged_keyspace text, query_string text",
    "system_schema_mcs.tables_history": f"""keyspace_name text, table_name text, event_time timestamp,
        creation_time timestamp, custom_properties frozen<map<text, {_MAP}>>, event text""",
    "system_schema.indexes": f"keyspace_name text, table_name text, index_name text, kind text, options {_MAP}",
    "system_schema.triggers": f"keyspace_name text, table_name text, trigger_name text, options {_MAP}",
    "system_schema.views": "keyspace_name text, view_name text, base_table_name text",
    "system_schema.functions": f"keyspace_name text, function_name text, argument_types {_LIST}",
    "system_schema.aggregates": f"keyspace_name text, aggregate_name text, argument_types {_LIST}",
}
SYSTEM_KEYSPACES = {name.partition(".")[0] for name in _DEFINITIONS}


def system_table(name: QualifiedName) -> Table | None:
    if str(name) in _EMPTY:
        return _defined(f"{name} ({_EMPTY[str(name)]}, PRIMARY KEY (keyspace_name))")
    return _defined(f"{name} ({_DEFINITIONS[str(name)]})") if str(name) in _DEFINITIONS else None


def all_system_tables() -> list[Table]:
    return list(filter(None, (system_table(QualifiedName(*name.split("."))) for name in sorted(_DEFINITIONS | _EMPTY))))


@cache
def _defined(definition: str) -> Table:
    statement = parse_statement(f"CREATE TABLE {definition}")
    assert isinstance(statement, CreateTable)
    return table_of(statement)


def is_empty(name: QualifiedName) -> bool:
    return str(name) in _EMPTY


def describes_schema(name: QualifiedName) -> bool:
    """Whether the table's rows depend on the schema, which must then be read again before answering."""
    return str(name) in _DEFINITIONS and name.keyspace != "system"


SystemRow = dict[str, Any]  # values as JSON holds them; a missing column is null

_THREE_REPLICAS = {"class": "org.apache.cassandra.locator.SimpleStrategy", "replication_factor": "3"}
_LOCAL = {"class": "org.apache.cassandra.locator.LocalStrategy"}
_NO_TUNING: SystemRow = {name: {} for name in ("caching", "compaction", "compression", "extensions")}
_DEFAULT_PROPERTIES = {
    "capacity_mode": {"throughput_mode": "PAY_PER_REQUEST"},
    "encryption_specification": {"encryption_type": "AWS_OWNED_KMS_KEY"},
    "point_in_time_recovery": {"status": "disabled"},
}


@dataclass(frozen=True)
class SystemRows:
    """Generates the rows of the system tables from the catalog."""

    catalog: SchemaCatalog
    warm_units: Callable[[TableEntry, str], int]  # gives a table's warm throughput for "read" or "write"
    region: str
    partitioner: str
    addresses: Sequence[str]  # the addresses that the proxy listens on

    def rows(self, name: QualifiedName, connected_to: str) -> Iterator[SystemRow]:
        """Yields all rows of a system table. `connected_to` is the address at which the client reached the proxy."""
        if is_empty(name):
            return
        if name.keyspace == "system":
            # A proxy that listens on 0.0.0.0 is reached at an address that is not in the list.
            nodes = self.addresses if connected_to in self.addresses else [connected_to]
            local = name.name == "local"
            yield from (self._node(address, nodes) for address in nodes if (address == connected_to) == local)
            return
        if name.keyspace == "system_schema":
            yield from _own_schema(name.name)
        for keyspace in sorted(self.catalog.schema.keyspaces.values(), key=lambda keyspace: keyspace.name):
            entries = filter(None, (self.catalog.tables.get((keyspace.name, each)) for each in sorted(keyspace.tables)))
            match name.name:
                case "keyspaces" if name.keyspace == "system_multiregion_info":
                    yield from self._regions(keyspace.name)
                case "tables" if name.keyspace == "system_multiregion_info":
                    for entry, row in product(entries, self._regions(keyspace.name)):
                        status = CREATING if row["status"] == "Creating" else self._table(entry)["status"]
                        yield row | {"table_name": entry.table.name, "status": status}
                # A keyspace has no status: it is ready once the service's own table lists it. Drivers read the other
                # table once, straight after the CREATE.
                case "keyspaces" if name.keyspace == "system_schema" or not self._is_creating(keyspace):
                    replication = self.catalog.keyspace_settings[keyspace.name].replication or _THREE_REPLICAS
                    yield {"keyspace_name": keyspace.name, "durable_writes": True, "replication": replication}
                case "tables":
                    yield from map(self._table, entries)
                case "columns":
                    yield from (row for entry in entries for row in _columns(entry.table))
                case "types":
                    yield from (self._type(keyspace, each) for each in sorted(keyspace.types))
                case "tags":
                    yield self._tags(keyspace.name, None, self.catalog.keyspace_settings[keyspace.name].tags)
                    yield from (self._tags(keyspace.name, each.table.name, each.settings.tags) for each in entries)
                case "autoscaling":
                    yield from map(_scaling, entries)

    def _regions(self, keyspace: str) -> Iterator[SystemRow]:
        """Yields a row for each Region of a keyspace that has several. The guide shows these statuses in this case."""
        added = self.catalog.regions_being_added(keyspace)
        present = regions_of(self.catalog.keyspace_settings[keyspace]) or [self.region] * bool(added)
        for region in (each for each in present if each not in added):
            yield {"keyspace_name": keyspace, "region": region, "status": "Updating" if added else "Active"}
        for region in added:
            yield {
                "keyspace_name": keyspace,
                "region": region,
                "status": "Creating",
                "tables_replication_progress": "0%",
            }

    def _is_creating(self, keyspace: Keyspace) -> bool:
        return self.catalog.status(ObjectKey("KEYSPACE", keyspace.name)) == CREATING

    def _node(self, address: str, nodes: Sequence[str]) -> SystemRow:
        lowest, span = (-(2**63), 2**64) if self.partitioner.endswith("Murmur3Partitioner") else (0, 2**127)
        return {
            **dict.fromkeys(("peer", "preferred_ip", "rpc_address", "broadcast_address", "listen_address"), address),
            **dict.fromkeys(("data_center", "rack"), self.region),
            "key": "local",
            "bootstrapped": "COMPLETED",
            "cluster_name": "Amazon Keyspaces",
            "cql_version": "3.4.4",
            "host_id": uuid5(NAMESPACE_DNS, address),
            "native_protocol_version": "4",
            "partitioner": self.partitioner,
            "release_version": "3.11.2",
            "schema_version": uuid5(NAMESPACE_DNS, self.region),
            "tokens": [lowest + span * (nodes.index(address) + 1) // len(nodes) - 1],
        }

    def _table(self, entry: TableEntry) -> SystemRow:
        table, settings = entry.table, entry.settings
        key = ObjectKey("TABLE", table.keyspace, table.name)
        warm = {f"{operation}_units_per_second": self.warm_units(entry, operation) for operation in OPERATIONS}
        properties = {
            **_DEFAULT_PROPERTIES,
            **settings.properties,
            **({"ttl": {"status": "enabled"}} if entry.ttl_enabled else {}),
            "warm_throughput": {**warm, "status": UPDATING if key in self.catalog.long_changes else "AVAILABLE"},
        }
        return {
            "keyspace_name": table.keyspace,
            "table_name": table.name,
            "id": entry.id,
            "status": UPDATING if self.catalog.regions_being_added(table.keyspace) else self.catalog.status(key),
            "creation_time": int(entry.created_at * 1000),
            "custom_properties": properties,
            "cdc": settings.is_enabled("cdc_specification"),
            "cdc_specification": settings.properties.get("cdc_specification"),
            "latest_stream_arn": self.stream_arn(entry),
            "comment": table.options.get("comment", ""),
            "default_time_to_live": table.default_ttl,
            "flags": ["compound", "counter"] if table.has_counters else ["compound"],
            **_NO_TUNING,
        }

    def stream_arn(self, entry: TableEntry) -> str | None:
        label = entry.settings.stream
        return label and f"{self._arn(entry.table.keyspace, entry.table.name)}/stream/{label}"

    def _arn(self, keyspace: str, table: str | None) -> str:
        return f"arn:aws:cassandra:{self.region}:000000000000:/keyspace/{keyspace}/{f'table/{table}' if table else ''}"

    def _tags(self, keyspace: str, table: str | None, tags: dict[str, str]) -> SystemRow:
        return {
            "resource_id": self._arn(keyspace, table),
            "keyspace_name": keyspace,
            "resource_name": table or keyspace,
            "resource_type": "table" if table else "keyspace",
            "tags": dict(sorted(tags.items())),
        }

    def _type(self, keyspace: Keyspace, name: str) -> SystemRow:
        fields = keyspace.types[name].fields
        tables = keyspace.tables.values()
        return {
            "keyspace_name": keyspace.name,
            "type_name": name,
            "status": self.catalog.status(ObjectKey("TYPE", keyspace.name, name)),
            "field_names": [field for field, _ in fields],
            "field_types": [str(type) for _, type in fields],
            "max_nesting_depth": 1 + max(type.depth for _, type in fields),
            "direct_parent_types": sorted(each.name for each in keyspace.types.values() if name in each.uses),
            "direct_referring_tables": sorted(
                table.name for table in tables if any(name in column.type.user_types() for column in table.columns)
            ),
        }


def _own_schema(name: str) -> Iterator[SystemRow]:
    """Yields the system tables' own definitions. cqlsh prints no result from a table that is not among them."""
    if name == "keyspaces":
        yield from (
            {"keyspace_name": each, "durable_writes": True, "replication": _LOCAL} for each in sorted(SYSTEM_KEYSPACES)
        )
    for table in all_system_tables():
        if name == "tables":
            names = {"keyspace_name": table.keyspace, "table_name": table.name}
            yield {**names, "id": uuid5(NAMESPACE_DNS, table.full_name), "flags": ["compound"], **_NO_TUNING}
        elif name == "columns":
            yield from _columns(table)


def _scaling(entry: TableEntry) -> SystemRow:
    operations = entry.settings.scaling.items()
    shown = {
        f"provisioned_{operation}_capacity_autoscaling_update": literal(scaling) for operation, scaling in operations
    }
    return {"keyspace_name": entry.table.keyspace, "table_name": entry.table.name, **shown}


def _columns(table: Table) -> Iterator[SystemRow]:
    for column in sorted(table.columns, key=lambda column: column.name):
        key = table.partition_key if column.kind is ColumnKind.PARTITION else table.clustering_key
        order = "desc" if column.descending else "asc"
        yield {
            "keyspace_name": table.keyspace,
            "table_name": table.name,
            "column_name": column.name,
            "column_name_bytes": f"0x{column.name.encode().hex()}",
            "clustering_order": order if column.kind is ColumnKind.CLUSTERING else "none",
            "kind": column.kind.value,
            "position": key.index(column) if column in key else -1,
            "type": str(column.type),
        }


_LIMIT = CqlType("int")
_NOW = "system.now()"  # health checks select it
_NOT_MODELLED = "On system tables, the rehearsal target models only column lists, now(), =, IN and LIMIT"


class SystemSelect:
    """A SELECT on a system table. Only column lists, now(), `=`, IN and LIMIT are supported."""

    def __init__(self, statement: s.Select) -> None:
        table = system_table(statement.table)
        if table is None:
            raise RefusalError(
                f"unconfigured table {statement.table}", "Do without it: the service has few such tables."
            )
        if statement.json or statement.distinct or any(part.operator not in ("=", "IN") for part in statement.where):
            raise RefusalError(_NOT_MODELLED, "Select plain columns, and do the rest in the application.")
        self._statement = statement
        self._types = {column.name: column.type for column in table.columns}
        selectors = statement.selectors or [s.Selector(t.Identifier(name)) for name in self._types]
        self._selected = [
            _NOW if each.term == t.FunctionCall("now", ()) else self._column(each.term) for each in selectors
        ]
        self._filters = [(self._column(part.left), part) for part in statement.where]
        required = _REQUIRED_COLUMNS.get(str(statement.table), ())
        if required and not any(names <= dict(self._filters).keys() for names in required):
            ways = " or ".join(" and ".join(sorted(names)) for names in required)
            raise RefusalError(f"A query of {statement.table} must name one resource", f"Restrict {ways}.")
        self._types[_NOW] = CqlType("timeuuid")
        shown = [(each.alias or name, self._types[name]) for each, name in zip(selectors, self._selected, strict=True)]
        self._columns = ColumnSpecs(table.keyspace, table.name, shown)

    def prepared(self, id: bytes, version: int) -> ClientReply:
        specs = {self._statement.limit: ("[limit]", _LIMIT)}
        for name, part in self._filters:
            type = self._types[name]
            specs |= dict.fromkeys(part.right.walk(), (name, type))
            if part.operator == "IN":
                specs[part.right] = (f"in({name})", CqlType("list", (type,)))
        bound = [(each.name or specs[each][0], specs[each][1]) for each in markers(self._statement) if each in specs]
        return replies.prepared(id, self._columns._replace(types=bound), self._columns, version)

    def keyspace(self, values: Values) -> str | None:
        """Returns the keyspace that the query asks about, if it names exactly one."""
        wanted = self._wanted(values).get("keyspace_name", ())
        return (wanted[0] or b"").decode(errors="replace") if len(wanted) == 1 else None

    def answer(self, rows: Iterable[SystemRow], values: Values, skip_metadata: bool) -> ClientReply:
        def cell(row: SystemRow, name: str) -> bytes | None:
            return uuid1(node=0).bytes if name == _NOW else value_bytes(row.get(name), self._types[name])

        wanted = self._wanted(values)
        found = [row for row in rows if all(cell(row, name) in options for name, options in wanted.items())]
        if self._statement.limit and (limit := term_bytes(self._statement.limit, _LIMIT, values)):
            del found[int.from_bytes(limit) :]
        return replies.rows(
            self._columns, [[cell(row, name) for name in self._selected] for row in found], skip_metadata
        )

    def _wanted(self, values: Values) -> dict[str, Values]:
        return {name: compared_values(part, self._types[name], values) for name, part in self._filters}

    def _column(self, term: t.Term) -> str:
        if not isinstance(term, t.Identifier):
            raise RefusalError(_NOT_MODELLED, "Select plain columns, and do the rest in the application.")
        if term.name not in self._types:
            raise RefusalError(f"Undefined column name {term.name}", f"Choose among {', '.join(self._types)}.")
        return term.name
