"""Which edits of a table's transforms `sync` follows without being asked twice."""

import pytest

from migrate.config.playbook import Playbook
from migrate.cql.schema import Column, ColumnKind, Keyspace, Table
from migrate.cql.types import CqlType
from migrate.plan.planner import plan_tables
from migrate.steps.shared.added_transforms import only_adds

BEFORE = {"k": "int", "old": "blob", "gone": "blob"}
NOW = {"k": "int", "old": "blob", "new": "blob"}


def table(types):
    kinds = {"k": ColumnKind.PARTITION}
    columns = (Column(name, CqlType(type), kinds.get(name, ColumnKind.REGULAR)) for name, type in types.items())
    return Table("ks", "t", tuple(columns))


def digest(types, transforms):
    keys = {"source": "cassandra://127.0.0.1", "keyspace": "ks", "tables": {"t": {"transforms": transforms}}}
    (plan,) = plan_tables(Playbook.model_validate(keys), Keyspace("ks", tables={"t": table(types)}))
    return plan.digests()["transforms"]


def on(kind, *columns, **options):
    return {kind: {"columns": list(columns), **options}}


def offload(*columns, bucket="one"):
    return on("offload", *columns, bucket=bucket)


@pytest.mark.parametrize(
    ("before", "now", "is_followed"),
    [
        ([], [offload("old")], True),
        ([offload("old")], [offload("new", "old")], True),
        ([on("drop", "old")], [on("drop", "old", "new")], True),
        ([on("compress", "gone", "old")], [on("compress", "old")], True),
        ([], [{"rename": {"columns": {"new": "newer"}}}], True),
        ([], [on("drop", "old")], False),
        ([], [on("compress", "old")], False),
        ([], [{"filter": {"where": "k > 0"}}], False),
        ([], [{"rename": {"table": "other"}}], False),
        ([{"filter": {"where": "k > 0"}}], [offload("old")], False),
        ([offload("old")], [], False),
        ([offload("old")], [offload("old", bucket="two")], False),
    ],
)
def test_only_what_takes_nothing_from_the_target_is_followed(before, now, is_followed):
    assert only_adds(digest(BEFORE, before), digest(NOW, now), table(NOW), BEFORE) is is_followed


@pytest.mark.parametrize("hashed", ["0123456789ab", "123456789012", "1234567890e1"])
def test_a_digest_that_hides_a_secret_is_never_followed(hashed):
    assert not only_adds(hashed, digest(NOW, [offload("old")]), table(NOW), BEFORE)
