"""`copy`: writes every row of the source to the target, and resumes wherever an earlier run stopped."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from migrate.aws.metrics import Throttling, throttle_causes
from migrate.capacity.apply import prewarm_tables, raise_capacity, restore_capacity
from migrate.capacity.plan import plan_capacity
from migrate.config.choices import Mode
from migrate.engines.api import JobAssignment, Outcome
from migrate.engines.stopping import interrupt_on_signals
from migrate.errors import IncompleteError, InputError, MigrateError
from migrate.load import copy_job, survey
from migrate.load.copy_job import CopyJob
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import TablePair, Transfer
from migrate.load.unknown_expiry import require_ttl_choice
from migrate.load.write.guarded_writer import Permit
from migrate.plurals import counted, some_of
from migrate.results.copy import CopyResult, TableCopy
from migrate.state import parquet, rows
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.life_cycle import Event, State
from migrate.state.rows import REJECTS
from migrate.state.units import COPY, Receipt, Task
from migrate.steps.context import Migration
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.regions import begin_next_region
from migrate.steps.shared.schema_changes import open_changed_transfer
from migrate.steps.shared.writing import finish_writing, open_gate
from migrate.target.actions import dollars
from migrate.target.catalog import table_states

_KEYS = parquet.versioned("keys", 1, [("static", pa.bool_()), ("key", pa.binary())])
_REPLAYED = "replayed"  # the kind of a rejects file while its rows are being retried
_SHOWN_REJECTS = 10


def copy(migration: Migration, *, fraction: float = 1) -> CopyResult:
    """Copies the tables. With `fraction`, it copies only that share of each token range, as a pilot.

    The counts in the result cover every run in the directory, and not only this one.
    """
    with open_changed_transfer(migration, [copy_job.__name__], Intent("copy", Event.COPY)) as transfer:
        return copy_tables(migration, transfer, fraction)


def copy_tables(migration: Migration, transfer: Transfer, fraction: float = 1) -> CopyResult:
    """Does the same for a command that already holds the journal."""
    began = time.monotonic()
    # The application may have written to these on the target, and `copy` would overwrite that unseen.
    used = [pair for pair in transfer.pairs if transfer.journal.record(pair.name).has_been_live]
    for pair in used:
        migration.notify(f"{pair.name} has been in use on the target, so `sync` brings it up to date, and not `copy`")
    transfer = replace(transfer, pairs=[pair for pair in transfer.pairs if pair not in used])
    with closing(open_gate(migration, transfer, "copy", Event.COPY)) as gate:
        permits = _prepare_tables(transfer, gate)
        throttles_before = _throttle_counts(transfer)
        loading_began = time.time()
        with _load_capacity(migration, transfer) as (raised, capacity_problems):
            tables = _copy_and_retry(migration, raised, gate, permits, fraction)
        throttling = _explain_throttling(transfer, throttles_before, loading_began)
    begin_next_region(migration)  # only now, because Keyspaces takes no change of capacity while it adds one
    return CopyResult(tables, fraction, time.monotonic() - began, throttling, capacity_problems)


@contextmanager
def _load_capacity(migration: Migration, transfer: Transfer) -> Iterator[tuple[Transfer, list[str]]]:
    """Raises the tables' capacity for the block, and restores it however the block ends.

    Yields the transfer with the raised capacity, and a list that afterwards holds what could not be restored.
    """
    playbook, spending, notify = migration.playbook, migration.spending, migration.events.notice
    target, journal = transfer.target, transfer.journal
    problems: list[str] = []
    with interrupt_on_signals():
        try:
            states = table_states(target, playbook.target_keyspace)
            plan = plan_capacity(playbook, migration.plans, target, states, migration.workspace)
            restore_capacity(target, journal, notify, keep={each.table_id for each in plan.overrides})
            for note in plan.notes:
                notify(note)
            if plan.before:
                spending.afford(dollars(plan.prewarming, "once"))
            # Pre-warming comes first, because it is slow and provisioned units are billed from when they are set.
            prewarm_tables(target, plan, notify, spending.charge)
            with spending.renting(plan.dollars_an_hour):
                raise_capacity(target, journal, plan, notify, spending.charge)
                if plan.before:
                    states = table_states(target, playbook.target_keyspace)
                    pairs = [
                        replace(pair, capacity=states[pair.plan.target.name].write_units) for pair in transfer.pairs
                    ]
                    transfer = replace(transfer, pairs=pairs)
                yield transfer, problems
        finally:
            problems += restore_capacity(target, journal, notify)


def _throttle_counts(transfer: Transfer) -> dict[str, int]:
    return {pair.name: transfer.journal.tally(_task(pair)).counts[Count.THROTTLES] for pair in transfer.pairs}


def _explain_throttling(transfer: Transfer, counts_before: dict[str, int], since: float) -> list[Throttling]:
    """Asks CloudWatch for the cause, for each table that this run saw throttled."""
    counts = _throttle_counts(transfer)
    throttled = [pair.plan.target for pair in transfer.pairs if counts[pair.name] > counts_before[pair.name]]
    if not throttled or not transfer.target.capabilities.managed:
        return []
    return throttle_causes(transfer.target.endpoint, throttled, since, time.time())


def _copy_and_retry(
    migration: Migration, transfer: Transfer, gate: Gate, permits: dict[str, Permit], fraction: float
) -> list[TableCopy]:
    """Copies the ranges that are left, and then retries the rows that earlier runs rejected."""
    journal = transfer.journal
    jobs = {
        pair.name: CopyJob(pair.plan, pair.source, pair.target, permits[pair.name], fraction) for pair in transfer.pairs
    }
    rejected_before = {pair.name: bool(journal.files(_task(pair), REJECTS)) for pair in transfer.pairs}
    errors: dict[Task, list[MigrateError]] = defaultdict(list, _run_jobs(transfer, gate, transfer.pairs, jobs).errors)
    if again := [pair for pair in transfer.pairs if rejected_before[pair.name] and journal.tally(_task(pair)).complete]:
        for pair in again:
            _queue_rejects(transfer, pair)
        errors |= _run_jobs(transfer, gate, again, jobs).errors
    finish_writing(migration, transfer, gate, failed=any(errors.values()))
    with journal.transaction():  # one wait for the disk, however many tables there are
        tables = [_finish_table(transfer, pair, errors[_task(pair)]) for pair in transfer.pairs]
    for pair in transfer.pairs:
        journal.remove_orphan_files(_task(pair), REJECTS)
    return tables


def _task(pair: TablePair) -> Task:
    return Task(COPY, pair.name)


def _prepare_tables(transfer: Transfer, gate: Gate) -> dict[str, Permit]:
    """Refuses what is unsafe before anything is written, and gives each new table its token ranges."""
    journal = transfer.journal
    records = {pair.name: journal.record(pair.name) for pair in transfer.pairs}
    new = [
        pair for pair in transfer.pairs if records[pair.name].state is State.CREATED and pair.plan.mode is Mode.FREEZE
    ]
    occupied = survey.have_rows(transfer.target.cluster_info, [pair.plan.target for pair in new])
    if names := [pair.plan.target.full_name for pair, held in zip(new, occupied, strict=True) if held]:
        raise InputError(
            f"The target already has rows in {some_of(names, 10)} that no copy in {journal.workspace} wrote. Nothing "
            "was written. To resume an earlier copy, give its --dir. If that is lost, run `verify --repair "
            "--delete-extra`. If the application writes there too, set `mode: dual_writes`. To start over, run `reset`."
        )
    # Rows that were written under another choice of what to do with unknown expiries are written again.
    for pair in transfer.pairs:
        record = records[pair.name]
        changed = record.state is not State.CREATED and record.unknown_ttl != pair.plan.unknown_ttl
        if changed and (journal.tally(_task(pair)).counts[Count.UNKNOWN_EXPIRY] or record.doubtful):
            transfer.notify(f"unknown_ttl has changed for {pair.name}, so it is copied again")
            with journal.editing(pair.name) as record:
                record.advance(Event.COPY_AGAIN)
                record.doubtful = True
            journal.clear(_task(pair))
    fresh = [pair for pair in transfer.pairs if not journal.units(_task(pair)) and not journal.record(pair.name).copied]
    ranges_by_table = survey.ranges(fresh[0].source.cluster_info, [pair.plan.source for pair in fresh]) if fresh else []
    with journal.transaction():
        for pair, ranges in zip(fresh, ranges_by_table, strict=True):
            journal.add_units(_task(pair), ranges)
        for pair in transfer.pairs:
            with journal.editing(pair.name) as record:
                record.unknown_ttl = pair.plan.unknown_ttl
    for pair in transfer.pairs:
        for kind in (FINGERPRINTS, REJECTS):
            journal.remove_orphan_files(_task(pair), kind)
    permits = gate.admit({pair.name: PlannedChanges() for pair in transfer.pairs})
    for name, why in gate.holds.items():
        raise IncompleteError(f"{name}: {why}. Run the same command again.")
    return permits


def _run_jobs(transfer: Transfer, gate: Gate, pairs: list[TablePair], all_jobs: dict[str, CopyJob]) -> Outcome:
    jobs = {pair.name: all_jobs[pair.name] for pair in pairs}

    def assignment(pair: TablePair) -> tuple[TablePair, JobAssignment]:
        job = replace(
            jobs[pair.name], lookups={name: job for name, job in jobs.items() if job.plan.base_table == pair.name}
        )
        return gate.assignment(COPY, pair, job, lambda total: _require_ttl_choice(pair, total))

    return transfer.write(
        COPY, [assignment(pair) for pair in pairs if not transfer.journal.tally(_task(pair)).complete]
    )


def _require_ttl_choice(pair: TablePair, total: Receipt) -> None:
    if pair.plan.mode is not Mode.AGE_OUT:  # which writes nothing
        require_ttl_choice(pair.source, total.counts)


def _queue_rejects(transfer: Transfer, pair: TablePair) -> None:
    """Queues the rows that an earlier run rejected, in case the cause has been fixed. They are read and counted
    again."""
    journal, task = transfer.journal, _task(pair)
    files = journal.files(task, REJECTS)
    count = sum(file.rows for file in files)
    transfer.notify(f"Trying again the {counted(count, 'rejected row')} of {pair.name}")
    journal.remove_orphan_files(task, "keys")
    keys = parquet.read([file.path for file in files], rows.SCHEMA, _KEYS.names)
    lists = parquet.write_key_lists(journal.new_file(task, "keys"), _KEYS, keys)
    correction = Receipt()
    correction.counts.update({Count.READ: -count, Count.REJECTED: -count})
    with journal.transaction():
        journal.add_units(task, lists, correction)
        journal.relabel_files(task, REJECTS, _REPLAYED)


def _finish_table(transfer: Transfer, pair: TablePair, errors: list[MigrateError]) -> TableCopy:
    """Records the outcome in the table's record, and returns it."""
    journal, task = transfer.journal, _task(pair)
    tally = journal.tally(task)
    try:
        _require_ttl_choice(pair, tally.total)
    except InputError as error:
        errors = errors or [error]
    if tally.complete:
        journal.forget_files(task, _REPLAYED)
    with journal.editing(pair.name) as record:
        if tally.complete and not errors:
            record.advance(Event.FINISH_COPY)
        record.rejected = record.rejected if record.current_as_of else tally.counts[Count.REJECTED]
        record.problem = transfer.playbook.conceal(str(errors[0])) if errors else None
    paths = journal.paths(task, REJECTS)
    examples = parquet.first_rows(parquet.read(paths, rows.SCHEMA, ["primary_key", "reason"]), _SHOWN_REJECTS)
    return TableCopy(pair.name, pair.plan.mode, tally, errors, paths[0].parent if paths else None, examples)
