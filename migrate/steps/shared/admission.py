"""Decides which of a playbook's tables a command may work on.

A table is left out or refused if its life cycle does not allow the command, as when it has been cut over, or if its
identity differs from the one on record, as when the target is now another cluster.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from migrate.cluster.session import Session
from migrate.config.changes import FIXED_BY_REPAIR, ChangeKind
from migrate.config.playbook import Playbook
from migrate.errors import InputError
from migrate.formatting import iso_time
from migrate.plan.table_plan import TablePlan
from migrate.plurals import some_of
from migrate.state.directory import Workspace
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event, State, allows
from migrate.state.table_record import Identity, TableRecord, describe_changes
from migrate.target.catalog import DELETING, TableState, table_states
from migrate.target.handover import ByTableId, own_record, reconcile
from migrate.target.records import TargetRecords

# These report a table that is not ready, and go on with the others.
_SKIPPING_UNREADY = frozenset({Event.SYNC, Event.CUT_OVER, Event.RECORD_CUT_OVER})
_WRITING_TO_TARGET = frozenset({Event.COPY, Event.SYNC, Event.REPAIR})


@dataclass(frozen=True)
class Intent:
    """What a command is about to do to its tables. Without an `event`, it only reads them."""

    command: str
    event: Event | None = None
    yes: bool = False
    isolates: bool = False  # a table that cannot follow a change of the schema is left out, and the others go on
    looping: bool = False  # it runs until stopped, so it waits even if every table has been left out
    all_or_none: bool = False  # a table that cannot take part stops the command, as one named by --table does
    leaves_cut_over: bool = False  # not even a table named by --table stops it by having been cut over


@dataclass(frozen=True)
class Admitted:
    """The tables that a command may work on, and the reason for each that it may not."""

    plans: list[TablePlan]
    not_ready: dict[str, str]  # tables that need an earlier step first, each with a message that names it
    elsewhere: dict[str, str]  # tables that the application uses on the other side, each with a sentence saying so
    on_target: ByTableId


def admit(
    playbook: Playbook,
    target: Session,
    journal: Journal,
    plans: Sequence[TablePlan],
    intent: Intent,
    stopped: Mapping[str, str] | None = None,
) -> Admitted:
    """Sorts the tables by whether the command may work on them. `stopped` has the reason for those that are left out.

    Raises InputError if it may work on none, or if a table that was named with --table is in use on the other side.
    """
    states = {
        name: each for name, each in table_states(target, playbook.target_keyspace).items() if each.status != DELETING
    }
    ids = {plan.name: states[plan.target.name].id for plan in plans if plan.target.name in states}
    _adopt_version_1_cut_over(journal, plans)
    on_target = reconcile(journal, TargetRecords(target, playbook.target_keyspace), ids)
    admitted = Admitted([], dict(stopped or {}), {}, on_target)
    for plan in [each for each in plans if each.name not in admitted.not_ready]:
        record = journal.record(plan.name)
        if intent.event and (
            why := _why_state_forbids(journal.workspace, plan, record, on_target, ids.get(plan.name), intent.event)
        ):
            admitted.elsewhere[plan.name] = why
        elif intent.event in _SKIPPING_UNREADY and plan.name not in ids:
            admitted.not_ready[plan.name] = (
                f"The target has no table {plan.target.full_name}. Run `keyspaces-migrate create`, and then `copy`, "
                f"with --table {quote(plan.short_name)}."
            )
        elif intent.event is Event.SYNC and not allows(record.state, Event.SYNC):
            admitted.not_ready[plan.name] = (
                f"No finished copy of {plan.name} is on record in {journal.workspace}. Run `copy` first, or give the "
                "--dir that it used. If a repair has begun to fill the table, run `verify --repair --delete-extra`."
            )
        else:
            admitted.plans.append(plan)
    refused = list(admitted.elsewhere.values())
    is_named = playbook.only_tables and not intent.leaves_cut_over
    if refused and (is_named or intent.all_or_none or not (admitted.plans or admitted.not_ready)):
        raise InputError(f"{refused[0]} Nothing was written.{_same_for_others(admitted.elsewhere)}")
    if admitted.not_ready and not admitted.plans and intent.event is Event.SYNC and not stopped:
        raise InputError(f"{next(iter(admitted.not_ready.values()))}{_same_for_others(admitted.not_ready)}")
    return admitted


def identity_of(
    source: Session, target: Session, plan: TablePlan, source_table: TableState, target_table: TableState
) -> Identity:
    """Returns the table's identity as the two clusters show it now."""
    digests = plan.digests()
    return Identity(
        source.cluster_info.cluster_name,
        source.cluster_info.data_center,
        source_table.id,
        digests["source schema"],
        target.cluster_info.cluster_name,
        plan.target.full_name,
        target_table.id,
        digests["transforms"],
        plan.mode,
        () if source.capabilities.managed else tuple(sorted(node.host_id for node in source.members)),
    )


def refuse_other_identity(
    journal: Journal, name: str, identity: Identity, on_target: ByTableId, intent: Intent
) -> None:
    """Raises InputError if the identity has changed in a way that makes this command unsafe.

    It is compared with the journal, and also with the target's own record, which a run from another directory may have
    changed.
    """
    record, on_record = journal.record(name), own_record(on_target, name, identity.target_table_id)
    for before in filter(None, (record.identity, on_record.identity if on_record else None)):
        changes = identity.changes(before)
        if intent.event and (
            fix := _fix_for(
                name, {each.kind for each in changes}, intent, transforms_kept=record.transforms is not None
            )
        ):
            raise InputError(f"Cannot go on with {name}: {describe_changes(changes)}. Nothing was written. {fix}")


def refuse_swapped_sides(source: Session, keyspace: str, identities: Mapping[str, Identity]) -> None:
    """Raises InputError if the source's own records show that it is a copy of the table about to be written."""
    on_source = TargetRecords(source, keyspace).read()
    for name, identity in identities.items():
        for record in on_source.get(identity.source_table_id, []):
            if record.identity.source_table_id == identity.target_table_id:
                raise InputError(
                    f"The source and the target are the wrong way round: {name} is a copy of {identity.target_table}, "
                    "which this would write to. Nothing was written. To roll back after a cut-over, use the "
                    "migration's own playbook and --dir with --reverse."
                )


def _fix_for(name: str, changed: set[ChangeKind], intent: Intent, *, transforms_kept: bool) -> str | None:
    """Returns what the user must do about these changes, or None if the command may go on in spite of them."""
    table = quote(name.partition(".")[2])
    if ChangeKind.TARGET in changed:
        return (
            "If that is another target, such as a rehearsal, give each target a --dir of its own. If the table was "
            "dropped and made again, start it in a new --dir."
        )
    if ChangeKind.SOURCE in changed and intent.event in (Event.CARRY_BACK, Event.ROLL_BACK):
        return "Name the source that the rows came from. To fill another, see docs/rollback.md."
    if ChangeKind.SOURCE in changed:
        return (
            "Name the source that the rows came from. If its table really was replaced, and the target should be "
            f"emptied and copied afresh, run `reset --table {table}`, which saves the target's rows first."
        )
    if ChangeKind.TRANSFORMS in changed and intent.event in (Event.CARRY_BACK, Event.ROLL_BACK) and not transforms_kept:
        return "Put the transforms that filled it back in the playbook."
    if intent.event not in _WRITING_TO_TARGET or not changed:
        return None
    if changed <= FIXED_BY_REPAIR:
        repair = f"`verify --repair --delete-extra --table {table}`"
        return None if intent.event is Event.REPAIR else f"Bring the target in line with {repair}."
    if intent.event is Event.REPAIR and intent.yes:
        return None
    return (
        "Put the playbook back as it was. If the change is meant, rewrite the target's rows with "
        f"`verify --repair --delete-extra --yes --table {table}`."
    )


def _why_state_forbids(
    workspace: Workspace, plan: TablePlan, record: TableRecord, on_target: ByTableId, table_id: str | None, event: Event
) -> str | None:
    """Explains why the table's state does not allow `event`, or returns None if it does."""
    since = f" at {iso_time(record.since)}" if record.since else ""
    if record.state is State.CUT_OVER and not allows(record.state, event):
        if record.identity and record.identity.target_table_id != table_id:
            return (
                f"{workspace} has a cut-over of {plan.name} on record, to another table than the one that "
                "this target has. If that was a rehearsal, give another --dir."
            )
        return (
            f"{plan.name} was cut over{since}, so the application's newest rows are on the target. To roll back to the "
            "source, follow docs/rollback.md in the --dir of that cut-over. If the application never moved, run "
            "`cutover --undo` there."
        )
    if event in (Event.CARRY_BACK, Event.ROLL_BACK, Event.UNDO_CUT_OVER) and not allows(record.state, event):
        if record.state is State.ROLLED_BACK:
            return f"{plan.name} was rolled back{since}, so the application's newest rows are on the source."
        return (
            f"No cut-over is on record for {plan.name}, so the original holds its newest rows. If the application did "
            "move, record that with `cutover --unchecked`."
        )
    if event is Event.UNDO_ROLL_BACK and not allows(record.state, event):
        return f"No rollback is on record for {plan.name}."
    live = (
        each for each in on_target.get(table_id or "", []) if each.state is State.CUT_OVER and each.table != plan.name
    )
    if event in _WRITING_TO_TARGET | {Event.RESET, Event.RESTORE} and (other := next(live, None)):
        return (
            f"{plan.target.full_name} is in use on the target, since {other.table} was cut over to it at "
            f"{iso_time(other.since)}. Give {plan.name} another target table."
        )
    return None


def _adopt_version_1_cut_over(journal: Journal, plans: Sequence[TablePlan]) -> None:
    """A version 1 journal could record a cut-over without naming any table. It then applies to all of them."""
    if at := journal.facts().get("cut_over_without_tables_at"):
        for plan in plans:
            with journal.editing(plan.name) as record:
                if not record.handovers:
                    record.enter(State.CUT_OVER, at)
                    record.handovers = 1


def _same_for_others(tables: Mapping[str, str]) -> str:
    return f" The same goes for {some_of(list(tables)[1:], 10)}." if len(tables) > 1 else ""
