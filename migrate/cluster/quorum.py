"""Finds out, before any row is read, whether each part of a keyspace has the replicas that LOCAL_QUORUM needs."""

from migrate.cluster.channel import RefusedError
from migrate.cluster.placement import SIMPLE, Owners, Placement, replication_factor, strategy_of
from migrate.cluster.session import Session
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Keyspace
from migrate.errors import IncompleteError
from migrate.plurals import some_of
from migrate.wire.messages import ErrorCode

_MOST_PROBES = 256


def require_quorum(session: Session, keyspace: Keyspace) -> None:
    if problem := quorum_problem(session, keyspace):
        raise IncompleteError(f"Cannot read the {session.role}. {problem} Nothing was written.")


def quorum_problem(session: Session, keyspace: Keyspace) -> str | None:
    """Return the cause and the remedy if some rows cannot be read at LOCAL_QUORUM.

    A node that does not answer us may only be out of our reach. So the cluster itself is asked for one token of each
    set of replicas that is in doubt.
    """
    factor = replication_factor(keyspace.replication, session.data_center)
    if factor is None or not session.capabilities.visible_nodes:
        return None
    if factor == 0:
        return f"{keyspace.name} has no replicas in {session.data_center}. Choose a data centre that has them with dc=."
    if (placement := Placement.of(session.members, keyspace.replication, session.data_center)) is None:
        return None
    needed, up = factor // 2 + 1, {member.host_id for member in session.cluster_info.members if member.answered}
    in_doubt = {
        owners: token
        for token, owners in zip(placement.tokens, placement.owners, strict=True)
        if len(owners & up) < needed
    }
    for owners in sorted(in_doubt, key=len)[:_MOST_PROBES]:
        if _is_unavailable(session, keyspace, in_doubt[owners]):
            return _explain(session, keyspace, owners, owners - up, factor)
    return None


def _is_unavailable(session: Session, keyspace: Keyspace, token: int) -> bool:
    for table in keyspace.tables.values():
        key = f"token({', '.join(quote_name(column.name) for column in table.partition_key)})"
        try:
            session.query(f"SELECT {key} FROM {table.cql_name} WHERE {key} = {token} LIMIT 1")
        except RefusedError as error:
            if error.reply.code == ErrorCode.UNAUTHORIZED:  # the login may read only some of the tables
                continue
            return bool(error.reply.code == ErrorCode.UNAVAILABLE)
        break
    return False


def _explain(session: Session, keyspace: Keyspace, owners: Owners, down: Owners, factor: int) -> str:
    here, needed = session.data_center, factor // 2 + 1
    need = (
        f"LOCAL_QUORUM needs {needed} of the {factor} replicas of each row"
        if factor > 1
        else "LOCAL_QUORUM needs the one replica of each row"
    )
    if len(owners) >= needed:
        nodes = some_of(sorted(str(node) for node in session.members if node.host_id in down), 5)
        return (
            f"{need}, and some rows of {keyspace.name} lack that while {nodes} cannot be reached. Bring back what is "
            "down."
        )
    if strategy_of(keyspace.replication) == SIMPLE and any(node.data_center != here for node in session.members):
        return (
            f"{need} to be in {here}, but {keyspace.name} uses SimpleStrategy, which puts some rows' replicas in "
            "other data centres. Change it to NetworkTopologyStrategy in the way that Cassandra's documentation "
            "describes. That moves replicas, so the application can miss rows until `nodetool repair --full` has run "
            "on every node."
        )
    return (
        f"{need}, and {here} has only {len(owners)} to hold those of {keyspace.name}. Add nodes, or lower the "
        "replication factor."
    )
