"""Sends capacity changes to the target, and restores the capacity that a copy has raised.

The copy normally restores it on its way out. If the copy was killed, the next command does so from the journal.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from migrate.capacity.plan import CapacityPlan, CapacityRestore, is_decrease
from migrate.capacity.record import read_overrides, save_decrease, save_overrides
from migrate.cluster.session import Session
from migrate.errors import IncompleteError, InputError
from migrate.keyspaces.multi_region import replicated_prices
from migrate.keyspaces.prices import Prices, list_prices
from migrate.state.directory import Workspace
from migrate.state.journal import Journal, JournalSnapshot, open_journal, read_snapshot
from migrate.target.actions import CqlAction, dollars
from migrate.target.catalog import ACTIVE, DELETING, TableState, table_states
from migrate.target.ddl import send_changes
from migrate.target.regions import keyspace_regions
from migrate.target.settings import hourly
from migrate.target.waiting import wait_active

_INCREASE_SECONDS = 3_600  # A large increase splits storage partitions, which takes longer than other changes.
_STALE_READ_SECONDS = 2  # A table can still show its old capacity for this long after a change has been accepted.

Notify = Callable[[str], None]
Charge = Callable[[float], None]  # adds US dollars to what the migration has spent


def send_billed_changes(
    target: Session, changes: list[CqlAction], deadline: float, notify: Notify, charge: Charge
) -> list[str]:
    """Sends changes of table settings and counts their one-off costs. Returns a message for each that was refused."""
    for each in changes:
        notify(f"{each.subject}: {each.summary}")
    # The cost is counted first, because the service completes a change even if the wait for it is interrupted.
    charge(dollars(changes, "once"))
    refused = send_changes(target, changes, deadline, notify)
    charge(-dollars(refused, "once"))
    return [f"{each.subject}: {each.summary}: {answer}" for each, answer in refused.items()]


def prewarm_tables(target: Session, plan: CapacityPlan, notify: Notify, charge: Charge) -> None:
    _send_before_copy(target, plan.prewarming, notify, charge)


def raise_capacity(target: Session, journal: Journal, plan: CapacityPlan, notify: Notify, charge: Charge) -> None:
    """Records the plan's overrides and then applies them. Call `restore_capacity` afterwards, even if this raises."""
    if plan.overrides:
        save_overrides(journal, plan.overrides)
        journal.persist()
    try:
        _send_before_copy(target, plan.increases, notify, charge)
    except BaseException:
        time.sleep(_STALE_READ_SECONDS)  # Otherwise `restore_capacity` might find nothing to undo.
        raise


def restore_capacity(target: Session, journal: Journal, notify: Notify, *, keep: Collection[str] = ()) -> list[str]:
    """Ends the overrides on record, except for those of the table ids in `keep`.

    Returns a message for each that could not be ended. Those stay on record for the next command.
    """
    if not target.capabilities.managed:
        return []
    problems: list[str] = []
    restores = [
        CapacityRestore(override, journal.record(override.plan).copied)
        for override in read_overrides(journal.facts())
        if override.table_id not in keep
    ]
    try:
        for keyspace in {each.override.keyspace for each in restores}:
            in_keyspace = [each for each in restores if each.override.keyspace == keyspace]
            prices = list_prices(target.endpoint.region)
            try:
                prices = _prices(target, keyspace)
                problems += _restore_keyspace(target, journal, keyspace, in_keyspace, prices, notify)
            except (IncompleteError, KeyboardInterrupt) as error:
                why = str(error) or "the wait was interrupted"
                problems += [_not_restored(each, prices, why) for each in in_keyspace if each.override.raised]
                if isinstance(error, KeyboardInterrupt):
                    raise
    finally:
        for problem in problems:
            notify(problem)
    return problems


def restore_if_idle(target: Session, workspace: Workspace, keyspace: str, notify: Notify) -> list[str]:
    """Is `restore_capacity` for a command that does not hold the journal. A running copy keeps its capacity."""
    if not _abandoned_restores(target, workspace, keyspace):
        return []
    with open_journal(workspace, keyspace) as journal:
        return restore_capacity(target, journal, notify)


def pending_restores(target: Session, workspace: Workspace, keyspace: str) -> dict[CapacityRestore, CqlAction]:
    """Returns the statements that `restore_if_idle` would send, for a dry run or a plan."""
    restores = _abandoned_restores(target, workspace, keyspace)
    return (
        _needed(restores, _states_by_id(target, restores), _prices(target, restores[0].override.keyspace))
        if restores
        else {}
    )


def recorded_restores(recorded: JournalSnapshot) -> list[CapacityRestore]:
    """Returns one for each override on record. A table that is cut over counts as finished, since no copy follows."""
    return [CapacityRestore(each, recorded.record(each.plan).copied) for each in read_overrides(recorded.facts)]


def states_after(states: Mapping[str, TableState], restores: Iterable[CapacityRestore]) -> dict[str, TableState]:
    """Returns the tables' states as they will be once these restores have been made."""
    goals = {each.override.table_id: each.goal for each in restores}
    return {name: replace(state, capacity=goals.get(state.id, state.capacity)) for name, state in states.items()}


def _send_before_copy(target: Session, changes: list[CqlAction], notify: Notify, charge: Charge) -> None:
    if refused := send_billed_changes(target, changes, _INCREASE_SECONDS, notify, charge):
        raise InputError("\n".join(["The target refused capacity for the copy, so nothing was copied:", *refused]))


def _abandoned_restores(target: Session, workspace: Workspace, keyspace: str) -> list[CapacityRestore]:
    """Returns the restores on record, unless a command is running that will see to them."""
    restores = recorded_restores(read_snapshot(workspace, keyspace)) if target.capabilities.managed else []
    return restores if restores and not workspace.is_running(keyspace) else []


def _states_by_id(target: Session, restores: Iterable[CapacityRestore]) -> dict[str, TableState]:
    keyspaces = {each.override.keyspace for each in restores}
    states = (state for name in keyspaces for state in table_states(target, name).values())
    return {state.id: state for state in states if state.status != DELETING}


def _needed(
    restores: Iterable[CapacityRestore], states: Mapping[str, TableState], prices: Prices
) -> dict[CapacityRestore, CqlAction]:
    """Leaves out tables that are gone, are at their goal already, or have since been set by someone else."""
    now = {each: states[each.override.table_id].capacity for each in restores if each.override.table_id in states}
    return {
        each: each.statement(prices) for each in now if each.override.explains(now[each]) and now[each] != each.goal
    }


def _restore_keyspace(
    target: Session, journal: Journal, keyspace: str, restores: list[CapacityRestore], prices: Prices, notify: Notify
) -> list[str]:
    states = _states_by_id(target, restores)
    # A table that is missing here may belong to another target, whose record must stay.
    missing = [each.override for each in restores if each.override.table_id not in states]
    dropped = [override for override in missing if override.target == target.endpoint.identity]
    restores = [each for each in restores if each.override.table_id in states]
    if _needed(restores, states, prices) or not all(_is_active(states[each.override.table_id]) for each in restores):
        with suppress(OSError, SystemExit):  # The terminal or the pipe may be gone, which must not stop this.
            notify("Restoring capacity")
    # An increase that is still under way has to end first.
    settled = wait_active(target, keyspace, [each.override.name for each in restores], _INCREASE_SECONDS, _is_active)
    now = {each: settled[each.override.name].capacity for each in restores}
    set_by_others = [each for each in restores if not each.override.explains(now[each])]
    needed = _needed(restores, {state.id: state for state in settled.values()}, prices)
    refused = send_changes(target, list(needed.values()), notify=notify)
    done = [each for each in restores if each not in set_by_others and needed.get(each) not in refused]
    paused = [each for each in done if each.goal != each.override.after]
    with journal.transaction():
        ended = [each.override for each in (*set_by_others, *done) if each not in paused]
        save_overrides(journal, [replace(each.override, raised=False) for each in paused], dropped + ended)
        for each in (each for each in done if is_decrease(now[each], each.goal)):
            save_decrease(journal, each.override.table_id)
    for each in set_by_others:
        notify(f"Someone else has set {each.override.table.full_name} to {now[each]}, so its capacity is left alone")
    for each in (each for each in done if each in needed):
        notify(f"{each.override.table.full_name} is restored to {each.goal}")
    for override in (each.override for each in paused if not each.override.during.provisioned):
        statement = CapacityRestore(override, finished=True).statement(prices)
        notify(
            f"{override.table.full_name} stays on demand until its copy is complete, since it could not switch again "
            f"for a day. To give the copy up, run: {statement.cql}"
        )
    return [_not_restored(each, prices, refused[action]) for each, action in needed.items() if action in refused]


def _is_active(state: TableState) -> bool:
    return state.status == ACTIVE


def _not_restored(restore: CapacityRestore, prices: Prices, why: str) -> str:
    name, during = restore.override.table.full_name, restore.override.during
    price = f", at about ${hourly(during.units, prices):,.2f} an hour" if during.provisioned else ""
    return (
        f"The capacity of {name} could not be restored, and may still be {during}{price}: {why.rstrip('.')}. "
        f"The next command tries again. To restore it by hand, run: {restore.statement(prices).cql}"
    )


def _prices(target: Session, keyspace: str) -> Prices:
    return replicated_prices(target.endpoint.region, keyspace_regions(target, keyspace))
