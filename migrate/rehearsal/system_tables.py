"""The service's system tables, and their rows. None of them reaches the backend, so its addresses never show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import NAMESPACE_DNS, uuid5

from migrate.cql.parser import parse_statement
from migrate.cql.schema import Keyspace, Kind, Table
from migrate.cql.statements import CreateTable, Name
from migrate.cql.tables import table_of
from migrate.cql.types import CqlType
from migrate.rehearsal.catalog import CREATING, UPDATING, Catalog, Key, TableState

Row = dict[str, Any]  # values as JSON holds them; a missing column is null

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
    "system_schema_mcs.columns": _COLUMNS,
    "system_schema_mcs.types": f"""status text, max_nesting_depth bigint, last_modified_timestamp timestamp,
        direct_referring_tables frozen<set<text>>, direct_parent_types frozen<set<text>>, {_TYPES}""",
}
# Drivers read these, and they are always empty.
_EMPTY = {
    "system.size_estimates": """keyspace_name text, table_name text, range_start text, range_end text,
        mean_partition_size bigint, partitions_count bigint""",
    "system.prepared_statements": "keyspace_name text, prepared_id blob, logged_keyspace text, query_string text",
    "system_schema.indexes": f"keyspace_name text, table_name text, index_name text, kind text, options {_MAP}",
    "system_schema.triggers": f"keyspace_name text, table_name text, trigger_name text, options {_MAP}",
    "system_schema.views": "keyspace_name text, view_name text, base_table_name text",
    "system_schema.functions": f"keyspace_name text, function_name text, argument_types {_LIST}",
    "system_schema.aggregates": f"keyspace_name text, aggregate_name text, argument_types {_LIST}",
}
_THREE_COPIES = {"class": "org.apache.cassandra.locator.SimpleStrategy", "replication_factor": "3"}
_DEFAULT_PROPERTIES = {
    "capacity_mode": {"throughput_mode": "PAY_PER_REQUEST"},
    "encryption_specification": {"encryption_type": "AWS_OWNED_KMS_KEY"},
    "point_in_time_recovery": {"status": "disabled"},
}
KEYSPACES = {name.partition(".")[0] for name in _DEFINITIONS}


def system_table(name: Name) -> Table | None:
    if str(name) in _EMPTY:
        return _defined(f"{name} ({_EMPTY[str(name)]}, PRIMARY KEY (keyspace_name))")
    return _defined(f"{name} ({_DEFINITIONS[str(name)]})") if str(name) in _DEFINITIONS else None


@cache
def _defined(definition: str) -> Table:
    statement = parse_statement(f"CREATE TABLE {definition}")
    assert isinstance(statement, CreateTable)
    return table_of(statement)


def describes_schema(name: Name) -> bool:
    return str(name) in _DEFINITIONS and name.keyspace != "system"


@dataclass(frozen=True)
class SystemRows:
    catalog: Catalog
    region: str
    partitioner: str
    addresses: Sequence[str]
    warm_units: dict[str, int]  # by side, what is shown in place of each table's own

    def rows(self, name: Name, connected_to: str) -> Iterator[Row]:
        if str(name) in _EMPTY:
            return
        if name.keyspace == "system":
            local = name.name == "local"
            yield from (self._node(address) for address in self.addresses if (address == connected_to) == local)
            return
        for keyspace in sorted(self.catalog.schema.keyspaces.values(), key=lambda keyspace: keyspace.name):
            states = filter(None, (self.catalog.tables.get((keyspace.name, each)) for each in sorted(keyspace.tables)))
            match name.name:
                # A keyspace has no status: it is ready once the service's own table lists it. Drivers read the other
                # table once, straight after the CREATE.
                case "keyspaces" if name.keyspace == "system_schema" or not self._is_creating(keyspace):
                    yield {"keyspace_name": keyspace.name, "durable_writes": True, "replication": _THREE_COPIES}
                case "tables":
                    yield from map(self._table, states)
                case "columns":
                    yield from (row for state in states for row in _columns(state.table))
                case "types":
                    yield from (self._type(keyspace, each) for each in sorted(keyspace.types))

    def _is_creating(self, keyspace: Keyspace) -> bool:
        return self.catalog.status(Key("KEYSPACE", keyspace.name)) == CREATING

    def _node(self, address: str) -> Row:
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
            "tokens": [lowest + span * (self.addresses.index(address) + 1) // len(self.addresses) - 1],
        }

    def _table(self, state: TableState) -> Row:
        table, status = state.table, self.catalog.status(Key("TABLE", state.table.keyspace, state.table.name))
        warm = {
            f"{side}_units_per_second": self.warm_units.get(side, state.warm_units(side)) for side in ("read", "write")
        }
        properties = {
            **_DEFAULT_PROPERTIES,
            **state.properties,
            **({"ttl": {"status": "enabled"}} if state.ttl_enabled else {}),
            "warm_throughput": {**warm, "status": UPDATING if status == UPDATING else "AVAILABLE"},
        }
        return {
            "keyspace_name": table.keyspace,
            "table_name": table.name,
            "id": state.id,
            "status": status,
            "creation_time": int(state.created_at * 1000),
            "custom_properties": properties,
            "cdc": False,
            "comment": table.options.get("comment", ""),
            "default_time_to_live": table.default_ttl,
            "flags": ["compound", "counter"] if table.has_counters else ["compound"],
            **{name: {} for name in ("caching", "compaction", "compression", "extensions")},
        }

    def _type(self, keyspace: Keyspace, name: str) -> Row:
        fields = keyspace.types[name].fields
        tables = keyspace.tables.values()
        return {
            "keyspace_name": keyspace.name,
            "type_name": name,
            "status": self.catalog.status(Key("TYPE", keyspace.name, name)),
            "field_names": [field for field, _ in fields],
            "field_types": [str(type) for _, type in fields],
            "max_nesting_depth": 1 + max(_depth(type) for _, type in fields),
            "direct_parent_types": sorted(each.name for each in keyspace.types.values() if name in each.uses),
            "direct_referring_tables": sorted(
                table.name for table in tables if any(name in column.type.user_types() for column in table.columns)
            ),
        }


def _columns(table: Table) -> Iterator[Row]:
    for column in sorted(table.columns, key=lambda column: column.name):
        key = table.partition_key if column.kind is Kind.PARTITION else table.clustering_key
        order = "desc" if column.descending else "asc"
        yield {
            "keyspace_name": table.keyspace,
            "table_name": table.name,
            "column_name": column.name,
            "column_name_bytes": f"0x{column.name.encode().hex()}",
            "clustering_order": order if column.kind is Kind.CLUSTERING else "none",
            "kind": column.kind.value,
            "position": key.index(column) if column in key else -1,
            "type": str(column.type),
        }


def _depth(type: CqlType) -> int:
    return 1 + max(map(_depth, type.args)) if type.args else 0
