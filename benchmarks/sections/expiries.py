"""Counts the source's reads for hidden expiries. A source of release 4.x also hides those of collections."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.bench import Bench, Rehearsal
from benchmarks.report import Report, Table
from benchmarks.shapes import Shape

_ROWS = Table("Hidden expiries", ("Rows", "Source", "`sample` predicts", "Reads a row: `copy`", "`sync`", "`verify`"))
_ELEMENTS = Table(
    "One map whose elements expire apart",
    ("Elements", "Source", "Reads: `copy`", "`sync`", "CPU of `copy`, s", "Write units budgeted", "Charged"),
)
_DAY = 86_400


def expiries(bench: Bench, report: Report) -> None:
    rows, release = bench.plan.small_rows // 100, ".".join(map(str, bench.source_site.release[:2]))
    random = Random(0)
    for title, value in (("Only a key", "null"), ("A set", "{1, 2, 3}")):
        with _empty_table(bench, "set<int>") as (table, rehearsal):
            for key in range(rows):
                ttl = random.randrange(_DAY, 30 * _DAY)
                bench.source_session.execute(f"INSERT INTO {table} (k, v) VALUES ({key}, {value}) USING TTL {ttl}")
            predicted = json.loads(rehearsal.run("sample").stdout)["tables"][0]["expiry_reads"] / rows
            reads = []
            for command in (["copy"], ["sync", "--once"], ["verify"]):
                before = _reads(bench, table)
                rehearsal.run(*command)
                reads.append((_reads(bench, table) - before) / rows)
            report.put(_ROWS, [title, release], *(f"{each:.1f}" for each in (predicted, *reads)))
            report.target(f"`sync`, reads of an unchanged row: {title.lower()}", "3", f"{reads[1]:.1f}", reads[1] <= 3)
    for count in (rows // 4, rows):
        with _empty_table(bench, "map<int, int>") as (table, rehearsal):
            for key in range(count):  # as if one had been added each minute
                bench.source_session.execute(f"UPDATE {table} USING TTL {_DAY + 60 * key} SET v[{key}] = 1 WHERE k = 0")
            cost, by_copy = rehearsal.run("copy"), _reads(bench, table)
            units = json.loads(cost.stdout)["tables"][0]["write_units"], round(rehearsal.target.stats()["write_units"])
            rehearsal.run("sync", "--once")
            by_sync = _reads(bench, table) - by_copy
            report.put(_ELEMENTS, [count, release], by_copy, by_sync, f"{cost.cpu_seconds:.1f}", *units)


@contextmanager
def _empty_table(bench: Bench, value_type: str) -> Iterator[tuple[str, Rehearsal]]:
    shape = Shape(value_type, {"k": "int", "v": value_type}, lambda *_: [[bytes(4)], [bytes(4)]])
    with bench.dataset(shape, 1, own=True) as data:
        table = f"{data.keyspace}.{data.tables[0]}"
        with bench.rehearsal(data, table_write_units=0, table_read_units=0) as rehearsal:
            yield table, rehearsal


def _reads(bench: Bench, table: str) -> int:
    """Return the node's own count of the table's reads. A page of a scan is one."""
    where = "WHERE keyspace_name = %s AND table_name = %s"
    queries = (f"SELECT count FROM system_views.local_{kind}_latency {where}" for kind in ("read", "scan"))
    return sum(int.from_bytes(bench.source_session.execute(cql, table.split(".")).one()[0]) for cql in queries)
