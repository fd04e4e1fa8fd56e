from collections.abc import Iterator

from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Keyspace
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "unnamed-keyspace",
    Severity.INFO,
    "The files define objects without saying in which keyspace.",
    page="cql.ddl.keyspace",
    checked="2026-06-02",
)


@RULE.on(Keyspace)
def keyspace(keyspace: Keyspace, _: Context) -> Iterator[Hit]:
    if keyspace.name == PLACEHOLDER_KEYSPACE and not keyspace.replication:
        yield Hit(
            f"Objects defined without a keyspace are shown in {PLACEHOLDER_KEYSPACE}.",
            fixes.cql("Put the keyspace's real name at the top of the first file:", "USE my_keyspace;"),
        )
