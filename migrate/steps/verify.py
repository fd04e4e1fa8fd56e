"""`verify`: checks that the target has every row of the source and no others, and can repair the differences."""

import time
from contextlib import closing
from dataclasses import replace

from migrate import clock
from migrate.config.changes import ChangeKind
from migrate.config.choices import Mode
from migrate.errors import InputError
from migrate.formatting import iso_time
from migrate.load.gate import Gate
from migrate.load.transfer import TablePair, Transfer
from migrate.results.verify import VerifyResult
from migrate.state.counts import Count
from migrate.state.life_cycle import Event, State, allows
from migrate.state.table_record import LastVerification
from migrate.state.units import COPY, Task
from migrate.steps.context import Migration
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.schema_changes import open_changed_transfer
from migrate.steps.shared.startup import open_transfer, recheck_plans
from migrate.steps.shared.writing import finish_writing, open_gate
from migrate.verify.compare import KINDS
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import JOB_MODULES, Passes
from migrate.verify.table_check import TableCheck
from migrate.verify.verification import Verification


def verify(migration: Migration, request: VerifyOptions | None = None) -> VerifyResult:
    """Compares every row by default. The options choose a sample, the last differences or a repair."""
    request = request or VerifyOptions()
    check_verify_options(request)
    if request.overwrite:
        raise InputError("--overwrite settles the conflicts of a rollback. Give --reverse too, or leave it out.")
    intent = Intent(request.command, Event.REPAIR if request.repair else None, request.yes)
    with (open_changed_transfer if request.repair else open_transfer)(migration, JOB_MODULES, intent) as transfer:
        if not request.repair:
            return verify_tables(migration, transfer, request)
        with closing(open_gate(migration, transfer, request.command, Event.REPAIR, yes=request.yes)) as gate:
            return verify_tables(migration, transfer, request, gate)


def check_verify_options(request: VerifyOptions) -> None:
    """Raises InputError for flags that do not go together."""
    for flag, given in (("--delete-extra", request.delete_extra), ("--overwrite", request.overwrite)):
        if given and not request.repair:
            raise InputError(f"{flag} is a part of repairing. Give --repair too.")
    if request.overwrite and not request.yes:
        raise InputError("--overwrite replaces rows that were changed on the source. If that is meant, give --yes too.")
    if request.delete_extra and request.partial:
        raise InputError("--delete-extra needs complete scans of both sides. Leave out --sample and --differences.")
    if request.sample is not None and request.only_differences:
        raise InputError("--sample and --differences each choose what to look at. Give one of them.")


def verify_tables(
    migration: Migration,
    transfer: Transfer,
    request: VerifyOptions,
    gate: Gate | None = None,
    *,
    snapshot: bool = False,
) -> VerifyResult:
    """Compares the transfer's tables, and repairs them if given a `gate`. `snapshot` keeps the scan for a rollback."""
    began = time.monotonic()
    ageing = {pair.name: why for pair in transfer.pairs if (why := _why_still_ageing_out(transfer, pair))}
    pairs = [pair for pair in transfer.pairs if pair.name not in ageing]
    checks = Verification(Passes(transfer), pairs, request, gate, snapshot=snapshot).run()
    if gate:
        finish_writing(migration, transfer, gate, failed=any(check.errors for check in checks))
    else:
        recheck_plans(migration, transfer)
    seconds = time.monotonic() - began
    with transfer.journal.transaction():
        for pair, check in zip(pairs, checks, strict=True) if not request.partial else ():
            _record_outcome(transfer, pair, check, None if gate or check.resumed_from else seconds)
        for pair, check in zip(pairs, checks, strict=True):
            _doubt_following(transfer, pair, check)
    return VerifyResult(checks, request, ageing, seconds)


def _doubt_following(transfer: Transfer, pair: TablePair, check: TableCheck) -> None:
    """The feed may never name a row that differs, so a followed table needs another scan before it is cut over."""
    if sum(check.counts[kind] for kind in KINDS) > check.counts[Count.REJECTED]:
        with transfer.journal.editing(pair.name) as record:
            if record.followed and record.state is not State.CUT_OVER:
                record.followed = replace(record.followed, since=clock.now(), gaps=("A comparison found differences",))


def _record_outcome(transfer: Transfer, pair: TablePair, check: TableCheck, seconds: float | None) -> None:
    """Saves the outcome for `status`, unless other tables than the migration's own were compared."""
    with transfer.journal.editing(pair.name) as record:
        changes = pair.identity.changes(record.identity) if record.identity else []
        if any(each.kind in (ChangeKind.SOURCE, ChangeKind.TARGET) for each in changes):
            return
        missing, extra, different = (check.counts[kind] for kind in KINDS)
        seconds = seconds or (record.verified.seconds if record.verified else None)
        record.verified = LastVerification(
            check.began_at, check.complete, missing, extra, different, check.source_rows, check.target_rows, seconds
        )
        if check.found is not None:
            record.rejected = check.counts[Count.REJECTED] if check.complete else record.rejected
            record.problem = next(map(transfer.playbook.conceal, map(str, [*check.errors, *check.notes])), None)
        if record.verified.differences > check.counts[Count.REJECTED] and allows(record.state, Event.FALL_BEHIND):
            record.advance(Event.FALL_BEHIND)


def _why_still_ageing_out(transfer: Transfer, pair: TablePair) -> str | None:
    """An age_out table cannot be compared until the rows that were not copied have expired."""
    task = Task(COPY, pair.name)
    if pair.plan.mode is not Mode.AGE_OUT or not transfer.journal.units(task):
        return None
    last = transfer.journal.tally(task).total.last_expiry
    return f"not compared: it is ageing out, and is complete at {iso_time(last)}" if last > clock.now() else None
