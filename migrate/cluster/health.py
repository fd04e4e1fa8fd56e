"""The checks with which the `check` command tests whether a cluster is ready for a migration. They only read."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum

from cassandra.util import unix_time_from_uuid1

from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.placement import SIMPLE, replication_factor, strategy_of
from migrate.cluster.quorum import quorum_problem
from migrate.cluster.session import Session
from migrate.config.endpoint import Address, format_address
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Keyspace, Table
from migrate.errors import IncompleteError
from migrate.keyspaces.limits import CONNECTION_REQUESTS
from migrate.plurals import some_of
from migrate.wire.messages import ErrorCode

_HARMLESS_SKEW_SECONDS = 1.0


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    """One line in the output of `check`."""

    subject: str  # source, target, local or aws
    name: str
    status: Status
    detail: str


def connection_checks(session: Session, skew_limit: float) -> Iterator[Check]:
    """Check TLS, the login and the nodes.

    `skew_limit` is the difference between clocks, in seconds, at which the migration would go wrong.
    """
    findings = {"tls": _tls(session), "login": _login(session)}
    if not session.capabilities.visible_nodes:
        findings["peers"] = _peers(session)
    else:
        findings |= {"nodes": _nodes(session), "schema agreement": _agreement(session)}
        findings["clock"] = _clock(session, skew_limit)  # the service documents no way to read its own
    return (Check(session.role, name, *finding) for name, finding in findings.items())


def keyspace_checks(session: Session, keyspace: Keyspace, tables: Sequence[Table]) -> Iterator[Check]:
    """Check that the keyspace has enough replicas, and that each table can be read."""
    if session.capabilities.visible_nodes:
        yield Check(session.role, "replication", *_replication(session, keyspace))
    yield Check(session.role, "reads", *_reads(session, tables))


def _tls(session: Session) -> tuple[Status, str]:
    endpoint = session.endpoint
    if endpoint.tls:
        return Status.OK, f"Certificate checked against {endpoint.ca or endpoint.bundle or 'the usual roots'}."
    if endpoint.user:
        return Status.WARNING, "The password and the rows travel unencrypted. If the cluster offers TLS, add ca=FILE."
    return Status.SKIPPED, "Not in use."


def _login(session: Session) -> tuple[Status, str]:
    endpoint = session.endpoint
    how = "with SigV4" if endpoint.uses_sigv4 else f"as {endpoint.user}" if endpoint.user else "without a login"
    return (
        Status.OK,
        f"Connected {how} to {session.cluster_info.cluster_name}, release {session.local['release_version']}.",
    )


def _peers(session: Session) -> tuple[Status, str]:
    answered = sum(each.node is not None for each in session.contacts)
    if not session.contacts:
        return Status.WARNING, (
            f"None are listed, so every connection (at most {CONNECTION_REQUESTS:,} requests a second each) goes to "
            "one address. Behind a VPC endpoint, allow ec2:DescribeNetworkInterfaces and ec2:DescribeVpcEndpoints."
        )
    if answered < len(session.contacts):
        return Status.WARNING, f"{answered} of {len(session.contacts)} answer. {_first_problem(session)}"
    return Status.OK, f"{answered} of {answered} answer."


def _nodes(session: Session) -> tuple[Status, str]:
    listed = sum(node.data_center == session.data_center for node in session.members)
    summary = f"{len(session.cluster_info.nodes)} of {listed} in {session.data_center} answer."
    if len(session.cluster_info.nodes) < listed:
        return Status.WARNING, f"{summary} The others are down or out of reach. {_first_problem(session)}".rstrip()
    return Status.OK, summary


def _first_problem(session: Session) -> str:
    problems = (
        f"{format_address(each.address)}: {each.problem.rstrip('.')}." for each in session.contacts if not each.node
    )
    return next(problems, "")


def _agreement(session: Session) -> tuple[Status, str]:
    versions = {node.schema_version for node in session.read_members()}
    if len(versions) > 1:
        return Status.WARNING, f"The nodes hold {len(versions)} versions of the schema. See `nodetool describecluster`."
    return Status.OK, "Every node has the same schema."


def _clock(session: Session, limit: float) -> tuple[Status, str]:
    try:
        skew, address = max((clock_skew(session, address), address) for address in session.cluster_info.nodes)
    except IncompleteError as error:
        return Status.SKIPPED, f"The time could not be read: {str(error).splitlines()[0]}"
    if skew <= _HARMLESS_SKEW_SECONDS:
        return Status.OK, "Within a second of this machine's."
    return Status.FAILED if skew > limit else Status.WARNING, (
        f"{format_address(address)} is {skew:,.1f} s away from this machine's clock, and expiries and write order "
        "depend on both. Synchronise them with NTP."
    )


def clock_skew(session: Session, address: Address) -> float:
    """Return the smallest difference between the node's clock and ours that the time of the round trip allows."""
    with closing(Channel(session.login, session.role, address)) as channel:
        sent = time.time()
        (row,) = channel.query("SELECT now() AS moment FROM system.local")
        received = time.time()
    theirs = float(unix_time_from_uuid1(row["moment"]))
    return max(sent - theirs, theirs - received, 0.0)


def _replication(session: Session, keyspace: Keyspace) -> tuple[Status, str]:
    here = session.data_center
    strategy, replicas = strategy_of(keyspace.replication), replication_factor(keyspace.replication, here)
    if replicas is None:
        return Status.SKIPPED, f"{keyspace.name} uses {strategy or 'a strategy of its own'}."
    if problem := quorum_problem(session, keyspace):
        return Status.FAILED, problem
    nodes = sum(node.data_center == here for node in session.members)
    if strategy == SIMPLE and nodes < len(session.members):
        return Status.WARNING, f"SimpleStrategy ignores data centres, so some rows may have too few replicas in {here}."
    if replicas // 2 + 1 > nodes:
        return Status.FAILED, f"LOCAL_QUORUM needs {replicas // 2 + 1} of {replicas} replicas, and {here} has {nodes}."
    advice = " Run a repair first: LOCAL_QUORUM can miss writes that reached only one." if replicas > 2 else ""
    return Status.OK, f"Replication factor {replicas} in {here}.{advice}"


def _reads(session: Session, tables: Sequence[Table]) -> tuple[Status, str]:
    troubled = []
    for table in tables:
        key = ", ".join(quote_name(column.name) for column in table.partition_key)
        try:
            session.query(f"SELECT token({key}) FROM {table.cql_name} LIMIT 1")
        except RefusedError as error:
            if (
                error.reply.code in (ErrorCode.READ_FAILURE, ErrorCode.READ_TIMEOUT)
                and session.capabilities.ordered_scans
            ):
                troubled.append(table.full_name)
                continue
            return Status.FAILED, f"{table.full_name} cannot be read at LOCAL_QUORUM: {error.reply.message}"
    if troubled:
        return Status.WARNING, (
            f"The server gave up on the first rows of {some_of(troubled, 5)}, as it does at too many tombstones. "
            "Scans will read such rows in smaller pieces, and name any that still fail."
        )
    return Status.OK, "Each table can be read at LOCAL_QUORUM."


def estimated_partitions(session: Session, tables: Sequence[Table]) -> int:
    """Estimate the partitions in the tables. It is often 0, since a node covers only its own ranges, after a flush."""
    if not tables or not session.capabilities.visible_nodes:
        return 0
    try:
        rows = session.query("SELECT * FROM system.size_estimates WHERE keyspace_name = %s", [tables[0].keyspace])
    except RefusedError:
        return 0
    names = {table.name for table in tables}
    return len(session.members) * sum(int(row["partitions_count"]) for row in rows if row["table_name"] in names)
