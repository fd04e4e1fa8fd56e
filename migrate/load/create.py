"""DDL on the target. The service acknowledges a statement long before its object exists, so each one is waited for."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence

from migrate.cluster.channel import RefusedError
from migrate.cluster.session import Session
from migrate.cluster.topology import probe
from migrate.cql.schema import Table, UserType
from migrate.keyspaces.limits import CONCURRENT_DDL
from migrate.keyspaces.rewrite import keyspace_ddl, table_ddl, type_ddl
from migrate.load.catalog import ACTIVE, DDL_SECONDS, DELETING, listed, polls, table_states, too_slow
from migrate.load.refusals import Refused
from migrate.plan.table_plan import TablePlan

_USUAL_REPLICAS = 3


def keyspace_statement(session: Session, keyspace: str) -> str:
    if session.capabilities.managed:
        return keyspace_ddl(keyspace)
    nodes = sum(node.data_center == session.data_center for node in session.members)
    replication = {"class": "NetworkTopologyStrategy", session.data_center: str(min(nodes, _USUAL_REPLICAS))}
    return keyspace_ddl(keyspace, replication)


def table_statement(session: Session, plan: TablePlan) -> str:
    """Client-side timestamps cost storage for good, so only tables that need them get them."""
    if session.capabilities.managed and plan.client_timestamps:
        return table_ddl(plan.target, {"client_side_timestamps": {"status": "enabled"}})
    return table_ddl(plan.target)


def create_keyspace(session: Session, keyspace: str, deadline: float = DDL_SECONDS) -> None:
    def ready() -> Collection[str]:
        return [row["keyspace_name"] for row in _catalogue(session, "keyspaces", keyspace)]

    statements = {keyspace: keyspace_statement(session, keyspace)}
    for error in _apply(session, statements, ready, lambda _: f"keyspace {keyspace}", deadline).values():
        raise error


def create_types(session: Session, types: Sequence[UserType], deadline: float = DDL_SECONDS) -> list[Refused]:
    """Types of one keyspace, none of which uses another of them."""
    keyspace = types[0].keyspace

    def ready() -> Collection[str]:
        rows = _catalogue(session, "types", keyspace)
        return {row["type_name"] for row in rows if row.get("status", ACTIVE) == ACTIVE}

    statements = {each.name: type_ddl(each) for each in types}
    errors = _apply(session, statements, ready, lambda names: f"type {listed(keyspace, names)}", deadline)
    return _refused(keyspace, errors)


def create_tables(
    session: Session,
    plans: Sequence[TablePlan],
    on_created: Callable[[Table, str], None],
    deadline: float = DDL_SECONDS,
) -> list[Refused]:
    """Create tables that do not exist. `on_created` gets each one's id as soon as it has one, before it is ready."""
    if not plans:
        return []
    keyspace = plans[0].target.keyspace
    unseen = {plan.target.name: plan.target for plan in plans}

    def ready() -> Collection[str]:
        states = table_states(session, keyspace)
        for name in unseen.keys() & states.keys():
            on_created(unseen.pop(name), states[name].id)
        return {name for name, state in states.items() if state.status == ACTIVE}

    _wait_until_gone(session, keyspace, list(unseen), deadline)
    statements = {plan.target.name: table_statement(session, plan) for plan in plans}
    errors = _apply(session, statements, ready, lambda names: f"{listed(keyspace, names)} to become ACTIVE", deadline)
    return _refused(keyspace, errors)


def drop_tables(session: Session, tables: Sequence[Table], deadline: float = DDL_SECONDS) -> None:
    """Drop tables of one keyspace, and wait until their names are free."""
    if not tables:
        return
    keyspace = tables[0].keyspace
    statements = {table.name: f"DROP TABLE IF EXISTS {table.cql_name}" for table in tables}

    def gone() -> Collection[str]:
        return statements.keys() - table_states(session, keyspace).keys()

    errors = _apply(session, statements, gone, lambda names: f"{listed(keyspace, names)} to be dropped", deadline)
    for error in errors.values():
        raise error


def _refused(keyspace: str, errors: dict[str, RefusedError]) -> list[Refused]:
    remedy = (
        "If that is a quota, have it raised. Otherwise, in the playbook, drop the columns at fault or skip the table."
    )
    return [
        Refused(f"{keyspace}.{name}", f"The target answered: {error.reply.message}", remedy)
        for name, error in errors.items()
    ]


def _catalogue(session: Session, table: str, keyspace: str) -> list[dict[str, str]]:
    schema = "system_schema_mcs" if session.capabilities.managed else "system_schema"
    return session.query(f"SELECT * FROM {schema}.{table} WHERE keyspace_name = %s", [keyspace])


def _wait_until_gone(session: Session, keyspace: str, names: Collection[str], deadline: float) -> None:
    """CREATE TABLE IF NOT EXISTS would do nothing while a table of that name is still being deleted."""
    for _ in polls(deadline):
        states = table_states(session, keyspace)
        if not (going := [name for name in names if name in states and states[name].status == DELETING]):
            return
    raise too_slow(f"{listed(keyspace, going)} to be dropped", deadline)


def _apply(
    session: Session,
    statements: dict[str, str],
    finished: Callable[[], Collection[str]],
    describe: Callable[[list[str]], str],
    deadline: float,
) -> dict[str, RefusedError]:
    """Send statements by object name, keeping within the service's limit on unfinished ones. Each gets `deadline`.

    One that the target finds invalid does not stop the others, and is returned.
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
                    if not error.invalid:
                        raise
                    errors[name] = error
        finally:
            done = finished()  # after a refusal or Ctrl-C too, so that what was sent is seen and recorded
        due = {name: moment for name, moment in due.items() if name not in done}
        if not due and not queue:
            break
        if late := [name for name, moment in due.items() if moment < time.monotonic()]:
            raise too_slow(describe(late), deadline)
    _await_agreement(session, deadline)
    return errors


def _await_agreement(session: Session, deadline: float) -> None:
    """On Cassandra, a node that has not heard of a table yet refuses writes to it."""
    if session.capabilities.managed or len(session.members) == 1:
        return
    answering = {each.node.host_id for each in probe(session.login, session.role, session.site.nodes) if each.node}
    for _ in polls(deadline):
        if len({node.schema_version for node in session.read_members() if node.host_id in answering}) <= 1:
            return
    raise too_slow("the target's nodes to agree on the schema", deadline)
