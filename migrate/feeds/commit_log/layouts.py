"""What the parser of mutations must know about a keyspace's tables: how long the values of each column are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from migrate.cluster.session import Session
from migrate.cql.parser import parse_type
from migrate.cql.values import fixed_size

VARIABLE, MULTI_CELL = 0, -1  # in place of a number of bytes
_CUSTOM_SIZES = {"DateType": 8, "LexicalUUIDType": 16}


@dataclass(frozen=True)
class Layout:
    """A table or a materialized view, as the commit log holds it."""

    name: str
    partition_columns: int
    clustering: tuple[int, ...]  # the size of each column's values
    columns: Mapping[bytes, int]  # the same for the static and regular columns, by name, with dropped ones
    has_statics: bool = False
    single_row: bool = False  # whether CQL shows no clustering column; COMPACT STORAGE can hide one


Layouts = Mapping[bytes, Layout]  # by table id


def read_layouts(session: Session, keyspace: str, earlier: Layouts) -> Layouts:
    """Whatever is in `earlier` and has been dropped since is kept, because the log may still hold writes to it."""

    def rows(table: str, columns: str = "*") -> list[dict[str, Any]]:
        return session.query(f"SELECT {columns} FROM system_schema.{table} WHERE keyspace_name = %s", [keyspace])

    tables = rows("tables", "table_name, id, flags") + rows("views", "view_name AS table_name, id")
    live, dropped = _by_table(rows("columns")), _by_table(rows("dropped_columns"))
    layouts = dict(earlier)
    for table in tables:
        name, table_id = table["table_name"], table["id"].bytes
        if name not in live:  # it was dropped between the queries
            continue
        columns = sorted(live[name], key=lambda column: column["position"])
        # A dropped user type is recorded as a tuple, which does not always tell whether it was frozen.
        sizes = {
            column["column_name"].encode(): _value_size(column["type"])
            for column in dropped.get(name, ())
            if not column["type"].startswith(("tuple<", "frozen<tuple<"))
        }
        sizes |= earlier[table_id].columns if table_id in earlier else {}
        sizes |= {
            column["column_name_bytes"]: _value_size(column["type"])
            for column in columns
            if column["kind"] in ("static", "regular")
        }
        kinds = [column["kind"] for column in columns]
        clustering = tuple(_value_size(column["type"]) for column in columns if column["kind"] == "clustering")
        hides_clustering = not {"compound", "dense", "super"} & set(table.get("flags", ["compound"]) or ())
        layouts[table_id] = Layout(
            name, kinds.count("partition_key"), clustering, sizes, "static" in kinds, hides_clustering or not clustering
        )
    return layouts


def _by_table(rows: Iterable[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    grouped: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        grouped.setdefault(row["table_name"], []).append(row)
    return grouped


@cache
def _value_size(text: str) -> int:
    cql_type = parse_type(text)
    if cql_type.name == "custom":
        return _CUSTOM_SIZES.get(cql_type.label.rpartition(".")[2], VARIABLE)
    return MULTI_CELL if cql_type.is_multi_cell else fixed_size(cql_type)
