"""Ending a write freeze with the right hook, in the cut-over that began it or else in the next command.

The journal alone decides. If it has the go, the application may already be on the other side, so `unfreeze` is never
run. If it does not, nobody has been told to move, so `switch` is never run.
"""

import threading
from contextlib import suppress
from dataclasses import replace

from migrate import clock
from migrate.config.hooks import Hook
from migrate.config.playbook import Playbook
from migrate.engines.stopping import call_on_signals
from migrate.errors import AnotherRunError, InputError, MigrateError
from migrate.monitoring.hook_command import run_hook
from migrate.monitoring.running_hook import end_leftover_hook
from migrate.plurals import some_of
from migrate.state.following import Freeze, FreezeStage, read_freeze, save_freeze
from migrate.state.journal import Journal, open_journal
from migrate.state.life_cycle import Event
from migrate.steps.context import Migration
from migrate.steps.shared.locking import ask_to_step_aside, locked_journal
from migrate.target.handover import journal_id, own_record
from migrate.target.records import TargetRecords

_HOOK_SECONDS = 600  # for `switch` and `unfreeze`, which no deadline may cut short
_QUIET_CHECK_SECONDS = 30
_ASK_TARGET_SECONDS = 5  # The application is down meanwhile.
_HOOK_FILE = ".hook"  # a dot keeps it out of S3
_TO_TARGET, _TO_SOURCE = (
    (Event.CUT_OVER, Event.RECORD_CUT_OVER, Event.UNDO_ROLL_BACK),
    (Event.ROLL_BACK, Event.UNDO_CUT_OVER),
)


def run_freeze_hook(
    playbook: Playbook, journal: Journal, hook: Hook, freeze: Freeze, seconds: float = _HOOK_SECONDS
) -> str | None:
    """Returns what went wrong, if anything did."""
    tables = " ".join(name.partition(".")[2] for name in freeze.tables)
    sides = ("target", "source") if freeze.backwards else ("source", "target")
    variables = {"TABLES": tables, "FROM": sides[0], "TO": sides[1]}
    return run_hook(playbook, hook, seconds, variables, noted_in=journal.folder / _HOOK_FILE)


def end_freeze(migration: Migration, journal: Journal) -> str | None:
    """Runs `switch` or `unfreeze` if a freeze is on record. Returns what is left for a person to do, if anything."""
    if not (freeze := read_freeze(journal)):
        return None
    with call_on_signals(lambda: None):  # A hook that is cut short would leave the application in no known state.
        problem = (_switch if freeze.has_go(journal) else _unfreeze)(migration, journal, freeze)
    if problem:
        migration.events.failed("freeze_not_ended", problem)
    return problem


def end_abandoned_freeze(migration: Migration, event: Event | None) -> None:
    """Deals with the freeze of a cut-over that was killed. `event` is what the present command is about to cause."""
    if not migration.recorded().facts.get("freeze"):
        return
    with suppress(AnotherRunError), open_journal(migration.workspace, migration.playbook.keyspace) as journal:
        if not (freeze := read_freeze(journal)):
            return
        end_leftover_hook(journal.folder / _HOOK_FILE, migration.notify)
        takes_back = event in (_TO_TARGET if freeze.backwards else _TO_SOURCE)
        if _was_overtaken(migration, journal, freeze):
            migration.notify(
                "A cut-over from another --dir has followed the one that was cut short, so no hook is run."
            )
            save_freeze(journal, None)
        elif not freeze.has_go(journal):
            migration.events.notice("A cut-over has ended without lifting its write freeze.", cause="abandoned_freeze")
            end_freeze(migration, journal)
        elif takes_back and _has_its_tables(migration, freeze) and event in (Event.UNDO_CUT_OVER, Event.UNDO_ROLL_BACK):
            pass  # That command ends the freeze once it has taken back the go.
        elif freeze.stage is not FreezeStage.SWITCH_FAILED and _has_stayed_quiet(migration, journal, freeze):
            migration.events.notice("A cut-over has ended between its go and its switch.", cause="abandoned_freeze")
            end_freeze(migration, journal)
        else:
            migration.events.failed("freeze_not_ended", freeze.advice(journal))


def end_freeze_without_go(migration: Migration, journal: Journal) -> None:
    """Runs `unfreeze` if this command has taken back the go of an open freeze. That of other tables stays open."""
    if (freeze := read_freeze(journal)) and not freeze.has_go(journal):
        end_freeze(migration, journal)


def forget_freeze(migration: Migration, *, backwards: bool) -> None:
    """For `--unchecked`. The application has made the move that an open freeze was for, so neither hook is due."""
    if not migration.recorded().facts.get("freeze"):
        return
    with suppress(AnotherRunError), open_journal(migration.workspace, migration.playbook.keyspace) as journal:
        if (freeze := read_freeze(journal)) and freeze.backwards == backwards and _has_its_tables(migration, freeze):
            end_leftover_hook(journal.folder / _HOOK_FILE, migration.notify)
            save_freeze(journal, None)


def confirm_switch(migration: Migration) -> Freeze:
    """`cutover --switched`, for an application that a person has switched. Returns the freeze that this ends."""
    ask_to_step_aside(migration.workspace, migration.playbook.keyspace, migration.notify)
    with locked_journal(migration.workspace, migration.playbook, "cutover --switched") as journal:
        if not ((freeze := read_freeze(journal)) and freeze.has_go(journal)):
            raise InputError("No go is waiting for its switch. `status` says which side each table is on.")
        save_freeze(journal, None)
    return freeze


def _has_its_tables(migration: Migration, freeze: Freeze) -> bool:
    """Whether the command is for the freeze's tables. One hook ends it for all of them, so a part is refused."""
    left_out = [name for name in freeze.tables if all(plan.name != name for plan in migration.plans)]
    if left_out and left_out != freeze.tables:
        raise InputError(
            f"The write freeze that is still open also holds {some_of(left_out, 10)}, and ends for all its tables at "
            "once. Run this command for all of them. Nothing was changed."
        )
    return not left_out


def _was_overtaken(migration: Migration, journal: Journal, freeze: Freeze) -> bool:
    """Whether the target says, in time, that another journal has moved the application since."""
    own, handovers = journal_id(journal), {name: journal.record(name).handovers for name in freeze.tables}
    ids = {name: identity.target_table_id for name in freeze.tables if (identity := journal.record(name).identity)}
    overtaken = threading.Event()

    def ask() -> None:
        with suppress(Exception):  # The command itself reports what is wrong with the target.
            records = TargetRecords(migration.target, migration.playbook.target_keyspace).read()
            theirs = [(name, own_record(records, name, table_id)) for name, table_id in ids.items()]
            if theirs and all(
                each and each.writer != own and each.handovers > handovers[name] for name, each in theirs
            ):
                overtaken.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_ASK_TARGET_SECONDS)
    return overtaken.is_set()


def _switch(migration: Migration, journal: Journal, freeze: Freeze) -> str | None:
    if freeze.has_hooks and not migration.playbook.hooks.freeze:
        return freeze.advice(journal)
    if problem := run_freeze_hook(migration.playbook, journal, Hook.SWITCH, freeze):
        save_freeze(journal, replace(freeze, stage=FreezeStage.SWITCH_FAILED))
        return f"{problem} {freeze.advice(journal)}"
    save_freeze(journal, None)
    side, tables = "source" if freeze.backwards else "target", some_of(freeze.tables, 20)
    if migration.playbook.hooks.switch:
        migration.events.notice(f"The application has been switched to the {side} for {tables}.", cause="switched")
    else:
        migration.events.notice(f"NOW point the application at the {side} for {tables}, and start it.", cause="go")
    return None


def _unfreeze(migration: Migration, journal: Journal, freeze: Freeze) -> str | None:
    if freeze.has_hooks and not migration.playbook.hooks.unfreeze:
        return freeze.advice(journal)
    if freeze.stage is FreezeStage.RECORDING:
        # The target may have been told of a go. A higher count makes the next command overrule that.
        with journal.transaction():
            for name in freeze.tables:
                with journal.editing(name) as record:
                    record.handovers += 2
            save_freeze(journal, replace(freeze, stage=FreezeStage.FROZEN))
    if problem := run_freeze_hook(migration.playbook, journal, Hook.UNFREEZE, freeze):
        return f"{problem} {freeze.advice(journal)}"
    save_freeze(journal, None)
    side = "target" if freeze.backwards else "source"
    if migration.playbook.hooks.unfreeze:
        migration.events.notice(f"The write freeze is over. The application stays on the {side}.", cause="unfrozen")
    else:
        migration.events.notice(f"NOW start the writers again, on the {side}.", cause="unfrozen")
    return None


def _has_stayed_quiet(migration: Migration, journal: Journal, freeze: Freeze) -> bool:
    """Whether the commit logs show that nobody has written to the tables since the go."""
    from migrate.follow.store import FollowStore  # only here, to spare every other command these imports
    from migrate.steps.shared.feeds import open_feed

    playbook, position, began = migration.playbook, FollowStore(journal).position, clock.now()
    if freeze.backwards or not (freeze.followed and playbook.follow and position):
        return False
    with suppress(MigrateError):
        feed = open_feed(migration, journal, freeze.followed, position)
        try:
            while clock.now() < began + _QUIET_CHECK_SECONDS:
                changes = feed.take(0.2, 1_000)
                if changes.gaps or any(changes.tables.get(each.partition(".")[2]) for each in freeze.tables):
                    return False
                if changes.complete_until >= began:
                    return True
        finally:
            feed.close(finished=False)
    return False
