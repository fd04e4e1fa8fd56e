"""The cases for every rule. Each is a rule's id, an input that fires the rule, and a near miss that does not.

A schema case is a script. A statement case is checked against the schema in `BASE`. A usage case is an object that
`assess` or `audit` passes to the rules. The snapshots show what the firing inputs produce.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from migrate.cql.catalog import parse_schema
from migrate.cql.parser import parse_statement
from migrate.cql.schema import ScriptProblem
from migrate.cql.statements import BatchStatement, QualifiedName, Select
from migrate.keyspaces import usage
from migrate.keyspaces.rules import Context, check, check_schema, check_statement
from migrate.keyspaces.rules.application import (
    DefaultLevel,
    DriverBatch,
    DriverLevel,
    DriverProtocol,
    EarlyUse,
    PreparedStatement,
    UncheckedString,
)

BASE = """USE k;
CREATE TYPE u (a int);
CREATE TABLE t (k int, c int, d frozen<u>, v int, s int STATIC, l list<int>, e set<int>, PRIMARY KEY (k, c, d));
CREATE TABLE n (k int PRIMARY KEY, hits counter);
CREATE INDEX by_v ON t (v); CREATE INDEX by_c ON t (c);
CREATE MATERIALIZED VIEW w AS SELECT * FROM t WHERE v IS NOT NULL PRIMARY KEY (v, k, c, d);
"""


def each(template, count, between=", "):
    return between.join(template.replace("#", str(number)) for number in range(count))


def table(columns="v int", options=None, name="x"):
    return f"CREATE TABLE {name} (k int PRIMARY KEY, {columns}){f' WITH {options}' if options else ''};"


def keyspace(settings):
    return f"CREATE KEYSPACE x WITH replication = {settings};"


def regions(more):
    return keyspace(f"{{'class': 'NetworkTopologyStrategy', 'us-east-1': 3{more}}}")


def batch(kind, members):
    return f"BEGIN {kind} BATCH {members} APPLY BATCH"


def custom(settings):
    return f"ALTER TABLE t WITH CUSTOM_PROPERTIES = {{{settings}}}"


def scaling(target):
    policy = f"{{'target_tracking_scaling_policy_configuration': {{'target_value': {target}}}}}"
    return f"ALTER TABLE t WITH AUTOSCALING_SETTINGS = {{'w': {{'scaling_policy': {policy}}}}}"


def types(count):
    return each("CREATE TYPE u# (a int);", count, "")


def pair(make, fires, quiet):
    return make(fires), make(quiet)


PLAIN = table()
VIEW = "CREATE MATERIALIZED VIEW w AS SELECT * FROM x WHERE {} PRIMARY KEY (v, k);"
KEY = "k = 1 AND c = 1 AND d = (1)"
WRITE = "UPDATE t SET v = 1 WHERE k = #;"
SCHEMA_CASES = [
    ("unreadable-statement", "CREATE TABLE x (;", "A title\n"),
    ("skipped-text", "A title\n", "-- A title\n"),
    ("secondary-index", PLAIN + "CREATE INDEX ON x (v);", PLAIN + "CREATE INDEX ON x (v); DROP INDEX x_v_idx;"),
    ("materialized-view", "CREATE MATERIALIZED VIEW w AS SELECT * FROM x PRIMARY KEY (v);", PLAIN),
    ("user-function", "CREATE AGGREGATE a(int) SFUNC f STYPE int;", PLAIN),
    ("trigger", "CREATE TRIGGER g ON x USING 'G';", PLAIN),
    ("unsupported-type", *pair(table, "v list<vector<float, 2>>", "v list<float>")),
    ("unsupported-type", "CREATE TYPE u (a 'PointType');", "CREATE TYPE u (a blob);"),
    ("duration-type", *pair(table, "v duration", "duration bigint")),
    ("number-range", *pair(table, "v set<varint>", "v bigint")),
    ("undefined-type", table("v u0"), types(1) + table("v u0")),
    ("unfrozen-type", *pair(table, "v list<set<int>>", "v frozen<list<set<int>>>")),
    ("unfrozen-type", *pair(lambda kind: types(1) + f"CREATE TYPE o (a {kind});", "u0", "frozen<u0>")),
    ("invalid-definition", *pair(table, "a counter, b int", "a counter, b counter")),
    ("invalid-definition", table("s int STATIC"), PLAIN),
    ("invalid-definition", "CREATE TABLE x (k int);", PLAIN),
    ("nesting-depth", *pair(lambda n: table(f"v {'frozen<list<' * n}int{'>>' * n}"), 9, 8)),
    (
        "nesting-depth",
        *pair(lambda n: types(1) + "".join(f"CREATE TYPE u{i} (a frozen<u{i - 1}>);" for i in range(1, n)), 9, 8),
    ),
    ("invalid-name", *pair(lambda n: table(name="x" * n), 49, 48)),
    ("invalid-name", table(name='"_k".x'), table(name='"K".x')),
    ("type-size", *pair(lambda n: f"CREATE TYPE {'u' * n} (a int);", 49, 48)),
    ("type-size", *pair(lambda n: f"CREATE TYPE u ({'a' * n} int);", 129, 128)),
    ("type-size", *pair(lambda n: f"CREATE TYPE u ({each('a' * 100 + '# int', n)});", 260, 200)),
    ("type-size", *pair(lambda n: types(n) + f"CREATE TYPE o ({each('a# frozen<u#>', n)});", 11, 10)),
    ("types-per-table", *pair(lambda n: types(n) + table(each("a# u#", n)), 51, 50)),
    ("type-usage", *pair(lambda n: types(1) + each(table("v u0", name="x#"), n, ""), 101, 100)),
    ("type-usage", *pair(lambda n: types(1) + each("CREATE TYPE o# (a frozen<u0>);", n, ""), 11, 10)),
    ("account-quota", *pair(lambda n: each(table(name="x#"), n, ""), 256, 255)),  # the toolkit adds one
    ("account-quota", *pair(types, 257, 256)),
    ("table-size", *pair(lambda n: table(each("a" * 1000 + "# int", n)), 360, 300)),
    ("wide-table", *pair(lambda n: table(each("a# int", n)), 226, 225)),
    ("wide-table", *pair(lambda n: table(each("a# int", n), "default_time_to_live = 1"), 167, 166)),
    ("ttl-limit", *pair(lambda n: table(options=f"default_time_to_live = {n}"), 630720001, 630720000)),
    ("ttl-setting", *pair(lambda n: table(options=f"default_time_to_live = {n}"), 1, 0)),
    ("counter-table", table("v counter"), PLAIN),
    ("compact-storage", table(options="COMPACT STORAGE"), PLAIN),
    ("change-capture", table(options="cdc = {'enabled': 'true'}"), table(options="cdc = false")),
    ("column-mask", table("v int MASKED WITH DEFAULT"), PLAIN),
    ("table-options", table(options="gc_grace_seconds = 1"), table(options="comment = 'a'")),
    ("replication", *pair(keyspace, "{'class': 'SimpleStrategy'}", "{'class': 'SingleRegionStrategy'}")),
    ("several-data-centres", *pair(regions, ", 'dc2': 1", ", 'dc2': 0")),
    ("secondary-index", table("v boolean") + "CREATE INDEX ON x (v);", PLAIN),
    ("secondary-index", table("v text") + "CREATE INDEX ON x (v) USING 'sai';", PLAIN),
    ("secondary-index", table("v vector<float, 2>") + "CREATE INDEX ON x (v) USING 'sai';", PLAIN),
    ("materialized-view", PLAIN + VIEW.format("v IS NOT NULL"), PLAIN),
    ("materialized-view", table("v timestamp") + VIEW.format("v > '2020-01-01'"), PLAIN),
    ("unnamed-keyspace", PLAIN, "USE k;" + PLAIN),
]
STATEMENT_CASES = [
    ("secondary-index", "CREATE INDEX ON t (l)", "DROP TABLE t"),
    ("materialized-view", "DROP MATERIALIZED VIEW w", "DROP TABLE t"),
    ("user-function", "DROP FUNCTION f", "DROP TYPE f"),
    ("unsupported-type", "ALTER TABLE t ADD z vector<int, 1>", "ALTER TABLE t ADD z u"),
    ("invalid-definition", "CREATE TABLE x (k int)", "ALTER TABLE elsewhere ADD z int"),
    ("type-in-use", "DROP TYPE u", "DROP TYPE other"),
    ("keyspace-options", *pair(regions, "", ", 'eu-west-1': '3'")),
    ("keyspace-options", *pair(regions, ", 'dc1': 3", ", 'us-gov-west-1': 3")),
    ("keyspace-options", *pair(lambda on: f"ALTER KEYSPACE k WITH durable_writes = {on}", "false", "true")),
    ("keyspace-options", *pair(lambda verb: f"{verb} KEYSPACE x WITH durable_writes = true", "CREATE", "ALTER")),
    ("tags", *pair(lambda key: f"ALTER TABLE t ADD TAGS {{'{key}': 'b'}}", "aws:a", "team: a")),
    ("tags", *pair(lambda n: table(options="TAGS = {" + each("'a#': 'b'", n) + "}"), 51, 50)),
    ("custom-properties", *pair(custom, "'ttl': {'status': 'disabled'}", "'ttl': {'status': 'enabled'}")),
    ("custom-properties", *pair(custom, "'ttl': {}, 'warm_throughput': {}", "'warm_throughput': {}")),
    ("capacity-settings", *pair(scaling, 91, 90)),
    (
        "capacity-settings",
        *pair(
            lambda mode: custom(f"'capacity_mode': {{'throughput_mode': '{mode}'}}"), "PROVISIONED", "PAY_PER_REQUEST"
        ),
    ),
    (
        "throughput-quota",
        *pair(lambda n: custom(f"'warm_throughput': {{'write_units_per_second': {n}}}"), 40001, 40000),
    ),
    ("alter-type", "ALTER TYPE u ADD b int", "CREATE TYPE b (b int)"),
    ("alter-column", "ALTER TABLE t DROP v", "ALTER TABLE t ADD z int"),
    ("truncate", "TRUNCATE t", "DROP TABLE t"),
    ("access-control", "CREATE USER a", "CREATE TABLE user (k int PRIMARY KEY)"),
    ("aggregate", "SELECT cast(MAX(v) AS text) FROM t", "SELECT max, count FROM t"),
    ("unsupported-function", "INSERT INTO t (v) VALUES (to_date(now()))", "INSERT INTO t (v) VALUES (toDate(now()))"),
    ("collection-metadata", "SELECT ttl(l) FROM t", "SELECT ttl(v), l FROM t"),
    ("per-partition-limit", "SELECT * FROM t PER PARTITION LIMIT 1", "SELECT * FROM t LIMIT 1"),
    ("undocumented-syntax", "SELECT DISTINCT k FROM t", "SELECT k FROM t WHERE e CONTAINS 1"),
    ("undocumented-syntax", "SELECT * FROM t WHERE (c, d) > ?", "UPDATE n SET hits = hits + 1 WHERE k = 1"),
    ("undocumented-syntax", "SELECT * FROM t WHERE v LIKE 'a'", "SELECT * FROM t WHERE token(k) > -1"),
    ("in-write", "DELETE FROM t WHERE k IN ?", "DELETE FROM t WHERE k = 1 IF v = 1"),
    ("in-limit", *pair(lambda n: f"SELECT * FROM t WHERE k IN ({each('#', 10)}) AND c IN ({each('#', n)})", 11, 10)),
    ("in-behaviour", "SELECT * FROM t WHERE k IN ?", "SELECT * FROM t WHERE k IN (?, ?)"),
    ("batch-size", *pair(lambda n: batch("UNLOGGED", each(WRITE, n, "")), 31, 30)),
    ("batch-size", *pair(lambda n: batch("", each(WRITE, n, "")), 101, 100)),
    ("batch-size", *pair(lambda n: batch("", each(WRITE.replace("v =", "s ="), n, "")), 51, 50)),
    ("batch-size", *pair(lambda n: batch("", each("DELETE s FROM t WHERE k = #;", n, "")), 51, 50)),
    ("mixed-static-write", f"UPDATE t SET s = 1, v = 1 WHERE {KEY}", "INSERT INTO t (k, s) VALUES (1, 1)"),
    ("batch-contents", *pair(lambda kind: batch(kind, f"DELETE FROM t WHERE {KEY} IF EXISTS"), "UNLOGGED", "")),
    ("batch-contents", *pair(lambda kind: batch(kind, "DELETE FROM t WHERE k = 1"), "", "UNLOGGED")),
    ("batch-contents", *pair(lambda test: batch("", f"DELETE FROM t WHERE {KEY} IF v {test} 1"), ">", "=")),
    ("logged-batch-cost", *pair(lambda kind: batch(kind, each(WRITE, 1)), "", "UNLOGGED")),
    ("columns-per-write", *pair(lambda n: f"UPDATE x SET {each('a# = 1', n)} WHERE k = 1", 226, 225)),
    ("columns-per-write", *pair(lambda n: f"UPDATE x USING TTL 1 SET {each('a# = 1', n)} WHERE k = 1", 167, 166)),
    ("ttl-limit", *pair(lambda n: f"INSERT INTO t (k) VALUES (1) USING TTL {n}", 630720001, 630720000)),
    ("client-timestamps", "SELECT writetime(v) FROM t", "SELECT ttl(v) FROM t"),
    ("ghost-key", f"DELETE v FROM t WHERE {KEY}", f"DELETE FROM t WHERE {KEY}"),
    ("ghost-key", f"DELETE l[0] FROM t WHERE {KEY}", "DELETE s FROM t WHERE k = 1"),
    ("range-delete", "DELETE FROM t WHERE k = 1 AND c = 1", f"DELETE FROM t WHERE {KEY}"),
    ("query-needs-index", "SELECT * FROM t WHERE v = 1", "SELECT * FROM t WHERE v = 1 ALLOW FILTERING"),
    ("query-needs-index", "SELECT * FROM t WHERE c = 1", "SELECT * FROM t WHERE k = 1 AND c > 1"),
    ("query-needs-index", "SELECT * FROM w", "SELECT * FROM t"),
    ("frozen-inequality", "SELECT * FROM t WHERE d > ?", "SELECT * FROM t WHERE c > ? AND d = ?"),
    ("frozen-inequality", *pair(lambda test: f"DELETE FROM t WHERE {KEY} IF l {test} [1]", "<", "!=")),
    ("unsafe-retry", "UPDATE t SET l = l + ? WHERE k = 1", "UPDATE t SET e = e + ?, l = l - ? WHERE k = 1"),
    ("unsafe-retry", "UPDATE x SET a = a - 1 WHERE k = 1", "UPDATE x SET a = a + {1} WHERE k = 1"),
    ("unsafe-retry", "DELETE l[0] FROM t WHERE k = 1", "DELETE l FROM t WHERE k = 1"),
    ("doubtful-retry", "INSERT INTO t (k) VALUES (uuid())", "INSERT INTO t (k, v) VALUES (1, uuid())"),
    ("doubtful-retry", "UPDATE x SET a = a + ? WHERE k = 1", "UPDATE t SET e = e + ? WHERE k = 1"),
    ("doubtful-retry", "DELETE FROM x WHERE k = 1 IF EXISTS", "DELETE FROM x WHERE k = 1"),
    ("dual-write-order", "UPDATE t SET l = l - ? WHERE k = 1", "UPDATE t SET l = ?, e = e - ? WHERE k = 1"),
    ("dual-write-order", "UPDATE x SET a = a + [1] WHERE k = 1", "UPDATE x SET a = a + {1} WHERE k = 1"),
    ("dual-write-order", "DELETE l[0] FROM t WHERE k = 1", "DELETE l FROM t WHERE k = 1"),
    ("dual-write-order", "INSERT INTO t (k) VALUES (1) IF NOT EXISTS", "INSERT INTO t (k) VALUES (1)"),
    ("dual-write-order", *pair(lambda using: batch("", f"{using} {each(WRITE, 1)}"), "USING TIMESTAMP 1", "")),
    ("dual-write-order", *pair(lambda value: f"INSERT INTO t (k, v) VALUES (?, {value})", "toTimestamp(now())", "?")),
    ("dual-write-order", *pair(lambda value: f"UPDATE t SET v = {value} WHERE k = 1", "current_date()", "toDate(?)")),
    ("in-write", *pair(lambda test: f"UPDATE t SET v = 1 WHERE {KEY} IF v {test}", "IN (?, null)", "= ?")),
    ("in-behaviour", "SELECT * FROM t WHERE k IN (1, 2) ORDER BY c", "SELECT * FROM t WHERE k = 1 ORDER BY c"),
    ("in-limit", "SELECT * FROM t WHERE token(k) > 1 AND c IN (1)", "SELECT * FROM t WHERE token(k) > 1"),
    ("batch-contents", *pair(lambda kind: batch(kind, "UPDATE n SET hits = hits + 1 WHERE k = 1"), "", "COUNTER")),
    ("query-needs-index", "SELECT * FROM t WHERE k = 1 AND v > 1", "SELECT * FROM t WHERE k = 1"),
    ("ttl-setting", "INSERT INTO t (k) VALUES (1) USING TTL 1", "INSERT INTO t (k) VALUES (1)"),
    ("trigger", "DROP TRIGGER g ON t", "DROP TABLE t"),
    ("consistency-level", "CONSISTENCY quorum", "CONSISTENCY local_quorum"),
]

T = parse_schema(BASE).keyspaces["k"].tables["t"]
(WIDE,) = parse_schema(table(each("a# int", 167))).tables()
(PLAIN_ROWS,) = parse_schema("CREATE TABLE k.p (k text, c int, v text, PRIMARY KEY (k, c));").tables()
ROWS = (("k = 1", "why"),)


def oversized(cause, count):
    return usage.OversizedRows(PLAIN_ROWS, count, ROWS, True, cause)


USAGE_CASES = [
    ("driver-consistency", DriverLevel("QUORUM"), DriverLevel("LOCAL_QUORUM", for_writes=True)),
    ("driver-consistency", DriverLevel("ONE", for_writes=True), DriverLevel("ONE")),
    ("driver-consistency", *pair(lambda level: DriverLevel(level, is_default=True), "LOCAL_ONE", "LOCAL_QUORUM")),
    ("default-consistency", DefaultLevel(None), DriverLevel("ONE")),
    ("default-consistency", *pair(DefaultLevel, "LOCAL_ONE", "LOCAL_QUORUM")),
    ("driver-protocol", *pair(DriverProtocol, None, 4)),
    ("driver-protocol", *pair(DriverProtocol, 5, 4)),
    ("prepared-ddl", *pair(lambda cql: PreparedStatement(parse_statement(cql)), "DROP TABLE t", "SELECT * FROM t")),
    ("driver-batch", DriverBatch(), BatchStatement("logged", ())),
    ("ddl-without-wait", EarlyUse(QualifiedName("k", "t"), 1), Select(QualifiedName("k", "t"))),
    ("unchecked-string", UncheckedString(), ScriptProblem("A title", is_prose=True)),
    ("hot-partition", *pair(lambda n: usage.BusiestKey(T, n), 1_001, 1_000)),
    ("hot-partition", *pair(lambda n: usage.BusiestKey(T, 0, n), 3_001, 3_000)),
    ("traffic-quota", *pair(lambda n: usage.Traffic(T, n, 0), 40_001, 40_000)),
    ("traffic-quota", *pair(lambda n: usage.Traffic(T, 0, n), 40_001, 40_000)),
    ("oversized-row", usage.OversizedRows(T, 1, ROWS, True), usage.DoubtfulRows(T, 1, ROWS, True)),
    ("rejected-row", usage.RejectedRows(T, 1, ROWS, True), usage.RejectedRows(T, 0, (), True)),
    ("wide-table", *pair(lambda share: usage.ExpiringRows(WIDE, share), 0.01, 0)),
    ("doubtful-value", usage.DoubtfulRows(T, 1, ROWS, False), usage.DoubtfulRows(T, 0, (), False)),
    ("large-row", *pair(lambda n: usage.LargestRow(T, n, "as stored"), 1_000_000, 999_999)),
    ("large-partition", *pair(lambda n: usage.LargestPartition(T, n * 2**20), 100, 99)),
    ("ttl-without-default", *pair(lambda share: usage.ExpiringRows(T, share), 0.0001, 0)),
    ("unknown-expiry", *pair(lambda columns: usage.UnknownExpiries(T, columns, False), ("e",), ())),
    ("lookup-key", *pair(lambda empty: usage.LookupKeys(T, empty, 0, 10), 1, 0)),
    ("lookup-key", *pair(lambda share: usage.LookupKeys(T, 0, share, 10**6), 0.25, 0.24)),
    ("hot-partition", *pair(lambda n: usage.BusiestKey(PLAIN_ROWS, n), 1_001, 1_000)),
    ("hot-partition", *pair(lambda n: usage.BusiestKey(PLAIN_ROWS, n, buckets=2), 1_001, 1_000)),
    ("hot-partition", *pair(lambda n: usage.BusiestKey(PLAIN_ROWS, 0, n, reads_fan_out=True), 3_001, 3_000)),
    *(
        ("oversized-row", *pair(partial(oversized, cause), 1, 0))
        for cause in (usage.OversizeCause(("k",), ("v",), 1_024, True), usage.OversizeCause((), ("v",), 1_024))
    ),
    ("kilobyte-boundary", *pair(lambda share: usage.RowsNearUnitBoundary(T, 100, 0.1, share), 0.05, 0.04)),
]


def check_script(text):
    return check_schema(parse_schema(text))


def check_against_base(text):
    return check_statement(parse_statement(text).within("k"), parse_schema(BASE))


def check_usage(subject):
    return check(subject, Context())


class Case(NamedTuple):
    rule: str
    fires: object
    near_miss: object
    checker: Callable

    def findings(self, subject):
        return [finding for finding in self.checker(subject) if finding.rule == self.rule]


CASES = [
    *(Case(*case, check_script) for case in SCHEMA_CASES),
    *(Case(*case, check_against_base) for case in STATEMENT_CASES),
    *(Case(*case, check_usage) for case in USAGE_CASES),
]
