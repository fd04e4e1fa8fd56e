from collections.abc import Iterator

from migrate.cql.ddl import comment
from migrate.cql.schema import Keyspace
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "several-data-centres",
    Severity.WARNING,
    "A keyspace that spans data centres moves to one Region unless it is made multi-Region.",
    page="multiRegion-replication",
    checked="2026-06-02",
)


@RULE.on(Keyspace)
def keyspace(keyspace: Keyspace, _: Context) -> Iterator[Hit]:
    centres = [name for name, copies in inspection.data_centres(keyspace.replication).items() if copies != "0"]
    if len(centres) > 1:
        advice = (
            "If it must span Regions, list yours in the playbook. Each bills for writes and storage, and no table can "
            "have a customer managed key. With after_copy, only one of them bills the writes of the copy."
        )
        yield Hit(
            f"It is replicated to {', '.join(centres)}, and will live in one Region unless the playbook has `regions`.",
            f"{comment(advice, '#')}\nregions: [us-east-1, us-west-2]\nadd_regions: after_copy",
        )
