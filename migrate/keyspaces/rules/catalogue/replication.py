from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.schema import Keyspace
from migrate.keyspaces.nearest_supported import nearest_name
from migrate.keyspaces.rewrite import SINGLE_REGION, keyspace_ddl
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "replication",
    Severity.INFO,
    "The replication settings are not carried over, because Keyspaces always keeps three copies in a Region.",
    page="cql.ddl.keyspace",
    checked="2026-06-02",
    once_per_table=True,
)

_MESSAGE = "Keyspaces keeps three durable copies in one Region, so the keyspace's own settings are replaced."


@RULE.on(Keyspace)
def keyspace(keyspace: Keyspace, _: Context) -> Iterator[Hit]:
    if keyspace.replication not in ({}, SINGLE_REGION) or not keyspace.durable_writes:
        yield Hit(_MESSAGE, keyspace_ddl(nearest_name(keyspace.name)))


@RULE.on(s.CreateKeyspace)
def create(statement: s.CreateKeyspace, _: Context) -> Iterator[Hit]:
    if inspection.strategy(statement.options.get("replication", {})) == "SimpleStrategy":
        yield Hit(_MESSAGE, keyspace_ddl(nearest_name(statement.keyspace)))
