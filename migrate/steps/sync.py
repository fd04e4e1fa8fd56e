"""`sync`: catches the target up with the inserts, updates and deletes made on the source since the copy."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby

from migrate import clock
from migrate.cluster.session import Session
from migrate.config.choices import Mode
from migrate.engines.engine import Engine
from migrate.errors import InputError, MigrateError
from migrate.keyspaces.freeze import ScanSize, freeze_seconds, target_scan_seconds
from migrate.keyspaces.quotas import DEFAULT_QUOTAS
from migrate.keyspaces.sizing import READ_UNIT_BYTES
from migrate.load import copy_job
from migrate.load.gate import Gate
from migrate.load.transfer import Transfer
from migrate.results.sync import SyncResult, TableSync
from migrate.results.verify import count_differences
from migrate.state.counts import Count
from migrate.state.life_cycle import Event, allows
from migrate.steps.context import Migration
from migrate.steps.copy import copy_tables
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.locking import taking_turns
from migrate.steps.shared.schema_changes import CarriedChanges, carry_schema_changes, prepare_changed_transfer
from migrate.steps.shared.schema_watch import SchemaWatch
from migrate.steps.shared.startup import AlteredError, prepare_transfer, start_engine
from migrate.steps.shared.writing import finish_writing, open_gate
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import JOB_MODULES, Passes
from migrate.verify.sync_pass import SyncPass
from migrate.verify.verification import Verification

_PAGE_ROUNDING = 1.2  # each page of a scan is charged in whole units, and some pages are empty
_JOB_MODULES = copy_job.__name__, *JOB_MODULES
_INTENT = Intent("sync", Event.SYNC, isolates=True)


def sync(migration: Migration, *, yes: bool = False) -> SyncResult:
    """Makes one pass. `yes` lets it write what the gate would hold back, such as the deletes after a TRUNCATE."""
    began = clock.now()
    with start_engine(migration, _JOB_MODULES, _INTENT) as engine:
        return _pass_after_changes(migration, engine, _INTENT, began, yes)


def sync_passes(migration: Migration, pause: float, *, yes: bool = False) -> Generator[SyncResult]:
    """Makes passes until stopped, `pause` seconds apart, and steps aside whenever another command asks.

    `yes` applies only to the first pass, so that it cannot approve an accident that has yet to happen.
    """
    intent = replace(_INTENT, looping=True)

    def turn() -> Iterator[SyncResult]:
        nonlocal yes
        with start_engine(migration, _JOB_MODULES, intent, looping=True) as engine:
            while True:
                result, yes = _pass_after_changes(migration, engine, intent, clock.now(), yes), False
                yield result
                engine.wait("waiting for the next pass", clock.now() + pause)
                migration.forget_schema()

    return taking_turns(migration.workspace, migration.playbook.keyspace, migration.notify, turn)


def sync_pass(migration: Migration, engine: Engine) -> SyncResult:
    """One pass for a cut-over, which holds the journal. It carries no change of the schema."""
    started = clock.now()
    return _pass_over(migration, prepare_transfer(migration, engine, Intent("sync", Event.SYNC)), started, yes=False)


def _pass_after_changes(migration: Migration, engine: Engine, intent: Intent, started: float, yes: bool) -> SyncResult:
    """Carries the changes of the schema, and makes a pass. One that fails on a further change is begun again."""
    while True:
        watch, start_up = SchemaWatch(migration), clock.now() - started
        try:
            changes = carry_schema_changes(migration, engine.journal, intent)
            _copy_new_tables(migration, engine, intent, changes)
            started = clock.now() - start_up  # A freeze will not have to wait for all that again.
            return _pass_over(migration, prepare_changed_transfer(migration, engine, intent, changes), started, yes=yes)
        except MigrateError as error:
            if not watch.explains(error):
                raise
        migration.forget_schema()
        started, yes = clock.now(), False


def _pass_over(migration: Migration, transfer: Transfer, started: float, *, yes: bool) -> SyncResult:
    """The time since `started` counts as the command's start-up."""
    with closing(open_gate(migration, transfer, "sync --once", Event.SYNC, yes=yes)) as gate:
        began = clock.now()
        tables = _catch_up(transfer, gate)
    changed = _finish_writing(migration, transfer, gate, failed=any(table.errors for table in tables))
    tables = [table for table in tables if table.name not in changed]
    with transfer.journal.transaction():
        for table in tables:
            with transfer.journal.editing(table.name) as record:
                if allows(record.state, event := Event.CATCH_UP if table.current else Event.FALL_BEHIND):
                    record.advance(event)
                record.current_as_of = began if table.current else record.current_as_of
                record.rejected = record.rejected if table.errors or table.held else table.counts[Count.REJECTED]
                record.problem = next(map(migration.playbook.conceal, map(str, [*table.errors, *table.notes])), None)
    not_covered = dict(transfer.not_ready) | {
        name: f"{name} was created, altered or dropped during the pass. The next pass sees to that." for name in changed
    }
    seconds = clock.now() - began
    freeze = _predicted_freeze(migration.source, transfer, tables, seconds) + 2 * (
        began - started
    )  # The freeze includes the start-up of two commands.
    whole = not (migration.playbook.only_tables or transfer.elsewhere or not_covered)
    return SyncResult(tables, began, seconds, freeze, not_covered, whole)


def _copy_new_tables(migration: Migration, engine: Engine, intent: Intent, changes: CarriedChanges) -> None:
    """Copies them one at a time, each with its lookups, and stops only a table whose copy cannot be finished."""
    if not changes.to_copy:
        return
    copying = replace(intent, event=Event.COPY, leaves_cut_over=True)
    transfer = prepare_changed_transfer(migration, engine, copying, changes)
    new = (pair for pair in transfer.pairs if pair.name in changes.to_copy)
    for pairs in [list(group) for _, group in groupby(new, lambda pair: pair.plan.source.name)]:
        try:
            result = copy_tables(migration, replace(transfer, pairs=pairs))
        except InputError as error:
            changes.stopped |= dict.fromkeys((pair.name for pair in pairs), error)
            continue
        for table in result.tables:
            if table.errors:
                changes.stopped[table.name] = table.errors[0]
            else:
                migration.events.notice(f"Copied {table.name}.", table=table.name, cause="copied")


def _finish_writing(migration: Migration, transfer: Transfer, gate: Gate, *, failed: bool) -> list[str]:
    """Returns the tables that have been created, altered or dropped during the pass, which says nothing of them."""
    known, altered = {plan.name for plan in migration.plans} | transfer.not_ready.keys(), list[str]()
    while True:
        pairs = [pair for pair in transfer.pairs if pair.name not in altered]
        try:
            plans = finish_writing(migration, replace(transfer, pairs=pairs), gate, failed=failed or bool(altered))
        except AlteredError as error:
            altered += error.tables
        else:
            return altered + [name for name in plans if name not in known]


def _catch_up(transfer: Transfer, gate: Gate) -> list[TableSync]:
    passes = Passes(transfer)
    catch_up = SyncPass(passes, gate, [pair for pair in transfer.pairs if pair.plan.mode is Mode.FREEZE])
    tables = [
        TableSync(name, counts, passes.errors[name], catch_up.notes[name], name in gate.holds)
        for name, counts in catch_up.run().items()
    ]
    # Under dual writes there is no record of what the target holds, since the application writes to it too.
    live = [pair for pair in transfer.pairs if pair.plan.mode is Mode.DUAL_WRITES]
    for check in Verification(passes, live, VerifyOptions(repair=True, delete_extra=True, restart=True), gate).run():
        counts = Counter(check.repaired)
        counts.update({Count.TARGET_SCAN_BYTES: check.read_units * READ_UNIT_BYTES})
        counts[Count.UNTIMED] = check.untimed
        counts[Count.READ] = check.source_rows or 0
        counts[Count.LEFT] = count_differences(check) + check.counts[Count.CHANGING] - check.counts[Count.REJECTED]
        tables.append(TableSync(check.name, counts, check.errors, check.notes, check.held))
    return sorted(tables, key=lambda table: table.name)


def _predicted_freeze(source: Session, transfer: Transfer, tables: list[TableSync], pass_seconds: float) -> float:
    """Predicts the write freeze as one last pass like this one, followed by the cut-over's comparison.

    The comparison is taken to last as long as the last verification did, or as two passes if there was none. It is
    never shorter than the limits on reading the target allow.
    """
    capacities = {pair.name: pair.read_capacity or DEFAULT_QUOTAS.table_read_units for pair in transfer.pairs}
    sizes = [
        ScanSize(
            each.counts[Count.READ],
            each.counts[Count.TARGET_SCAN_BYTES] * _PAGE_ROUNDING / READ_UNIT_BYTES,
            capacities[each.name],
        )
        for each in tables
    ]
    verified = [transfer.journal.record(each.name).verified for each in tables]
    measured = [each.seconds for each in verified if each and each.seconds]
    check = max(measured, default=0) if len(measured) == len(tables) else 2 * pass_seconds
    counts_writes = source.release >= (4,) and not source.capabilities.managed
    limited = target_scan_seconds(sizes, transfer.playbook.read_units)
    return freeze_seconds(pass_seconds, max(check, limited), needs_extra_scan=not counts_writes)
