"""The sources and keyspaces whose commit logs cannot be followed, whatever the nodes' files hold."""

from migrate.cluster.session import Session
from migrate.cql.quoting import quote_name
from migrate.errors import InputError

NO_FOLDER = (
    "The source does not tell where its commit log is, which it does only from Cassandra 4.0 on, and to a login that "
    "may read system_views.settings. Set follow.commitlog to the nodes' commitlog_directory."
)


def refuse_other_products(source: Session) -> None:
    if problem := other_product_problem(source):
        raise InputError(problem)


def other_product_problem(source: Session) -> str | None:
    dse = str(source.local.get("dse_version") or "")
    if not source.capabilities.visible_nodes:
        product = "Amazon Keyspaces"
    elif "supported_features" in source.local:
        product = "ScyllaDB"
    elif dse and not dse.startswith("5."):
        product = f"DSE {dse}"
    elif not (3,) <= source.release < (5, 1):
        product = f"Cassandra {source.local['release_version']}"
    else:
        return None
    return (
        f"The commit log of {product} cannot be read: only the format of Apache Cassandra 3.0 to 5.0 is known. "
        "Use `copy` and `sync` instead."
    )


def durable_writes_problem(keyspace: str) -> str:
    return (
        f"{keyspace} has durable_writes = false, so its writes are not in the commit log. "
        f"Run `ALTER KEYSPACE {quote_name(keyspace)} WITH durable_writes = true`, or use `copy` and `sync` instead."
    )
