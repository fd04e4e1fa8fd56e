"""Probes of which CQL the target accepts in reads and writes."""

from functools import partial

from migrate.probes.client import COUNTER, DEFAULT_COLUMNS, ProbeClient, enabled
from migrate.probes.probe import ACCEPTED, REFUSED, Probe, outcome, statement, unconfirmed
from migrate.wire.frames import Consistency, integer, short

accepted, refused = partial(statement, ACCEPTED), partial(statement, REFUSED)

_COUNTED = ("k int PRIMARY KEY, n counter",)
_NESTED = ("k int, a int, f frozen<list<int>>, g frozen<list<int>>, m map<int, int>, t text, PRIMARY KEY (k, a, f)",)
_EXPIRING = (DEFAULT_COLUMNS, enabled("ttl"))
_INSERT, _ROW = "INSERT INTO $t (k, c) VALUES (1, 1)", "WHERE k = 1 AND c = 1"
_READ_LEVELS = "ONE, LOCAL_QUORUM, LOCAL_ONE"
_SERIAL_CONSISTENCY = b"\x10"  # a flag of a request


def _levels(cql: str, client: ProbeClient) -> str:
    text = cql.replace("$t", client.table())
    return ", ".join(level.name for level in Consistency if outcome(client.run, text, level) == ACCEPTED)


def _serial_levels(client: ProbeClient) -> list[str]:
    cql = f"{_INSERT} IF NOT EXISTS".replace("$t", client.table())
    fields = (_SERIAL_CONSISTENCY + short(level) for level in (Consistency.SERIAL, Consistency.LOCAL_SERIAL))
    return [outcome(client.run, cql, Consistency.LOCAL_QUORUM, field) for field in fields]


def _two_tables(client: ProbeClient) -> str:
    writes = (_INSERT.replace("$t", table) for table in (client.table(), client.table(*_EXPIRING)))
    return outcome(client.run, f"BEGIN BATCH {'; '.join(writes)}; APPLY BATCH")


def _counter_batch(client: ProbeClient) -> str:
    return outcome(client.batch, COUNTER, f"UPDATE {client.table(*_COUNTED)} SET n = n + 1 WHERE k = ?", [[integer(1)]])


PROBES = (
    Probe("consistency of writes", "LOCAL_QUORUM", partial(_levels, _INSERT), "driver-consistency"),
    Probe("consistency of reads", _READ_LEVELS, partial(_levels, f"SELECT v FROM $t {_ROW}")),
    unconfirmed(Probe("consistency of system reads", _READ_LEVELS, partial(_levels, "SELECT key FROM system.local"))),
    unconfirmed(Probe("consistency of USE", _READ_LEVELS, partial(_levels, "USE system"))),
    accepted("INSERT JSON", """INSERT INTO $t JSON '{"k": 1, "c": 1}' DEFAULT UNSET"""),
    accepted("SELECT JSON", f"SELECT JSON v FROM $t {_ROW}"),
    accepted("filters", "SELECT v FROM $t WHERE k = 1 AND l CONTAINS 1 ALLOW FILTERING"),
    accepted("CONTAINS KEY", "SELECT t FROM $t WHERE k = 1 AND m CONTAINS KEY 1 ALLOW FILTERING", table=_NESTED),
    accepted("conditional write", f"{_INSERT} IF NOT EXISTS"),
    accepted("counter", "UPDATE $t SET n = n + 1 WHERE k = 1", table=_COUNTED),
    refused("setting a counter", "UPDATE $t SET n = 1 WHERE k = 1", table=_COUNTED),
    accepted(
        "built-in functions",
        f"SELECT toJson(l), CAST(c AS text), intAsBlob(c), toDate(now()), uuid(), token(k) FROM $t {_ROW}",
    ),
    refused("later functions", f"SELECT collection_count(l) FROM $t {_ROW}", "unsupported-function"),
    refused("COUNT", "SELECT COUNT(*) FROM $t WHERE k = 1", "aggregate"),
    refused("MAX", "SELECT MAX(c) FROM $t WHERE k = 1", "aggregate"),
    refused("PER PARTITION LIMIT", "SELECT v FROM $t PER PARTITION LIMIT 1", "per-partition-limit"),
    refused("IN in a write", "DELETE FROM $t WHERE k IN (1, 2) AND c = 1", "in-write"),
    unconfirmed(refused("IN in a condition", f"DELETE FROM $t {_ROW} IF n IN (1, null)", "in-write")),
    refused("IN with token()", "SELECT v FROM $t WHERE token(k) > 0 AND c IN (1, 2) ALLOW FILTERING", "in-limit"),
    refused(
        "inequality on a collection", "SELECT k FROM $t WHERE k = 1 AND a = 1 AND f > [1]", "frozen-inequality", _NESTED
    ),
    refused(
        "inequality on a collection in a condition",
        "DELETE FROM $t WHERE k = 1 AND a = 1 AND f = [1] IF g > [1]",
        "frozen-inequality",
        _NESTED,
    ),
    refused(
        "WRITETIME() of a collection",
        f"SELECT WRITETIME(l) FROM $t {_ROW}",
        "collection-metadata",
        (DEFAULT_COLUMNS, enabled("client_side_timestamps")),
    ),
    refused("TTL() of a collection", f"SELECT TTL(l) FROM $t {_ROW}", "collection-metadata", _EXPIRING),
    refused("USING TTL while TTL is off", f"{_INSERT} USING TTL 60", "ttl-setting"),
    accepted("USING TTL", f"{_INSERT} USING TTL 60", table=_EXPIRING),
    refused("TTL past 20 years", f"{_INSERT} USING TTL 630720001", "ttl-limit", _EXPIRING),
    refused("WRITETIME without the setting", f"SELECT WRITETIME(v) FROM $t {_ROW}", "client-timestamps"),
    refused(
        "condition in an unlogged batch", f"BEGIN UNLOGGED BATCH {_INSERT} IF NOT EXISTS; APPLY BATCH", "batch-contents"
    ),
    accepted("condition in a logged batch", f"BEGIN BATCH {_INSERT} IF NOT EXISTS; APPLY BATCH"),
    refused(
        "inequality in a logged batch", f"BEGIN BATCH DELETE FROM $t {_ROW} IF n > 1; APPLY BATCH", "batch-contents"
    ),
    Probe("two tables in a logged batch", ACCEPTED, _two_tables),
    refused(
        "range delete in a logged batch",
        "BEGIN BATCH DELETE FROM $t WHERE k = 1 AND c > 0; APPLY BATCH",
        "batch-contents",
    ),
    refused(
        "counter in a logged batch", "BEGIN BATCH UPDATE $t SET n = n + 1 WHERE k = 1; APPLY BATCH", table=_COUNTED
    ),
    unconfirmed(refused("USING TTL 0 while TTL is off", f"{_INSERT} USING TTL 0")),
    unconfirmed(Probe("serial consistency of SERIAL and LOCAL_SERIAL", [ACCEPTED] * 2, _serial_levels)),
    unconfirmed(accepted("DISTINCT", "SELECT DISTINCT k FROM $t WHERE k = 1")),
    unconfirmed(accepted("GROUP BY", "SELECT k FROM $t WHERE k = 1 GROUP BY k")),
    unconfirmed(
        accepted("relation on several columns", "SELECT k FROM $t WHERE k = 1 AND (a, f) > (1, [1])", table=_NESTED)
    ),
    unconfirmed(refused("!= in WHERE", "SELECT v FROM $t WHERE k = 1 AND c != 1 ALLOW FILTERING")),
    unconfirmed(refused("LIKE", "SELECT t FROM $t WHERE k = 1 AND t LIKE 'a%' ALLOW FILTERING", table=_NESTED)),
    unconfirmed(Probe("COUNTER BATCH", ACCEPTED, _counter_batch)),
)
