"""`undo`: restores the rows that were saved by the last pass that deleted or overwrote any."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from migrate.config.changes import ChangeKind
from migrate.errors import InputError
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import TablePair, Transfer
from migrate.plan.table_plan import TablePlan
from migrate.results.undo import TableUndo, UndoResult, describe_saved_rows
from migrate.state import parquet, rows
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event, State, allows
from migrate.state.rows import DELETED, OVERWRITTEN
from migrate.state.saved_passes import SavedPass
from migrate.steps.context import Migration
from migrate.steps.rollback import Rollback
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.startup import prepare_transfer, start_engine
from migrate.verify import undo_job
from migrate.verify.net_changes import count_saved_rows, net_changes, saved_files
from migrate.verify.passes import Passes
from migrate.verify.rollback.cut_over_rows import remember_undone
from migrate.verify.undo_job import UndoJob

_RESTORE = "undo"


def undo(migration: Migration, confirm: Callable[[str], bool]) -> UndoResult:
    """Takes back one pass. Each further call takes back the pass before.

    `confirm` is told what would be restored, and nothing happens unless it returns True.
    """
    with start_engine(migration, [undo_job.__name__], Intent("undo")) as engine:
        journal = engine.journal
        if not (saved := _last_saved(journal, {plan.name for plan in migration.plans})):
            raise InputError(
                f"Nothing is saved in {migration.workspace} for `undo`. To take back a go, see `cutover --undo`."
            )
        backwards = saved[0].on_source
        names = tuple(each.table.partition(".")[2] for each in saved)
        with migration.for_tables(names, Rollback if backwards else Migration) as narrowed:
            transfer = prepare_transfer(narrowed, engine, Intent("undo"))
            transfer = replace(
                transfer, pairs=[pair for pair in transfer.pairs if pair.name in {each.table for each in saved}]
            )
            for each in saved:
                _refuse_unless_rows_fit(journal, each, {pair.name: pair for pair in transfer.pairs}[each.table])
            if not confirm(
                describe_saved_rows(saved, {each.table: count_saved_rows(journal, each.task) for each in saved})
            ):
                raise InputError("Nothing was put back. To go ahead, give --yes.")
            event = Event.CARRY_BACK if backwards else Event.RESTORE
            with closing(Gate(transfer, narrowed.source, "undo", event, yes=True, undoable=False)) as gate:
                return UndoResult(saved[0], _restore(transfer, gate, saved))


def _last_saved(journal: Journal, tables: set[str]) -> list[SavedPass]:
    """Returns the entries of the latest pass that saved rows. A pass that died first has an entry but no files."""
    passes = (each for each in journal.saved_passes() if each.table in tables and _has_rows(journal, each))
    first = next(passes, None)
    return [first, *takewhile(lambda each: each.id == first.id, passes)] if first else []


def _has_rows(journal: Journal, saved: SavedPass) -> bool:
    return any(parquet.count_rows(path, rows.SCHEMA) for path in saved_files(journal, saved.task))


def _refuse_unless_rows_fit(journal: Journal, saved: SavedPass, pair: TablePair) -> None:
    """Raises InputError if the application uses the table, or if it is not the one the rows were saved from."""
    state, name, identity = journal.record(saved.table).state, saved.table, pair.identity
    if not allows(state, Event.CARRY_BACK if saved.on_source else Event.RESTORE):
        side, way = ("source", "cutover --reverse --undo") if saved.on_source else ("target", "cutover --undo")
        step = f" If it has not moved there, run `{way}` first." if state in (State.CUT_OVER, State.ROLLED_BACK) else ""
        raise InputError(
            f"{name} is {state}, so the application uses the {side}, and nothing was put back there.{step}"
        )
    # `reset` saves rows for the table that is about to take their table's place.
    before = replace(saved.identity, target_table_id=saved.identity.target_table_id or identity.target_table_id)
    must_match = {ChangeKind.TARGET}
    must_match |= {ChangeKind.SOURCE} if saved.on_source else set()
    must_match |= {ChangeKind.TRANSFORMS} if saved.columns is None else set()
    clauses = [f"its {change}" for change in identity.changes(before) if change.kind in must_match]
    types = {column.name: str(column.type) for column in pair.plan.target.columns}
    clauses += [
        f"it has no column {name} {type}" for name, type in (saved.columns or {}).items() if types.get(name) != type
    ]
    if clauses:
        raise InputError(
            f"The saved rows of {name} do not fit it now: {'; '.join(clauses)}. Nothing was put back. If the "
            "playbook has changed, use the one that they were saved under, and if need be `reset` with it first. If "
            "the source's columns have changed, read the rows as Parquet instead: see docs/files.md."
        )


def _restore(transfer: Transfer, gate: Gate, saved: list[SavedPass]) -> list[TableUndo]:
    journal, passes, pairs = transfer.journal, Passes(transfer), {pair.name: pair for pair in transfer.pairs}
    permits = gate.admit(dict.fromkeys(pairs, PlannedChanges()))
    for name in () if gate.backwards else permits:
        with journal.editing(name) as record:
            record.restored, record.doubtful, record.current_as_of = True, True, None
    for each in saved if gate.backwards else ():
        with journal.editing(each.table) as record:
            record.undid_rollback = True
        remember_undone(journal, pairs[each.table].plan, saved_files(journal, each.task))
    known = {each.table for each in saved if each.knows_expiries}
    counts: dict[str, Counter[str]] = {each.table: Counter() for each in saved}
    notes: dict[str, list[str]] = {each.table: [] for each in saved}
    for kind in (DELETED, OVERWRITTEN):
        found = {each.table: net_changes(journal, each.task, kind) for each in saved}
        tasks, work = passes.queue(_RESTORE, found, rows.SCHEMA), []
        for task in tasks:
            pair = pairs[task.table]
            target = pair.target.with_left_columns or pair.target
            side = pair.source if gate.backwards else replace(target, unknown_ttl=pair.plan.unknown_ttl)
            guessing = not side.recovers_ttl and task.table not in known
            plan = TablePlan(side.table, side.table, settle_seconds=pair.plan.settle_seconds)
            work.append(gate.assignment(_RESTORE, pair, UndoJob(plan, side, task, permits[task.table], guessing)))
        passes.add_errors(transfer.write(_RESTORE, work))
        for task in tasks:
            total = journal.tally(task).total
            counts[task.table] += total.counts
            notes[task.table] += total.notes
            journal.clear(task)
    for each in saved:
        if not passes.errors[each.table]:
            journal.forget_saved_pass(each)
    return [TableUndo(name, counts[name], notes[name], passes.errors[name]) for name in sorted(counts)]
