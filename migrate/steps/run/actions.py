"""Lists everything that a playbook's steps would change on the target and in AWS, without changing anything."""

from dataclasses import replace

from migrate.capacity.apply import pending_restores, states_after
from migrate.capacity.plan import plan_capacity
from migrate.config.choices import Mode
from migrate.config.playbook import Step
from migrate.steps.context import Migration
from migrate.steps.create import plan_create
from migrate.steps.protect import plan_protect
from migrate.steps.protect.tables import names_of
from migrate.target.actions import Action
from migrate.target.default_ttl import default_ttl_changes
from migrate.target.records import TargetRecords
from migrate.target.settings import turn_ttl_on


def planned_actions(migration: Migration) -> list[Action]:
    """Calls each step's own planning function, on the tables as the earlier steps will leave them."""
    playbook, steps, workspace = migration.playbook, migration.playbook.implied_steps, migration.workspace
    restores = pending_restores(migration.target, workspace, playbook.keyspace)  # left by a copy that was killed
    actions: list[Action] = list(restores.values())
    if not {Step.CREATE, Step.COPY, Step.SYNC, Step.PROTECT}.intersection(steps):
        return actions
    created = plan_create(migration)
    states = states_after(created.states, restores)
    actions += created.statements if Step.CREATE in steps else []
    if Step.COPY in steps or Step.SYNC in steps:  # These also make the changes to tables that `create` has not.
        carried = created.statements if Step.SYNC in steps and created.tables else created.alterations
        actions += [each for each in carried if each not in actions]
        actions += [each for each in default_ttl_changes(migration.target, migration.plans) if each not in actions]
        actions += TargetRecords(migration.target, playbook.target_keyspace).creation()
    if not migration.target.capabilities.managed:
        return actions
    capacity = (
        plan_capacity(playbook, migration.plans, migration.target, states, workspace) if Step.COPY in steps else None
    )
    actions += capacity.before if capacity else []
    if Step.COPY in steps or Step.SYNC in steps:
        filled = [plan.target for plan in migration.plans if plan.mode is not Mode.AGE_OUT]
        expirable = [table for table in filled if table.name in states and not table.has_counters]
        actions += [turn_ttl_on(table, Step.COPY) for table in expirable if not states[table.name].ttl_enabled]
    if capacity:
        actions += capacity.after
        states |= {each.name: replace(states[each.name], capacity=each.after) for each in capacity.overrides}
    actions += created.regions_after_copy if Step.COPY in steps or Step.SYNC in steps else []
    if Step.PROTECT in steps:
        migration.playbook.require("protect")
        actions += plan_protect(migration, names_of(migration.plans), states, playbook.protect).actions
    # `copy` pre-warms only what `create` has not.
    first: dict[str, Action] = {}
    for action in actions:
        first.setdefault(action.text, action)
    return list(first.values())
