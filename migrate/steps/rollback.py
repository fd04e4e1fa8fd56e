"""The rollback: `sync`, `verify` and `copy` with `--reverse`, which carry the target's changes back to the source.

Pass these functions a `Rollback` as their migration. The go or no-go that ends a rollback is in `cutover`.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate import clock
from migrate.config.choices import Mode
from migrate.config.playbook import Playbook
from migrate.cql.schema import Keyspace
from migrate.engines.engine import Engine
from migrate.errors import InputError
from migrate.load import survey
from migrate.load.gate import Gate
from migrate.load.transfer import Transfer
from migrate.plan.loading import FROM_FILE
from migrate.plan.planner import plan_tables
from migrate.plan.reverse import rollback_obstacles
from migrate.plan.table_plan import TablePlan
from migrate.results.copy import CopyResult, TableCopy
from migrate.results.sync import SyncResult, TableSync
from migrate.results.verify import VerifyResult, count_differences, count_repaired
from migrate.state.counts import Count, Counts
from migrate.state.directory import Workspace, state_folder
from migrate.state.life_cycle import Event
from migrate.state.recorded_transforms import with_transforms
from migrate.state.units import Receipt, Tally
from migrate.steps.context import Migration
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.startup import prepare_transfer, recheck_plans, start_engine
from migrate.steps.verify import check_verify_options
from migrate.target.catalog import target_schema
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Passes
from migrate.verify.rollback.rollback_pass import JOB_MODULES, RollbackPass
from migrate.verify.table_check import TableCheck

CARRY_ALL = VerifyOptions(repair=True, delete_extra=True, limits_deletes=False)


class Rollback(Migration):
    """A migration whose tables are planned with the transforms that filled them, whatever the playbook says now.

    It ignores `max_cost`, because a rollback must not pause half-way.
    """

    def __init__(self, playbook: Playbook, directory: Path | Workspace, *more: Any, **named: Any) -> None:
        super().__init__(playbook.model_copy(update={"max_cost": None}), directory, *more, **named)

    def plan(self, source: Keyspace) -> list[TablePlan]:
        """Plans with the recorded transforms, except where a user's own transform cannot be reversed as recorded.

        There the playbook's version is used, since it may have gained an `undo_row`. It does no harm if that differs in
        more: a source row is never written to unless the transforms turn it into the row as it was at the cut-over.
        """
        folder = state_folder(self.directory, self.playbook.keyspace)
        records = {name.partition(".")[2]: each for name, each in self.recorded().records.items()}
        recorded = {name: each.transforms for name, each in records.items() if each.transforms and each.has_been_live}
        plans = plan_tables(with_transforms(self.playbook, recorded, folder), source)
        lossy = {
            plan.short_name
            for plan in plans
            if not plan.lookup and any(each.loses(before) for each, before, _ in plan.steps)
        }
        own = {name for name in lossy & recorded.keys() if any(FROM_FILE in entry for entry in recorded[name].entries)}
        kept = {name: each for name, each in recorded.items() if name not in own}
        return plan_tables(with_transforms(self.playbook, kept, folder), source) if own else plans


def verify_reverse(migration: Migration, request: VerifyOptions) -> VerifyResult:
    """Checks that the source has every change made on the target since the cut-over, and can repair it."""
    check_verify_options(request)
    if request.only_differences:
        raise InputError("--differences does not go with --reverse, where each pass compares every row. Leave it out.")
    began, command = clock.now(), request.command.replace("verify", "verify --reverse")
    with open_rollback(migration, Intent(command, Event.CARRY_BACK)) as transfer:
        return VerifyResult(
            run_rollback_pass(migration, transfer, request, command), request, {}, clock.now() - began, backwards=True
        )


def sync_reverse(migration: Migration, *, yes: bool = False) -> SyncResult:
    """Makes one pass that carries the target's changes back."""
    with closing(sync_passes_reverse(migration, 0, yes=yes)) as passes:
        return next(passes)


def sync_passes_reverse(migration: Migration, pause: float, *, yes: bool = False) -> Generator[SyncResult]:
    """Makes such passes until stopped, `pause` seconds apart. `yes` applies only to the first."""
    intent = Intent("sync --reverse", Event.CARRY_BACK)
    with start_engine(migration, JOB_MODULES, intent) as engine:
        while True:
            began, transfer = clock.now(), prepare_rollback(migration, engine, intent)
            checks, yes = (
                run_rollback_pass(migration, transfer, replace(CARRY_ALL, yes=yes), "sync --reverse --once"),
                False,
            )
            seconds, whole = clock.now() - began, not (migration.playbook.only_tables or transfer.elsewhere)
            # The freeze is predicted as one more pass, plus the two that `cutover --reverse` makes.
            yield SyncResult(
                [_as_sync_result(each) for each in checks], began, seconds, 3 * seconds, {}, whole, backwards=True
            )
            engine.wait("waiting for the next pass", clock.now() + pause)


def copy_reverse(migration: Migration) -> CopyResult:
    """Refills source tables that have been emptied."""
    began = clock.now()
    with open_rollback(migration, Intent("copy --reverse", Event.CARRY_BACK)) as transfer:
        tables = [pair.plan.source for pair in transfer.pairs]
        for table, held in zip(tables, survey.have_rows(migration.source.cluster_info, tables), strict=True):
            if held:
                raise InputError(
                    f"{table.full_name} has rows on the original cluster, and `copy --reverse` only fills empty "
                    "tables. Nothing was written. Carry the changes back with `sync --reverse --once`."
                )
        checks = run_rollback_pass(
            migration, transfer, VerifyOptions(repair=True, overwrite=True), "sync --reverse --once"
        )
    return CopyResult([_as_copy_result(each) for each in checks], 1, clock.now() - began, [], [])


@contextmanager
def open_rollback(migration: Migration, intent: Intent) -> Iterator[Transfer]:
    """Does what `open_transfer` does, and also refuses tables that cannot be rolled back."""
    with start_engine(migration, JOB_MODULES, intent) as engine:
        yield prepare_rollback(migration, engine, intent)


def run_rollback_pass(
    migration: Migration, transfer: Transfer, request: VerifyOptions, command: str
) -> list[TableCheck]:
    """Compares both sides with the rows at the cut-over, and writes to the source if asked to repair."""
    if not request.repair:
        checks = RollbackPass(Passes(transfer), transfer.pairs, request).run()
    else:
        with closing(Gate(transfer, migration.source, command, Event.CARRY_BACK, yes=request.yes)) as gate:
            checks = RollbackPass(Passes(transfer), transfer.pairs, request, gate).run()
    recheck_plans(migration, transfer)
    for name, check in checks.items():
        with transfer.journal.editing(name) as record:
            record.carried_back_as_of = (
                check.began_at if check.complete and not count_differences(check) else record.carried_back_as_of
            )
            record.problem = next(map(migration.playbook.conceal, map(str, [*check.errors, *check.notes])), None)
    return list(checks.values())


def prepare_rollback(migration: Migration, engine: Engine, intent: Intent) -> Transfer:
    transfer = prepare_transfer(migration, engine, intent)
    for sentence in transfer.elsewhere.values():
        migration.notify_once(f"Left alone: {sentence}")
    problems = list(obstacles_to_rollback(transfer))
    for pair in transfer.pairs:
        record = transfer.journal.record(pair.name)
        if record.cut_over_rows is None:
            problems.append(
                f"{pair.name}: it was cut over from another --dir, which has the rows as they were then. Give that "
                "one. If it is lost, run `cutover --unchecked` here: every row that differs is then reported as a "
                "conflict."
            )
    if problems:
        raise InputError("\n".join(["These tables cannot be rolled back. Nothing was written.", *problems]))
    return transfer


def obstacles_to_rollback(transfer: Transfer) -> Iterator[str]:
    """Yields why the transforms, or the target's schema as it is now, would lose some of a table's changes."""
    moved = target_schema(transfer.target, transfer.playbook.target_keyspace)
    plans = [pair.plan for pair in transfer.pairs]
    assert moved
    for plan in (plan for plan in plans if not plan.lookup):
        columns = transfer.journal.record(plan.name).columns
        left = columns.left if columns else ()
        yield from (f"{plan.name}: {each}" for each in rollback_obstacles(plan, plans, moved, left))


def _as_sync_result(check: TableCheck) -> TableSync:
    counts = Counter(check.repaired)
    counts[Count.UNTIMED] = check.untimed
    counts[Count.READ], counts[Count.LEFT] = (
        check.source_rows or 0,
        count_differences(check) - check.counts[Count.REJECTED],
    )
    return TableSync(check.name, counts, check.errors, check.notes, check.held)


def _as_copy_result(check: TableCheck) -> TableCopy:
    written, rejected = count_repaired(check), count_differences(check)
    counts = Counts(
        {
            Count.READ: written + rejected,
            Count.WRITTEN: written,
            Count.REJECTED: rejected,
            Count.WRITE_UNITS: check.repaired[Count.WRITE_UNITS],
        }
    )
    tally = Tally(Receipt(counts=counts, notes=check.notes), check.ranges, check.ranges_read, check.ranges_read)
    return TableCopy(check.name, Mode.FREEZE, tally, check.errors, check.file, [])
