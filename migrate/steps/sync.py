"""`sync`: catches the target up with the inserts, updates and deletes made on the source since the copy."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from shlex import quote

from migrate import clock
from migrate.cluster.session import Session
from migrate.config.choices import Mode
from migrate.engines.engine import Engine
from migrate.keyspaces.freeze import ScanSize, freeze_seconds, target_scan_seconds
from migrate.keyspaces.quotas import DEFAULT_QUOTAS
from migrate.keyspaces.sizing import READ_UNIT_BYTES
from migrate.load.gate import Gate
from migrate.load.transfer import Transfer
from migrate.results.sync import SyncResult, TableSync
from migrate.results.verify import count_differences
from migrate.state.counts import Count
from migrate.state.life_cycle import Event, allows
from migrate.steps.context import Migration
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.locking import taking_turns
from migrate.steps.shared.startup import prepare_transfer, start_engine
from migrate.steps.shared.writing import finish_writing, open_gate
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import JOB_MODULES, Passes
from migrate.verify.sync_pass import SyncPass
from migrate.verify.verification import Verification

_PAGE_ROUNDING = 1.2  # each page of a scan is charged in whole units, and some pages are empty


def sync(migration: Migration, *, yes: bool = False) -> SyncResult:
    """Makes one pass. `yes` lets it write what the gate would hold back, such as the deletes after a TRUNCATE."""
    began, intent = clock.now(), Intent("sync", Event.SYNC)
    with start_engine(migration, JOB_MODULES, intent) as engine:
        return sync_pass(migration, engine, began, yes=yes)


def sync_passes(migration: Migration, pause: float, *, yes: bool = False) -> Generator[SyncResult]:
    """Makes passes until stopped, `pause` seconds apart, and steps aside whenever another command asks.

    `yes` applies only to the first pass, so that it cannot approve an accident that has yet to happen.
    """

    def turn() -> Iterator[SyncResult]:
        nonlocal yes
        with start_engine(migration, JOB_MODULES, Intent("sync", Event.SYNC), looping=True) as engine:
            while True:
                result, yes = sync_pass(migration, engine, yes=yes), False
                yield result
                engine.wait("waiting for the next pass", clock.now() + pause)

    return taking_turns(migration.workspace, migration.playbook.keyspace, migration.notify, turn)


def sync_pass(migration: Migration, engine: Engine, started: float | None = None, *, yes: bool = False) -> SyncResult:
    """One pass, for a command that holds the journal. The time since `started` counts as that command's start-up."""
    started = started or clock.now()
    transfer = prepare_transfer(migration, engine, Intent("sync", Event.SYNC))
    with closing(open_gate(migration, transfer, "sync --once", Event.SYNC, yes=yes)) as gate:
        began = clock.now()
        tables = _catch_up(transfer, gate)
    known = {plan.name for plan in migration.plans}
    plans = finish_writing(migration, transfer, gate, failed=any(table.errors for table in tables))
    new = [plan for name, plan in plans.items() if name not in known]
    with transfer.journal.transaction():
        for table in tables:
            with transfer.journal.editing(table.name) as record:
                if allows(record.state, event := Event.CATCH_UP if table.current else Event.FALL_BEHIND):
                    record.advance(event)
                record.current_as_of = began if table.current else record.current_as_of
                record.rejected = record.rejected if table.errors or table.held else table.counts[Count.REJECTED]
                record.problem = next(map(migration.playbook.conceal, map(str, [*table.errors, *table.notes])), None)
    not_covered = dict(transfer.not_ready) | {
        plan.name: f"{plan.name} was created after this sync began. Run `create` and `copy` with --table "
        f"{quote(plan.short_name)}, and then start `sync` again."
        for plan in new
    }
    seconds = clock.now() - began
    freeze = _predicted_freeze(migration.source, transfer, tables, seconds) + 2 * (
        began - started
    )  # The freeze includes the start-up of two commands.
    whole = not (migration.playbook.only_tables or transfer.elsewhere or not_covered)
    return SyncResult(tables, began, seconds, freeze, not_covered, whole)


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
