"""Plans the Amazon Keyspaces settings that `create` gives a table: capacity, TTL, encryption key and tags."""

import time
from dataclasses import replace

from migrate.capacity.plan import initial_capacity
from migrate.cluster.session import Session
from migrate.config.playbook import Step
from migrate.config.service_settings import ServiceSettings
from migrate.cql.schema import Table
from migrate.keyspaces.limits import NEW_TABLE_READ_UNITS, NEW_TABLE_WRITE_UNITS
from migrate.keyspaces.prices import Prices
from migrate.plan.table_plan import TablePlan
from migrate.target import settings
from migrate.target.actions import CqlAction
from migrate.target.catalog import ACTIVE, TableState, auto_scaling, table_tags
from migrate.target.definitions import table_statement


def new_table(
    session: Session, plan: TablePlan, wanted: ServiceSettings, prices: Prices
) -> tuple[CqlAction, TableState]:
    """Returns the CREATE TABLE statement, and the state that the table will have afterwards."""
    capacity = initial_capacity(plan, wanted)
    reads, writes = capacity.units
    state = TableState(
        ACTIVE,
        "",
        ttl_enabled=wanted.enable_ttl or bool(plan.target.default_ttl),
        client_timestamps=plan.meter.client_timestamps,
        capacity=capacity,
        warm_units=(max(reads, NEW_TABLE_READ_UNITS), max(writes, NEW_TABLE_WRITE_UNITS)),
        on_demand_since=0 if capacity.provisioned else time.time(),
        encryption_key=wanted.encryption_key,
        default_ttl=plan.target.default_ttl,
    )
    return table_statement(session, plan, wanted.model_copy(update={"capacity": capacity}), prices), state


def existing_table(
    session: Session, table: Table, wanted: ServiceSettings, state: TableState, prices: Prices
) -> tuple[list[CqlAction], TableState]:
    """Returns the statements that bring an existing table in line with the playbook, and its state afterwards.

    Only the default TTL and the settings that the playbook names are changed.
    """
    changes = []
    if state.default_ttl != table.default_ttl:
        changes.append(settings.set_default_ttl(table, state))
        state = replace(state, default_ttl=table.default_ttl, ttl_enabled=state.ttl_enabled or bool(table.default_ttl))
    if wanted.encryption_key and wanted.encryption_key != state.encryption_key:
        changes.append(settings.set_key(table, wanted.encryption_key))
        state = replace(state, encryption_key=wanted.encryption_key)
    if wanted.tags and not wanted.tags.items() <= table_tags(session, table).items():
        changes.append(settings.add_tags(table, wanted.tags))
    if wanted.enable_ttl and not state.ttl_enabled:
        changes.append(settings.turn_ttl_on(table, Step.CREATE))
        state = replace(state, ttl_enabled=True)
    capacity = wanted.capacity or state.capacity
    # If the table has auto scaling, its provisioned units are left to that.
    if capacity != state.capacity and not (capacity.provisioned and auto_scaling(session, table, state)):
        changes.append(settings.set_capacity(table, Step.CREATE, capacity, prices))
        state = replace(state, capacity=capacity)
    return changes, state
