"""Reads the statements that applications have prepared on a live cluster.

Each node has its own list, so all are asked.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.session import Session
from migrate.cluster.topology import Node, contact_nodes
from migrate.config.endpoint import Address, Endpoint, format_address
from migrate.cql import statements as s
from migrate.cql.parser import parse_statement
from migrate.cql.quoting import quote_text
from migrate.cql.schema import is_system_keyspace
from migrate.cql.syntax.lexer import CqlSyntaxError, CqlText
from migrate.errors import IncompleteError
from migrate.plurals import some_of
from migrate.querylog.own_reads import is_our_own
from migrate.wire.messages import ErrorCode

_LIST = "SELECT * FROM system.prepared_statements"
_NODES_AT_ONCE = 16
_QUOTED_CHARACTERS = 200
_VALUES = frozenset({"STRING", "UUID", "BLOB", "INTEGER", "FLOAT", "DURATION"})


class PreparedQuery(NamedTuple):
    statement: s.Statement | None  # None if it cannot be read
    quotation: str  # without the values written in it, which are the user's data


class PreparedList(NamedTuple):
    queries: list[PreparedQuery]  # each statement once
    notes: list[str]  # one for each reason why nodes could not be asked
    was_read: bool  # whether any node gave its list
    is_supported: bool  # False if the release keeps no such list


def read_prepared(session: Session, keyspace: str | None) -> PreparedList:
    addresses = _addresses(session)
    with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
        answers = list(pool.map(lambda node: _rows(session, addresses.get(node.host_id)), session.members))
    unread: dict[str, list[str]] = {}
    for node, answer in zip(session.members, answers, strict=True):
        if isinstance(answer, str):
            unread.setdefault(answer, []).append(format_address(node.address))
    notes = [f"Prepared statements on {some_of(nodes, 3)} were not read: {why}" for why, nodes in unread.items()]
    rows = (row for answer in answers if not isinstance(answer, str) for row in answer)
    texts = sorted({(row.get("logged_keyspace") or "", row["query_string"]) for row in rows if row.get("query_string")})
    queries = [each for home, text in texts for each in _application_statement(text, home, keyspace)]
    was_read = not all(isinstance(answer, str) for answer in answers)
    return PreparedList(queries, notes, was_read, session.release >= (3, 10))


def _addresses(session: Session) -> dict[str, Address]:
    """Return each node's address by its host id.

    Behind port mapping, a peer's own address can lead to another cluster.
    """
    remote: list[Node] = [node for node in session.members if node.data_center != session.data_center]
    probes = [*session.contacts, *contact_nodes(session.login, session.role, [node.address for node in remote])]
    return {each.node.host_id: each.address for each in probes if each.node}


def _rows(session: Session, address: Address | None) -> list[dict[str, Any]] | str:
    """Return a node's prepared statements, or the reason why they could not be read."""
    if address is None:
        return "it does not answer from here."
    try:
        with closing(Channel(session.login, session.role, address)) as channel:
            return channel.query(_LIST)
    except IncompleteError as error:
        if isinstance(error, RefusedError) and error.reply.code == ErrorCode.UNAUTHORIZED:
            return _grant(session.login.endpoint)
        is_missing = isinstance(error, RefusedError) and error.invalid
        return "only Cassandra 3.10 and later list them." if is_missing else f"{str(error).rstrip('.')}."


def _grant(endpoint: Endpoint) -> str:
    if endpoint.capabilities.amazon_certificates:
        return "this login may not list them. Allow it cassandra:Select on the system keyspaces."
    role = quote_text(endpoint.user) if endpoint.user else "ROLE"
    return (
        "this role may not list them. Have an administrator run "
        f"`GRANT SELECT ON system.prepared_statements TO {role}`."
    )


def _application_statement(text: str, home: str, wanted: str | None) -> Iterator[PreparedQuery]:
    try:
        statement = parse_statement(text)
    except CqlSyntaxError:
        if wanted is None or wanted == home or wanted in text:
            yield PreparedQuery(None, _quotation(text))
        return
    statement = statement.within(home) if home else statement
    members = statement.statements if isinstance(statement, s.BatchStatement) else [statement]
    keyspaces = {table.keyspace or "" for each in members if (table := getattr(each, "table", None))}
    is_wanted = wanted in keyspaces if wanted else not all(map(is_system_keyspace, keyspaces))
    if is_wanted and not is_our_own(statement):
        yield PreparedQuery(statement, _quotation(text))


def _quotation(text: str) -> str:
    """Return the start of a statement with its literal values removed."""
    quotation, end = "", 0
    for lexeme in CqlText(text).lexemes():
        if lexeme.kind == "END" or len(quotation) > _QUOTED_CHARACTERS:
            break
        quotation += " " * (0 < end < lexeme.start) + ("…" if lexeme.kind in _VALUES else lexeme.text)
        end = lexeme.end
    return quotation if lexeme.kind == "END" else f"{quotation} …"
