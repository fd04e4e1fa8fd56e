"""Decides which of a playbook's steps are still to do.

Finished steps stop counting when something that they depended on has changed, or when a target table has been dropped.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from migrate.cluster.dropped_columns import column_drops
from migrate.cluster.inventory import table_ids
from migrate.config.changes import IGNORED_BY_RESUME, find_changes
from migrate.config.playbook import Playbook, Step
from migrate.errors import ExitCode, InputError
from migrate.load import survey
from migrate.plan.table_plan import TablePlan
from migrate.state.commands import FinishedStep, RunRecord, read_run
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event, allows
from migrate.steps.context import Migration
from migrate.target.catalog import ACTIVE, table_states

READ_ONLY_STEPS = frozenset({Step.ASSESS, Step.SAMPLE, Step.CHECK})
ROW_STEPS = frozenset({Step.COPY, Step.SYNC, Step.FOLLOW, Step.VERIFY})


def uses_target(playbook: Playbook) -> bool:
    return not READ_ONLY_STEPS.issuperset(playbook.steps)


def resume(migration: Migration, journal: Journal, again: bool) -> RunRecord:
    """Returns the record to continue with. The steps that are left have None in its `done`."""
    steps = migration.playbook.steps
    fresh = RunRecord(list(steps), [None] * len(steps), _inputs(migration))
    if not (record := read_run(journal)):
        return fresh
    fresh.plan = record.plan
    same_target = record.inputs["the target"] == fresh.inputs["the target"]
    if not same_target and {Step.COPY, Step.SYNC} & set(migration.playbook.implied_steps):
        _refuse_progress_elsewhere(migration, journal)
    replaced = _replaced_tables(migration, record) if same_target else []
    _forget_if_empty(migration, journal, replaced)
    # A record of an earlier release may lack an input. That one counts as unchanged.
    if changed := [each for each in find_changes(fresh.inputs | record.inputs, fresh.inputs) if each.now is not None]:
        migration.notify(f"Starting from the first step, since {changed[0].name} has changed")
    elif replaced:
        migration.notify(f"Starting from the first step, since the target's table for {replaced[0]} was dropped")
    if again or changed or replaced:
        return fresh
    if _worth_retrying(migration.plans, journal, record):
        migration.notify("The last run left something that needs attention, so those steps are tried again")
        kept = (
            None if step in ROW_STEPS or (done and done.exit_code) else done
            for step, done in zip(steps, record.done, strict=True)
        )
        return replace(record, done=list(kept))
    return record


def mark_done(migration: Migration, record: RunRecord, index: int, done: FinishedStep) -> None:
    record.done[index] = done
    if record.steps[index] not in READ_ONLY_STEPS:
        record.table_ids = _target_ids(migration)


def _worth_retrying(plans: Sequence[TablePlan], journal: Journal, record: RunRecord) -> bool:
    """Whether the last run left rows that need attention. A blocker from `assess` would only be found again."""
    codes = {step: done.exit_code for step, done in zip(record.steps, record.done, strict=True) if done}
    if record.finished and any(code != ExitCode.CLEAN for step, code in codes.items() if step not in READ_ONLY_STEPS):
        return True
    later = (journal.record(plan.name).verified for plan in plans)  # from a separate `verify`
    return codes.get(Step.VERIFY) == ExitCode.CLEAN and any(verified and verified.differences for verified in later)


def _inputs(migration: Migration) -> dict[str, str]:
    """Returns what the steps depend on. The keys are stored in the journal, and also appear in messages."""
    playbook, plans = migration.playbook, migration.plans
    ids = table_ids(migration.source, playbook.keyspace)
    drops = column_drops(migration.source, playbook.keyspace)
    settings = playbook.settings_except(IGNORED_BY_RESUME)
    return {
        "the playbook": _digest(settings),
        "the target": migration.target_endpoint.identity if uses_target(playbook) else "",
        "the source's schema": _digest([[ids[plan.source.name], plan.digests()["source schema"]] for plan in plans]),
        "a column of the source": _digest([drops.get(plan.source.name) for plan in plans]),
        "a transform": _digest([plan.digests() for plan in plans]),
        "a default TTL": _digest([plan.target.default_ttl for plan in plans]),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _target_ids(migration: Migration) -> dict[str, str]:
    states = table_states(migration.target, migration.playbook.target_keyspace)
    return {plan.name: states[plan.target.name].id for plan in migration.plans if plan.target.name in states}


def _refuse_progress_elsewhere(migration: Migration, journal: Journal) -> None:
    """Refuses a journal that holds a copy to other tables. A new address for the same tables is accepted.

    `copy` would refuse it too, but only after `create` had made tables on the wrong target.
    """
    ids = _target_ids(migration)
    for plan in migration.plans:
        identity = journal.record(plan.name).identity
        if identity and identity.target_table_id != ids.get(plan.name):
            raise InputError(
                f"{journal.workspace} holds a copy of {plan.name} to another target than "
                f"{migration.target_endpoint.identity}, such as a rehearsal. Nothing was changed. Give each target a "
                "--dir of its own."
            )


def _replaced_tables(migration: Migration, record: RunRecord) -> list[str]:
    if not record.table_ids:
        return []
    now = _target_ids(migration)
    return [plan.name for plan in migration.plans if record.table_ids.get(plan.name) not in (None, now.get(plan.name))]


def _forget_if_empty(migration: Migration, journal: Journal, names: list[str]) -> None:
    """Forgets the copy of each table that is gone or empty. One that now holds other rows is left for `copy` to
    refuse."""
    if not names:
        return
    target, plans = migration.target, [plan for plan in migration.plans if plan.name in names]
    states = table_states(target, migration.playbook.target_keyspace)
    for plan in plans:
        state, record = states.get(plan.target.name), journal.record(plan.name)
        if (
            not record.identity
            or record.identity.target_table != plan.target.full_name
            or not allows(record.state, Event.RESET)
        ):
            continue
        if state is None or (
            state.id != record.identity.target_table_id
            and state.status == ACTIVE
            and not any(survey.have_rows(target.cluster_info, [plan.target]))
        ):
            journal.forget_table(plan.name)
