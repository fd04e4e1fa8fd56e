"""Reading which tables the target has and how each is set up, from Amazon Keyspaces or from plain Cassandra."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from migrate.cluster.channel import RefusedError
from migrate.cluster.inventory import inventory, keyspace_names, table_ids
from migrate.cluster.session import Session
from migrate.config.service_settings import ON_DEMAND, Capacity, Scaling, StreamView
from migrate.cql.schema import Keyspace, Table, is_system_keyspace

ACTIVE = "ACTIVE"
DELETING = "DELETING"
UPDATING = "UPDATING"
RESTORING = "RESTORING"


@dataclass(frozen=True)
class TableState:
    """A table's status and settings. The defaults describe a table on Cassandra, which has no such settings."""

    status: str
    id: str  # changes when the table is dropped and made again; empty for one that is only planned
    ttl_enabled: bool = True
    client_timestamps: bool = True
    capacity: Capacity = ON_DEMAND
    warm_units: tuple[int, int] = (0, 0)  # the warm throughput in read and write units, or 0 if unknown
    warming: bool = False
    on_demand_since: float = 0  # when it last became on-demand, even if it is provisioned now
    encryption_key: str | None = None
    recovery: bool = False
    stream: str | None = None  # the view type of its change stream, if it has one
    default_ttl: int = 0
    replicating: bool = False  # whether it is UPDATING because its keyspace is getting another Region

    @property
    def write_units(self) -> int | None:
        """The write units a second that the table can take, if the target reports that."""
        return self.capacity.write_units or self.warm_units[1] or None

    @property
    def usable(self) -> bool:
        """Whether rows can be read and written. Pre-warming and adding a Region take hours, and allow that."""
        return self.status == ACTIVE or (self.status == UPDATING and (self.warming or self.replicating))

    @property
    def settled(self) -> bool:
        """Whether no change to the table is under way."""
        return self.status == ACTIVE and not self.warming


def table_states(session: Session, keyspace: str) -> dict[str, TableState]:
    """Return the state of each table by its name. The result is empty if the keyspace does not exist."""
    if not session.capabilities.managed:
        ids, default_ttls = table_ids(session, keyspace), _default_ttls(session, keyspace)
        return {name: TableState(ACTIVE, ids[name], default_ttl=default_ttls.get(name, 0)) for name in ids}
    rows = session.query("SELECT * FROM system_schema_mcs.tables WHERE keyspace_name = %s", [keyspace])
    on_aws = session.endpoint.on_aws
    states = {row["table_name"]: _service_state(row, on_aws) for row in rows if row["status"] != "DELETED"}
    updating = {name: state for name, state in states.items() if state.status == UPDATING and not state.warming}
    if updating:
        with suppress(RefusedError):  # A login for one Region need not be allowed to ask.
            if unfinished_regions(session, keyspace):
                states |= {name: replace(state, replicating=True) for name, state in updating.items()}
    return states


def unfinished_regions(session: Session, keyspace: str) -> dict[str, str]:
    """Return the status, in words, of each Region in which a multi-Region keyspace is not ACTIVE."""
    rows = session.query("SELECT * FROM system_multiregion_info.keyspaces WHERE keyspace_name = %s", [keyspace])
    return {
        row["region"]: row["status"].lower()
        + (f" ({done})" if (done := row.get("tables_replication_progress")) else "")
        for row in rows
        if row["status"].upper() != ACTIVE
    }


def _default_ttls(session: Session, keyspace: str) -> dict[str, int]:
    old = session.release < (3,)
    name, table = (
        ("columnfamily_name", "system.schema_columnfamilies") if old else ("table_name", "system_schema.tables")
    )
    rows = session.query(f"SELECT {name}, default_time_to_live FROM {table} WHERE keyspace_name = %s", [keyspace])
    return {row[name]: row["default_time_to_live"] or 0 for row in rows}


def account_states(session: Session) -> dict[str, TableState]:
    """Return the state of every Keyspaces table that this login can see, by its full name."""
    rows = session.query("SELECT * FROM system_schema_mcs.tables")
    return {
        f"{row['keyspace_name']}.{row['table_name']}": _service_state(row, session.endpoint.on_aws)
        for row in rows
        if row["status"] != "DELETED" and not is_system_keyspace(row["keyspace_name"])
    }


def _service_state(row: dict[str, Any], on_aws: bool) -> TableState:
    """Parse a row of `system_schema_mcs.tables`."""

    def setting(group: str, name: str) -> str:
        return str(((row["custom_properties"] or {}).get(group) or {}).get(name) or "")

    def is_on(group: str) -> bool:
        return setting(group, "status").lower() == "enabled"

    def units(group: str, suffix: str) -> tuple[int, int]:
        return int(setting(group, f"read_{suffix}") or 0), int(setting(group, f"write_{suffix}") or 0)

    provisioned = setting("capacity_mode", "throughput_mode").lower() == "provisioned"
    view = setting("cdc_specification", "view_type") or (row.get("cdc_specification") or {}).get("view_type")
    return TableState(
        row["status"],
        f"{row['id']} {row['creation_time']}" if on_aws else str(row["id"]),  # AWS does not promise a new id
        ttl_enabled=is_on("ttl") or bool(row["default_time_to_live"]),
        client_timestamps=is_on("client_side_timestamps"),
        capacity=Capacity.of(*units("capacity_mode", "capacity_units")) if provisioned else ON_DEMAND,
        warm_units=units("warm_throughput", "units_per_second"),
        warming=setting("warm_throughput", "status").upper() == "UPDATING",
        on_demand_since=int(setting("capacity_mode", "last_update_to_pay_per_request_timestamp") or 0) / 1000,
        encryption_key=setting("encryption_specification", "kms_key_identifier") or None,
        recovery=is_on("point_in_time_recovery"),
        stream=(view or StreamView.NEW_AND_OLD_IMAGES).lower() if row.get("cdc") else None,
        default_ttl=row["default_time_to_live"] or 0,
    )


def table_tags(session: Session, table: Table) -> dict[str, str]:
    cql = "SELECT tags FROM system_schema_mcs.tags WHERE keyspace_name = %s AND resource_name = %s"
    return {
        key: row["tags"][key] for row in session.query(cql, [table.keyspace, table.name]) for key in row["tags"] or ()
    }


def auto_scaling(session: Session, table: Table, state: TableState) -> dict[str, Scaling]:
    """Return a table's auto scaling under the keys "read" and "write", as far as this login may read it."""
    if not state.capacity.provisioned or not state.id:
        return {}
    cql = "SELECT * FROM system_schema_mcs.autoscaling WHERE keyspace_name = %s AND table_name = %s"
    try:
        rows = session.query(cql, [table.keyspace, table.name])
    except RefusedError:  # it takes permissions of Application Auto Scaling, which a login need not have
        return {}
    sides = {}
    for row, side in product(rows, ("read", "write")):
        # AWS shows how these columns print but names no type for them, so they are read as they print.
        text = str(row.get(f"provisioned_{side}_capacity_autoscaling_update"))
        figures = {name: int(figure) for name, figure in re.findall(r"(\w+_(?:units|value))\W+(\d+)", text)}
        if "minimum_units" in figures:
            least, most, target = (figures.get(name, 0) for name in ("minimum_units", "maximum_units", "target_value"))
            sides[side] = Scaling.model_construct(min=least, max=most, target=target)
    return sides


def target_schema(session: Session, keyspace: str) -> Keyspace | None:
    """Return a keyspace's schema, or None if the keyspace does not exist."""
    return inventory(session, keyspace).keyspaces[keyspace] if keyspace in keyspace_names(session) else None
