"""Sending DDL to the target. Keyspaces acknowledges a statement long before it takes effect, so each is waited for.

The `send_` functions take statements that were planned, and perhaps shown, earlier. The others plan their own.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest

from migrate.cluster.channel import RefusedError
from migrate.cluster.session import Session
from migrate.cluster.topology import contact_nodes
from migrate.config.playbook import Step
from migrate.cql.schema import Table, UserType
from migrate.errors import IncompleteError
from migrate.keyspaces.limits import CONCURRENT_DDL
from migrate.keyspaces.multi_region import NO_LATER_TTL
from migrate.plan.table_plan import TablePlan
from migrate.target import settings
from migrate.target.actions import CqlAction, RefusedObject
from migrate.target.catalog import ACTIVE, DELETING, table_states
from migrate.target.definitions import drop_statement, keyspace_statement, table_statement, type_statement
from migrate.target.regions import keyspace_regions
from migrate.target.waiting import DDL_SECONDS, LONG_DDL_SECONDS, gave_up_waiting, list_names, polls, wait_active


def create_keyspace(session: Session, keyspace: str) -> None:
    """Create a keyspace with default settings. This and the next two functions serve scratch keyspaces."""
    send_keyspace(session, keyspace_statement(session, keyspace))


def create_types(session: Session, types: Sequence[UserType]) -> list[RefusedObject]:
    return send_types(session, [type_statement(each) for each in types])


def create_tables(
    session: Session, plans: Sequence[TablePlan], on_created: Callable[[str, str], None]
) -> list[RefusedObject]:
    return send_tables(session, [table_statement(session, plan) for plan in plans], on_created)


def create_own_table(session: Session, keyspace: str, name: str, cql: str) -> None:
    """Create a table for the toolkit's own use, and wait until it is active."""

    def ready() -> Collection[str]:
        return {each for each, state in table_states(session, keyspace).items() if state.status == ACTIVE}

    for error in _send_and_wait(
        session, {name: cql}, ready, lambda _: f"{keyspace}.{name} to become ACTIVE", DDL_SECONDS
    ).values():
        raise error


def drop_tables(session: Session, tables: Sequence[Table]) -> None:
    send_drops(session, [drop_statement(table, Step.CREATE) for table in tables])


def send_keyspace(session: Session, statement: CqlAction, deadline: float = DDL_SECONDS) -> None:
    keyspace = statement.subject

    def ready() -> Collection[str]:
        return [row["keyspace_name"] for row in _schema_rows(session, "keyspaces", keyspace)]

    for error in _send_and_wait(
        session, {keyspace: statement.cql}, ready, lambda _: f"keyspace {keyspace}", deadline
    ).values():
        raise error


def send_types(session: Session, statements: Sequence[CqlAction], deadline: float = DDL_SECONDS) -> list[RefusedObject]:
    """Create types of one keyspace, none of which may use another of them. Returns those that were refused."""
    keyspace = statements[0].keyspace

    def ready() -> Collection[str]:
        rows = _schema_rows(session, "types", keyspace)
        return {row["type_name"] for row in rows if row.get("status", ACTIVE) == ACTIVE}

    errors = _send_and_wait(
        session, _by_name(statements), ready, lambda names: f"type {list_names(keyspace, names)}", deadline
    )
    return _refused(keyspace, errors)


def send_tables(
    session: Session,
    statements: Sequence[CqlAction],
    on_created: Callable[[str, str], None],
    deadline: float = DDL_SECONDS,
) -> list[RefusedObject]:
    """Create tables that do not exist, and return those that were refused.

    `on_created` is called with each table's name and id as soon as it is listed, in case the wait is interrupted. It
    is called again if the id has changed by the time that the table is ACTIVE, since AWS promises none before that.
    """
    if not statements:
        return []
    keyspace, by_name = statements[0].keyspace, _by_name(statements)
    ids: dict[str, str] = {}
    unfinished = set(by_name)

    def ready() -> Collection[str]:
        states = table_states(session, keyspace)
        for name in unfinished & states.keys():
            if ids.get(name) != states[name].id:
                ids[name] = states[name].id
                on_created(name, ids[name])
            if states[name].status == ACTIVE:
                unfinished.remove(name)
        return {name for name, state in states.items() if state.status == ACTIVE}

    _wait_until_gone(session, keyspace, by_name, deadline)
    errors = _send_and_wait(
        session, by_name, ready, lambda names: f"{list_names(keyspace, names)} to become ACTIVE", deadline
    )
    return _refused(keyspace, errors)


def send_changes(
    session: Session,
    statements: Sequence[CqlAction],
    deadline: float = DDL_SECONDS,
    notify: Callable[[str], None] = lambda _: None,
) -> dict[CqlAction, str]:
    """Alter tables of one keyspace in parallel, with one change at a time for each table.

    A change that is refused while its table is being pre-warmed is sent again once that has ended. Returns the target's
    answer to each statement that it refused.
    """
    by_table = defaultdict(list)
    for statement in statements:
        by_table[statement.name].append(statement)
    answers: dict[CqlAction, str] = {}
    for padded in zip_longest(*by_table.values()):
        wave = list(filter(None, padded))
        keyspace = wave[0].keyspace
        states = wait_active(session, keyspace, [each.name for each in wave], deadline)
        refused = _alter(session, wave, deadline)
        if early := [each for each in refused if not states[each.name].settled]:
            names = [each.name for each in early]
            notify(
                f"Waiting for a change to {list_names(keyspace, names)} to end, as the target takes no other meanwhile"
            )
            wait_active(session, keyspace, names, LONG_DDL_SECONDS, lambda state: state.settled)
            refused = {each: why for each, why in refused.items() if each not in early} | _alter(
                session, early, deadline
            )
        answers |= refused
    return answers


def _alter(session: Session, wave: list[CqlAction], deadline: float) -> dict[CqlAction, str]:
    keyspace, changes = wave[0].keyspace, {each.name: each for each in wave}

    def applied() -> Collection[str]:
        states = table_states(session, keyspace)
        return {
            name for name in changes.keys() & states if states[name].usable and changes[name].is_applied(states[name])
        }

    errors = _send_and_wait(
        session,
        _by_name(wave),
        applied,
        lambda names: f"a change to {list_names(keyspace, names)}",
        deadline,
        affects_only_it=lambda error: (
            not error.transient
        ),  # each setting and each table can take a permission of its own
    )
    return {changes[name]: error.reply.message for name, error in errors.items()}


def send_until(
    session: Session, statement: CqlAction, is_applied: Callable[[], bool], deadline: float = DDL_SECONDS
) -> str | None:
    """Send one statement, and wait until `is_applied` says that it has taken effect. Returns the answer if refused."""
    name = statement.subject
    errors = _send_and_wait(
        session,
        {name: statement.cql},
        lambda: [name] if is_applied() else [],
        lambda _: f"a change to {name}",
        deadline,
        affects_only_it=lambda error: not error.transient,
    )
    return errors[name].reply.message if errors else None


def _by_name(statements: Sequence[CqlAction]) -> dict[str, str]:
    return {each.name: each.cql for each in statements}


def send_drops(session: Session, statements: Sequence[CqlAction], deadline: float = DDL_SECONDS) -> None:
    """Drop tables of one keyspace, and wait until their names are free."""
    if not statements:
        return
    keyspace, by_name = statements[0].keyspace, _by_name(statements)

    def gone() -> Collection[str]:
        return by_name.keys() - table_states(session, keyspace).keys()

    errors = _send_and_wait(
        session, by_name, gone, lambda names: f"{list_names(keyspace, names)} to be dropped", deadline
    )
    for error in errors.values():
        raise error


def _refused(keyspace: str, errors: dict[str, RefusedError]) -> list[RefusedObject]:
    remedy = (
        "If that is a quota, have it raised. Otherwise, in the playbook, drop the columns at fault or skip the table."
    )
    return [
        RefusedObject(f"{keyspace}.{name}", f"The target answered: {error.reply.message}", remedy)
        for name, error in errors.items()
    ]


def _schema_rows(session: Session, table: str, keyspace: str) -> list[dict[str, str]]:
    schema = "system_schema_mcs" if session.capabilities.managed else "system_schema"
    return session.query(f"SELECT * FROM {schema}.{table} WHERE keyspace_name = %s", [keyspace])


def _wait_until_gone(session: Session, keyspace: str, names: Collection[str], deadline: float) -> None:
    """Wait for tables that are being deleted, because CREATE TABLE IF NOT EXISTS does nothing until they are gone."""
    for _ in polls(deadline):
        states = table_states(session, keyspace)
        if not (going := [name for name in names if name in states and states[name].status == DELETING]):
            return
    raise gave_up_waiting(f"{list_names(keyspace, going)} to be dropped", deadline)


def _send_and_wait(
    session: Session,
    statements: dict[str, str],
    finished: Callable[[], Collection[str]],
    describe: Callable[[list[str]], str],
    deadline: float,
    affects_only_it: Callable[[RefusedError], bool] = lambda error: error.invalid,
) -> dict[str, RefusedError]:
    """Send the statements, which are keyed by object name, and wait up to `deadline` seconds for each to finish.

    No more are under way at once than Keyspaces allows. `finished` returns the names that are done. A refusal for which
    `affects_only_it` is true is returned, and the other statements go on. Any other refusal is raised.
    """
    errors = {}
    queue = deque(statements)
    due: dict[str, float] = {}
    for _ in polls(float("inf")):
        try:
            while queue and len(due) < CONCURRENT_DDL:
                name = queue.popleft()
                try:
                    session.query(statements[name])
                    due[name] = time.monotonic() + deadline
                except RefusedError as error:
                    if not affects_only_it(error):
                        raise
                    errors[name] = error
        finally:
            done = finished()  # after a refusal or Ctrl-C too, so that what was sent is seen and recorded
        due = {name: moment for name, moment in due.items() if name not in done}
        if not due and not queue:
            break
        if late := [name for name, moment in due.items() if moment < time.monotonic()]:
            raise gave_up_waiting(describe(late), deadline)
    _await_agreement(session, deadline)
    return errors


def _await_agreement(session: Session, deadline: float) -> None:
    """Wait for schema agreement on Cassandra, where a node that has not heard of a table refuses writes to it."""
    if session.capabilities.managed or len(session.members) == 1:
        return
    answering = {
        each.node.host_id
        for each in contact_nodes(session.login, session.role, session.cluster_info.nodes)
        if each.node
    }
    for _ in polls(deadline):
        if len({node.schema_version for node in session.read_members() if node.host_id in answering}) <= 1:
            return
    raise gave_up_waiting("the target's nodes to agree on the schema", deadline)


def enable_ttl(session: Session, table: Table, deadline: float = DDL_SECONDS) -> None:
    """Let the target's table take cells with a TTL. Keyspaces can never turn this off again."""
    if wait_active(session, table.keyspace, [table.name], deadline)[table.name].ttl_enabled:
        return
    for answer in send_changes(session, [settings.turn_ttl_on(table, Step.COPY)], deadline).values():
        advice = "Let the target's login alter the table (`check` prints the IAM policy)."
        if keyspace_regions(session, table.keyspace):
            advice = f"{NO_LATER_TTL}. Set `enable_ttl: true` for it, start it over with `reset --table`, and copy it."
        raise IncompleteError(
            f"{table.full_name} needs TTL for its expiring cells, and the target refused to turn it on: "
            f"{answer.rstrip('.')}. {advice}"
        )
