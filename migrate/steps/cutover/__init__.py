"""`cutover`: the go or no-go that hands tables over to the target, or with `--reverse` back to the source.

A cut-over proves that the two sides are equal, checks the conditions of a go, and then records the handover. The proof
is in `scanned.py` or `followed.py`, or for a rollback in `rolling_back.py`, and `timed.py` runs the hooks around it. A
new check goes in `conditions.py`, and something new to record in `handover.py`. This package may import `sync`,
`verify`, `rollback`, `context` and `shared` from `steps`, and any lower layer.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from shlex import quote

from migrate import clock
from migrate.errors import InputError
from migrate.feeds.api import UnreadFeedError
from migrate.follow.follower import Follower
from migrate.follow.store import FollowStore
from migrate.load.transfer import TablePair, Transfer
from migrate.plurals import some_of
from migrate.results.cutover import CutoverResult
from migrate.state.life_cycle import Event, State
from migrate.state.table_record import CutOverRows
from migrate.steps.context import Migration
from migrate.steps.cutover.conditions import CutoverAttempt
from migrate.steps.cutover.followed import FollowedRoute
from migrate.steps.cutover.handover import record_handover
from migrate.steps.cutover.rolling_back import FollowedRollback, ScannedRollback
from migrate.steps.cutover.scanned import ScannedRoute
from migrate.steps.cutover.timed import Confirm, check_hooks, refused_cutover, timed_cutover
from migrate.steps.rollback import open_rollback
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.following import open_follower
from migrate.steps.shared.following_back import open_reverse_follower, stop_unneeded_streams
from migrate.steps.shared.freeze import end_freeze_without_go, forget_freeze
from migrate.steps.shared.startup import open_transfer, prepare_transfer
from migrate.verify.passes import JOB_MODULES, Passes
from migrate.verify.rollback import cut_over_rows, rollback_pass


def cutover(
    migration: Migration,
    *,
    accept_rejected: bool = False,
    accept_unreachable: bool = False,
    ignored: Collection[str] = (),
    within: float | None = None,
    dry_run: bool = False,
    confirm: Confirm | None = None,
) -> CutoverResult:
    """Proves that the sides are equal while the source takes no writes, and then records the cut-over.

    After a go, no command writes to those tables on the target. `ignored` are tables that only the target may have.
    With `within`, it stops the writers itself for at most that many seconds, and followed tables need no scan. If the
    playbook has no `freeze` hook, `confirm` is called to have a person stop them. A `dry_run` records nothing.
    """
    began, intent = clock.now(), Intent("cutover", Event.CUT_OVER)
    if within is not None:
        check_hooks(migration.playbook)
        migration.spending.limit = None  # A cut-over must not pause half-way.
    with open_transfer(migration, JOB_MODULES, intent) as transfer:
        attempt = CutoverAttempt(
            migration, transfer, accept_rejected=accept_rejected, accept_unreachable=accept_unreachable, ignored=ignored
        )
        journal = transfer.journal
        if within is not None and any(journal.record(pair.name).followed for pair in transfer.pairs):
            try:
                with _follow_all(migration, transfer, _names(transfer)) as follower:
                    followed = FollowedRoute(attempt, follower)
                    result = timed_cutover(migration, journal, followed, within, dry_run=dry_run, confirm=confirm)
                    if result.recorded:
                        followed.tidy_up()
            except UnreadFeedError as error:
                causes = [each.removesuffix(".") for each in migration.playbook.conceal(str(error)).splitlines()]
                return refused_cutover(migration, _names(transfer), causes, within, dry_run=dry_run)
            return result
        route = ScannedRoute(attempt)
        if within is not None:
            result = timed_cutover(migration, journal, route, within, dry_run=dry_run, confirm=confirm)
        else:
            if not (obstacles := route.compare()) and not dry_run:
                route.record()
            result = CutoverResult(route.verification(), obstacles, route.tables, clock.now() - began, dry_run)
        route.tidy_up(go=result.recorded)
    return result


def _follow_all(
    migration: Migration, moving: Transfer, names: list[str], *, backwards: bool = False
) -> AbstractContextManager[Follower]:
    """Takes over from `follow`, with the tables that stay behind too, so that none of them misses a change."""
    followed = FollowStore(moving.journal, backwards=backwards).followed_tables()
    if others := [name for name in names if name not in followed]:
        raise InputError(
            f"Not every table is being followed, so nothing was stopped: {some_of(others, 10)}. Run "
            f"`follow{' --reverse' * backwards}` until it is ready, or move those first with --table."
            + " Tables under dual writes need no freeze."
            * (not backwards)
        )
    if set(followed) != set(names):
        migration = migration.for_tables(tuple(name.partition(".")[2] for name in followed), type(migration))
        intent = Intent("cutover", Event.CARRY_BACK if backwards else Event.COPY, leaves_cut_over=True)
        moving = prepare_transfer(migration, moving.engine, intent)
    return (open_reverse_follower if backwards else open_follower)(migration, moving, compacts=False)


def roll_back(
    rollback: Migration,
    *,
    accept_rejected: bool = False,
    accept_conflicts: bool = False,
    ignored: Collection[str] = (),
    within: float | None = None,
    dry_run: bool = False,
    confirm: Confirm | None = None,
) -> CutoverResult:
    """Does what `cutover` does, for an application that moves back to the source. `rollback` must be a `Rollback`."""
    began = clock.now()
    if within is not None:
        check_hooks(rollback.playbook)
    with open_rollback(rollback, Intent("cutover --reverse", Event.ROLL_BACK)) as transfer:
        attempt = CutoverAttempt(
            rollback, transfer, accept_rejected=accept_rejected, accept_conflicts=accept_conflicts, ignored=ignored
        )
        journal, route = transfer.journal, ScannedRollback(attempt)
        if within is None:
            if not (obstacles := route.compare()) and not dry_run:
                route.record()
            result = CutoverResult(route.verification(), obstacles, route.tables, clock.now() - began, dry_run)
        elif any(journal.record(name).followed for name in route.tables):
            with _follow_all(rollback, transfer, route.tables, backwards=True) as follower:
                followed = FollowedRollback(attempt, follower)
                result = timed_cutover(rollback, journal, followed, within, dry_run=dry_run, confirm=confirm)
                if result.recorded:
                    result = replace(result, missed=followed.late_changes())
                    followed.tidy_up()
        else:
            result = timed_cutover(rollback, journal, route, within, dry_run=dry_run, confirm=confirm)
        if result.recorded:
            stop_unneeded_streams(rollback, journal)
    return result


def record_cutover(migration: Migration) -> list[str]:
    """`cutover --unchecked`: record that the application has moved already, and return the tables' names."""
    forget_freeze(migration, backwards=False)
    with open_transfer(migration, [], Intent("cutover --unchecked", Event.RECORD_CUT_OVER)) as transfer:
        unrecorded = [pair for pair in transfer.pairs if not _has_cut_over_rows(transfer, pair)]
        for pair in unrecorded:
            cut_over_rows.forget_cut_over_rows(transfer.journal, pair.name)
        record_handover(
            migration.source, replace(transfer, pairs=unrecorded), Event.RECORD_CUT_OVER, CutOverRows.LAST_WRITTEN
        )
    return _names(transfer)


def record_rollback(rollback: Migration, *, yes: bool = False) -> list[str]:
    """`cutover --reverse --unchecked`, for an application that is back on the source already."""
    forget_freeze(rollback, backwards=True)
    return _abandon_target(rollback, Intent("cutover --reverse --unchecked", Event.ROLL_BACK, yes))


def undo_cutover(rollback: Migration, *, yes: bool = False) -> list[str]:
    """`cutover --undo`, which takes back a go for an application that never moved."""
    return _abandon_target(rollback, Intent("cutover --undo", Event.UNDO_CUT_OVER, yes))


def undo_rollback(rollback: Migration) -> list[str]:
    """`cutover --reverse --undo`, for an application that stayed on the target.

    Anything that it wrote to the source shows as a conflict in a later rollback.
    """
    with open_transfer(rollback, [], Intent("cutover --reverse --undo", Event.UNDO_ROLL_BACK)) as transfer:
        record_handover(rollback.source, transfer, Event.UNDO_ROLL_BACK)
        end_freeze_without_go(rollback, transfer.journal)
    return _names(transfer)


def _abandon_target(rollback: Migration, intent: Intent) -> list[str]:
    """Makes the source the live side again without a rollback's comparison.

    `sync` will then overwrite the target, so this refuses if the target has newer changes, unless the user says
    `--yes`.
    """
    assert intent.event
    with open_transfer(rollback, rollback_pass.JOB_MODULES, intent) as transfer:
        if not intent.yes and (causes := rollback_pass.unmerged_changes(Passes(transfer), transfer.pairs)):
            tables = "".join(f" --table {quote(name)}" for name in transfer.playbook.only_tables)
            reasons = [f"  {name}: {cause}." for name, cause in causes.items()]
            advice = (
                "To keep those changes, roll back as docs/rollback.md says, in the --dir of the cut-over. To give "
                f"them all up, run `{intent.command} --yes{tables}`: the next `sync` then overwrites them, and saves "
                "them for `undo`."
            )
            raise InputError("\n".join(["The cut-over stays on record.", *reasons, advice]))
        record_handover(rollback.source, transfer, intent.event, yes=intent.yes)
        end_freeze_without_go(rollback, transfer.journal)
        stop_unneeded_streams(rollback, transfer.journal)
    return _names(transfer)


def _has_cut_over_rows(transfer: Transfer, pair: TablePair) -> bool:
    record = transfer.journal.record(pair.name)
    return record.state is State.CUT_OVER and record.cut_over_rows is not None


def _names(transfer: Transfer) -> list[str]:
    return [pair.name for pair in transfer.pairs]
