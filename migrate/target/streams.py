"""Turning the change streams of tables on and off, and finding their ARNs."""

from collections.abc import Callable, Mapping

from migrate.cluster.session import Session
from migrate.config.service_settings import StreamView
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Table
from migrate.errors import IncompleteError, MigrateError
from migrate.target.ddl import send_changes
from migrate.target.settings import turn_stream_on
from migrate.target.waiting import DDL_SECONDS, gave_up_waiting, list_names, polls


def stream_arns(session: Session, keyspace: str) -> dict[str, str]:
    """Return the ARN of each stream that is on, by the name of its table."""
    rows = session.query("SELECT * FROM system_schema_mcs.tables WHERE keyspace_name = %s", [keyspace])
    return {row["table_name"]: row["latest_stream_arn"] for row in rows if row["cdc"] and row["latest_stream_arn"]}


def turn_streams_on(session: Session, keyspace: str, views: list[tuple[Table, StreamView]]) -> Mapping[str, str]:
    """Turn on a stream for each table, and return what `stream_arns` then does."""
    for action, answer in send_changes(session, [turn_stream_on(*each) for each in views]).items():
        raise IncompleteError(
            f"Could not turn on a change stream for {action.subject}. The target answered: {answer.rstrip('.')}. "
            "Give the login the permissions that `keyspaces-migrate check` prints, or use `sync --reverse`, which "
            "needs no stream."
        )
    for _ in polls(DDL_SECONDS):
        arns = stream_arns(session, keyspace)
        if not (waiting := [table.name for table, _ in views if table.name not in arns]):
            return arns
    raise gave_up_waiting(f"the streams of {list_names(keyspace, waiting)}", DDL_SECONDS)


def turn_stream_off(session: Session, keyspace: str, table: str, notify: Callable[[str], None]) -> None:
    """A stream that stays on only costs money, so a failure is reported and not raised."""
    cql = f"ALTER TABLE {quote_name(keyspace)}.{quote_name(table)} WITH cdc = false"
    try:
        session.query(cql)
    except MigrateError:
        notify(f"The change stream of {keyspace}.{table} could not be turned off. Run `{cql}` on the target.")
