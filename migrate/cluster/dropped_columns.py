"""Reads when columns were dropped. One that is dropped and added again loses its values, and leaves no other trace."""

from migrate.cluster.session import Session


def column_drops(session: Session, keyspace: str) -> dict[str, dict[str, str]]:
    """Return the time of each column's last drop, by table and column. It is empty where the cluster keeps none."""
    found: dict[str, dict[str, str]] = {}
    if session.capabilities.managed or session.release < (3,):
        return found
    cql = "SELECT table_name, column_name, dropped_time FROM system_schema.dropped_columns WHERE keyspace_name = %s"
    for row in session.query(cql, [keyspace]):
        found.setdefault(row["table_name"], {})[row["column_name"]] = str(row["dropped_time"])
    return found
