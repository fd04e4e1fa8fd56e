"""`protect`: sets up backups, alarms and auto scaling for the target's tables.

`tables.py` decides which tables it covers. `drill.py` holds `--drill`, which tests the backups by restoring them.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from migrate.aws.apis import LEFT_OUT, may_call
from migrate.aws.metrics import table_bytes
from migrate.aws.monitoring import alarm_calls, dashboard_call, make_calls, topic_of
from migrate.aws.quotas import account_quotas
from migrate.aws.restores import restore_statement, restored_table
from migrate.capacity.apply import pending_restores, recorded_restores, restore_if_idle, states_after
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Playbook, Step
from migrate.config.service_settings import Protection, Scaling
from migrate.cql.schema import Table
from migrate.errors import InputError
from migrate.keyspaces.prices import Prices, list_prices
from migrate.keyspaces.quotas import Quotas
from migrate.report.drivers import driver_settings
from migrate.results.protect import DrillResult, ProtectResult
from migrate.state.created import was_created
from migrate.state.directory import Workspace
from migrate.state.journal import read_snapshot
from migrate.steps.context import Migration
from migrate.steps.protect.drill import Drill, run_drills, unfinished_drills
from migrate.steps.protect.tables import PlaybookNames, protected_tables
from migrate.target import settings
from migrate.target.actions import Action, AwsAction, CqlAction
from migrate.target.catalog import TableState, auto_scaling
from migrate.target.ddl import send_changes
from migrate.target.definitions import drop_statement
from migrate.target.regions import billed_prices
from migrate.target.waiting import wait_active


@dataclass
class ProtectPlan:
    """What `protect` would do."""

    statements: list[CqlAction] = field(default_factory=list)
    calls: list[AwsAction] = field(default_factory=list)
    left_out: list[AwsAction] = field(default_factory=list)  # calls that a rehearsal has no endpoint for
    drills: list[Drill] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unsubscribed_topic: str | None = None  # the alarms' SNS topic, if no subscriber has been named

    @property
    def actions(self) -> list[Action]:
        return [*self.statements, *self.calls, *(each for drill in self.drills for each in (drill.restore, drill.drop))]


def protect(
    migration: Migration,
    *,
    dry_run: bool = False,
    drill: bool = False,
    dashboard: bool | None = None,
    emails: Sequence[str] | None = None,
    topic: str | None = None,
    only: PlaybookNames | None = None,
) -> ProtectResult:
    """Turns on what the playbook asks for, and never turns anything off.

    `drill`, `dashboard`, `emails` and `topic` override the playbook. `only` limits it to those tables.
    """
    endpoint, keyspace = managed_target(migration), migration.playbook.target_keyspace
    migration.playbook.require("protect")
    shared = _overridden(migration.playbook.protect, dashboard=dashboard, emails=emails, topic=topic)
    target, workspace = migration.unchecked_target, migration.workspace
    restores = pending_restores(target, workspace, migration.playbook.keyspace)
    problems = [] if dry_run else restore_if_idle(target, workspace, migration.playbook.keyspace, migration.notify)
    names, notes = protected_tables(migration) if only is None else (only, [])
    states = states_after(wait_active(target, keyspace, names), restores)
    loading = _awaiting_load(migration.playbook, workspace, names, states)
    plan = plan_protect(migration, names, states, shared, drill=drill, loading=loading)
    failed: dict[Action, str] = {}
    drilled: list[DrillResult] = []
    if not dry_run:
        migration.notify(f"Protecting the tables in {keyspace}")
        failed.update(send_changes(target, plan.statements).items())
        failed.update(make_calls(endpoint, plan.calls).items())
        drilled = run_drills(migration, plan.drills) if plan.drills else []
    return ProtectResult(
        keyspace,
        dry_run,
        [*restores.values(), *plan.actions],
        failed,
        plan.left_out,
        drilled,
        notes + plan.notes,
        plan.unsubscribed_topic,
        problems,
        driver_settings(endpoint, keyspace),
    )


def _awaiting_load(
    playbook: Playbook, workspace: Workspace, names: PlaybookNames, states: Mapping[str, TableState]
) -> set[str]:
    """Returns the tables whose load capacity `copy` has yet to finish with. Auto scaling would make it refuse them."""
    recorded = read_snapshot(workspace, playbook.keyspace)
    return {each.override.name for each in recorded_restores(recorded) if not each.finished} | {
        name
        for name, (base_table, own) in names.items()
        if playbook.service_settings(base_table, own).load_capacity
        and was_created(workspace.path, Table(playbook.target_keyspace, name, ()), states[name].id)
        and not recorded.record(f"{playbook.keyspace}.{own}").copied
    }


def _overridden(protection: Protection, **flags: object) -> Protection:
    """Returns the playbook's protect settings with the flags applied, after validating those in the same way."""
    try:
        given = Protection.model_validate({key: value for key, value in flags.items() if value is not None})
    except ValidationError as error:
        mistake = error.errors()[0]
        flag = str(mistake["loc"][0]).removesuffix("s")
        raise InputError(f"--{flag}: {mistake['msg'].removeprefix('Value error, ')}") from None
    return protection.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})


def managed_target(migration: Migration) -> Endpoint:
    """Returns the target's endpoint. Raises InputError unless it is Amazon Keyspaces or a rehearsal of it."""
    if not (endpoint := migration.target_endpoint).capabilities.managed:
        raise InputError(
            f"`protect` sets up backups and alarms of Amazon Keyspaces, and {endpoint} is a Cassandra cluster. "
            "Nothing was changed. To try it without AWS, use the target that `rehearse` serves."
        )
    return endpoint


def plan_protect(
    migration: Migration,
    names: PlaybookNames,
    states: Mapping[str, TableState],
    shared: Protection,
    *,
    drill: bool = False,
    loading: Collection[str] = (),
) -> ProtectPlan:
    """Plans without changing anything. `loading` are the tables whose capacity an unfinished copy still controls."""
    playbook, endpoint, result = migration.playbook, migration.target_endpoint, ProtectPlan()
    tables = [
        (Table(playbook.target_keyspace, name, ()), playbook.protection(*its_names))
        for name, its_names in names.items()
        if name in states
    ]
    scales = any(wanted.auto_scaling.read or wanted.auto_scaling.write for _, wanted in tables)
    quotas = account_quotas(endpoint) if scales else None
    prices = billed_prices(migration.unchecked_target, playbook)
    for table, wanted in tables:
        _plan_settings(prices, result, table, wanted, states[table.name])
        if table.name in loading:
            result.notes.append(f"The copy into {table.full_name} is unfinished, so any auto scaling has to wait.")
        else:
            _plan_scaling(migration.unchecked_target, result, table, wanted, states[table.name], quotas)
    thresholds = [(table, wanted.alarm_threshold) for table, wanted in tables if wanted.alarms]
    _plan_calls(playbook, endpoint, result, shared, thresholds)

    interrupted = unfinished_drills(migration.unchecked_target, playbook.target_keyspace, migration.recorded().facts)
    drilled = [(table, each) for table, each in tables if drill or each.drill or table.name in interrupted]
    backed_up = [table for table, wanted in drilled if wanted.recovery or states[table.name].recovery]
    result.notes += [f"{each.full_name} has no backup to drill with." for each, _ in drilled if each not in backed_up]
    sizes = table_bytes(endpoint, backed_up, time.time()) if backed_up else {}
    for table in backed_up:
        restore = restore_statement(table, list_prices(endpoint.region), sizes.get(table.name))
        drop = drop_statement(restored_table(table), Step.PROTECT)
        result.drills.append(Drill(table, restore, drop, sizes.get(table.name, 0)))
    if not drilled:
        result.notes.append("No backup has been tried. --drill restores and compares each one, which AWS bills.")
    return result


def _plan_calls(
    playbook: Playbook, endpoint: Endpoint, plan: ProtectPlan, shared: Protection, thresholds: list[tuple[Table, int]]
) -> None:
    keyspace = playbook.target_keyspace
    topic = topic_of(keyspace, shared)
    if thresholds and topic.startswith("arn:") and f":sns:{endpoint.region}:" not in topic:
        place = playbook.where("protect", "topic") if topic == playbook.protect.topic else "--topic"
        raise InputError(
            f"{place}: alarms in {endpoint.region} can notify only a topic in that Region. Name one there."
        )
    calls = list(alarm_calls(keyspace, shared, thresholds))
    calls += [dashboard_call(keyspace, endpoint.region)] if shared.dashboard else []
    if all(may_call(endpoint, call.service) for call in calls):
        plan.calls = calls
        plan.unsubscribed_topic = topic if thresholds and not shared.topic and not shared.emails else None
    else:
        plan.left_out = calls
        plan.notes.append(f"The calls to SNS and CloudWatch were left out: {LEFT_OUT} for them.")


def _plan_settings(prices: Prices, plan: ProtectPlan, table: Table, wanted: Protection, state: TableState) -> None:
    name = table.full_name
    if wanted.recovery and not state.recovery:
        plan.statements.append(settings.turn_recovery_on(table, prices))
    if wanted.stream and not state.stream:
        plan.statements.append(settings.turn_stream_on(table, wanted.stream))
    elif wanted.stream and wanted.stream != state.stream:
        plan.notes.append(f"{name} keeps its stream of {state.stream}: only a new stream can have another view.")


def _plan_scaling(
    target: Session, plan: ProtectPlan, table: Table, wanted: Protection, state: TableState, quotas: Quotas | None
) -> None:
    prices, name = list_prices(target.endpoint.region), table.full_name
    asked: dict[str, Scaling] = {side: each for side, each in wanted.auto_scaling if each}
    present = auto_scaling(target, table, state)
    if asked and state.capacity.provisioned:
        sides = {side: _capped(each, getattr(quotas, f"table_{side}_units", each.max)) for side, each in asked.items()}
        if any(side not in present or dict(each) != dict(present[side]) for side, each in sides.items()):
            plan.statements.append(settings.set_auto_scaling(table, sides, prices))
        plan.notes += [f"The account's quotas narrow the auto scaling of {name}."] * (sides != asked)
    elif asked:
        plan.notes.append(f"{name} gets no auto scaling: it is on demand, which scales by itself.")
    elif state.capacity.provisioned and not present:
        plan.notes.append(f"{name} is fixed at {state.capacity}, and throttles above them. Set auto_scaling.")


def _capped(scaling: Scaling, quota: int) -> Scaling:
    return scaling.model_copy(update={"min": min(scaling.min, quota), "max": min(scaling.max, quota)})
