"""`reset`: empties target tables for a fresh copy. Keyspaces has no TRUNCATE, so they are dropped and recreated."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace

from migrate import clock
from migrate.cql.schema import POINTER
from migrate.engines.api import JobAssignment
from migrate.engines.engine import Engine
from migrate.errors import IncompleteError, InputError
from migrate.load import save_job, survey
from migrate.load.save_job import SaveJob
from migrate.load.unused_objects import remember_dropped, remove_unused_objects
from migrate.plan.table_plan import TablePlan
from migrate.plurals import some_of
from migrate.results.create import CreateResult
from migrate.state.created import was_created
from migrate.state.life_cycle import Event
from migrate.state.saved_passes import SavedPass
from migrate.steps.context import Migration
from migrate.steps.create import create
from migrate.steps.shared.admission import Intent, admit, identity_of
from migrate.steps.shared.startup import offload_buckets, prepare_transfer, start_engine
from migrate.target.catalog import TableState, table_states, target_schema
from migrate.target.ddl import drop_tables
from migrate.target.schema_changes import drop_outdated_types


def reset(migration: Migration, confirm: Callable[[list[str]], bool], *, save: bool = True) -> CreateResult:
    """Drops and recreates the tables, after saving their rows for `undo` unless `save` is false.

    `confirm` is given the tables that would be dropped, and nothing happens unless it returns True.
    """
    target, intent = migration.target, Intent("reset", Event.RESET, isolates=True)
    with start_engine(migration, [save_job.__name__], intent) as engine:
        for error in migration.unplanned.values():  # only of the tables that were asked for
            raise error
        journal = engine.journal
        admitted = admit(migration.playbook, migration.target, journal, migration.plans, intent)
        for sentence in admitted.elsewhere.values():
            migration.notify(f"Left alone: {sentence}")
        states = table_states(target, migration.playbook.target_keyspace)
        present = [plan for plan in admitted.plans if plan.target.name in states]
        tables = [plan.target for plan in present]
        if foreign := [each for each in tables if not was_created(migration.directory, each, states[each.name].id)]:
            raise InputError(
                f"Nothing was dropped: no `create` in {migration.workspace} made "
                f"{some_of([each.full_name for each in foreign], 10)}. Give the --dir that did, or name other tables "
                "with --table."
            )
        if tables and not confirm([each.full_name for each in tables]):
            raise InputError("Nothing was dropped. To drop these tables and every row in them, give --yes.")
        if save:
            _save_rows(migration, engine, present, states)
        admit(
            migration.playbook, migration.target, journal, admitted.plans, replace(intent, all_or_none=True)
        )  # A table may have been cut over meanwhile.
        # The journal forgets the tables first. After a crash in between, `copy` then refuses the rows that remain.
        for plan in admitted.plans:
            journal.forget_table(plan.name)
        remember_dropped(journal, [states[each.name].id for each in tables])
        drop_tables(target, tables)
        drop_outdated_types(target, [plan.target for plan in admitted.plans])
        result = create(migration)
        if any(plan.folders for plan in admitted.plans):
            transfer = prepare_transfer(migration, engine, intent)
            remove_unused_objects(transfer, transfer.pairs, cut_over=bool(transfer.elsewhere))
        return result


def _save_rows(migration: Migration, engine: Engine, plans: list[TablePlan], states: Mapping[str, TableState]) -> None:
    """Saves each table with the columns that it really has, which may differ from those of its plan."""
    journal, target, playbook = engine.journal, migration.target, migration.playbook
    if not plans or not (schema := target_schema(target, playbook.target_keyspace)):
        return
    stored = []
    for plan in plans:
        planned, table = {column.name: column for column in plan.target.columns}, schema.tables[plan.target.name]
        columns = tuple(replace(each, stored_as=planned.get(each.name, each).stored_as) for each in table.columns)
        stored.append(replace(table, columns=columns))
    sides = survey.sides(target.cluster_info, stored, is_source=False, recover=playbook.recover_ttl)
    buckets, pass_id, jobs = offload_buckets(migration.source, migration.target, plans), uuid.uuid4().hex[:12], []
    on_source, saved = table_states(migration.source, playbook.keyspace), []
    for plan, table in zip(plans, stored, strict=True):
        now = identity_of(
            migration.source, migration.target, plan, on_source[plan.source.name], states[plan.target.name]
        )
        # The rows were copied under the identity on record, and are saved for the table that takes this one's place.
        identity = replace(journal.record(plan.name).identity or now, target_table=now.target_table, target_table_id="")
        saved.append(
            SavedPass(
                pass_id,
                "reset",
                clock.now(),
                plan.name,
                identity,
                on_source=False,
                knows_expiries=not states[plan.target.name].ttl_enabled,
                columns={column.name: str(column.type) for column in table.columns},
            )
        )
    for each, side, ranges in zip(saved, sides, survey.ranges(target.cluster_info, stored), strict=True):
        has_pointers = any(column.stored_as == POINTER for column in side.table.columns)
        journal.add_units(each.task, ranges)
        jobs.append(
            JobAssignment(
                each.task,
                SaveJob(TablePlan(side.table, side.table), replace(side, buckets=buckets if has_pointers else None)),
            )
        )
    for errors in engine.run("saving rows", jobs).errors.values():
        if errors:
            raise IncompleteError(f"Nothing was dropped, because the rows could not be saved first. {errors[0]}")
    for each in saved:
        journal.add_saved_pass(each)
    journal.persist()
