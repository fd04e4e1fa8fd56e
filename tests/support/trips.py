"""A keyspace moved by the real command, and both sides read back through the driver."""

import json
import re
import time
from io import BytesIO

import pyarrow.parquet as pq
import pytest
from cassandra.concurrent import execute_concurrent
from cassandra.protocol import read_int, read_value
from cassandra.query import BatchStatement, BatchType

from tests.support.raw import raw_session

# Many small inserts are sent in batches, at a third of the cost. Cassandra logs a warning for a larger batch.
_MANY_ROWS, _BATCH_ROWS, _SMALL_BYTES = 200, 10, 100


class Trip:
    """`source` and `backend` are nodes. `playbook(...)` can put a proxy in front of either, or change any key."""

    def __init__(self, cli, source, backend, keyspace):
        self.cli, self.source, self.backend, self.keyspace = cli, source, backend, keyspace
        self.directory = cli.folder / "migration"
        self._keys = {"source": source.url, "target": backend.url, "keyspace": keyspace, "workers": 2}
        self.playbook()

    def playbook(self, **keys):
        self._keys |= keys
        (self.cli.folder / "trip.yaml").write_text(json.dumps({k: v for k, v in self._keys.items() if v is not None}))

    def on(self, node, script):
        """Run statements, separated by semicolons, in which `ks.` stands for the keyspace. Returns the last result."""
        for statement in filter(str.strip, script.split(";")):
            result = node.session.execute(self._named(statement))
        return list(result)

    def given(self, script):
        return self.on(self.source, script)

    def source_reads(self, table):
        """The reads and scans of a table so far, by the source node's own count."""
        views = (f"system_views.local_{kind}_latency" for kind in ("read", "scan"))
        where = f"WHERE keyspace_name = '{self.keyspace}' AND table_name = '{table}'"
        return sum(count for view in views for (count,) in self.given(f"SELECT count FROM {view} {where}"))

    def fill(self, statement, rows, node=None, at_once=64):
        session = (node or self.source).session
        prepared, rows = session.prepare(self._named(statement)), list(rows)
        if statement.startswith("INSERT") and len(rows) >= _MANY_ROWS and all(map(_is_small, rows)):
            requests = [(_batch(prepared, rows[at : at + _BATCH_ROWS]), ()) for at in range(0, len(rows), _BATCH_ROWS)]
        else:
            requests = [(prepared, row) for row in rows]
        execute_concurrent(session, requests, concurrency=at_once)

    def __call__(self, command, *flags, code=0, **options):
        """Run a command, check its exit code, and return its JSON with `tables` keyed by their bare names."""
        result = self.cli(command, "trip.yaml", "--json", *flags, **options)
        assert result.code == code, result.stdout + result.stderr
        return by_table(result.json)

    def elsewhere(self, command, *flags, **options):
        """The same from a folder that knows nothing of the migration."""
        return self(command, "--dir", "elsewhere", *flags, **options)

    def rows(self, node, query):
        return sorted(map(tuple, self.on(node, query)), key=repr)

    def start(self, command, *flags, **options):
        return self.cli.start(command, "trip.yaml", "--json", *flags, **options)

    def migrate(self, code=0):
        self("create")
        return self("copy", code=code)

    def cells(self, node, table, columns="*"):
        """Every row as the server's own bytes, in an order that does not depend on the partitioner."""
        with raw_session(node) as session:
            return sorted(map(tuple, session.execute(self._named(f"SELECT {columns} FROM ks.{table}"))), key=repr)

    def element_ttls(self, table, column, where="", node=None):
        """Of one row, by default on the backend. The driver cannot decode a list that holds nulls."""
        ((raw,),) = self.cells(node or self.backend, f"{table} {where}", f"TTL({column})")
        body = BytesIO(raw)
        return [cell and int.from_bytes(cell) for cell in (read_value(body) for _ in range(read_int(body)))]

    def assert_same(self, *tables):
        for table in tables:
            assert self.cells(self.backend, table) == self.cells(self.source, table), table

    def count(self, node, table):
        return len(self.on(node, f"SELECT * FROM ks.{table}"))

    def files(self, kind, table):
        paths = (self.directory / kind).glob(f"*.{table}/*.parquet")
        return [row for path in paths for row in pq.read_table(path).to_pylist()]

    def status(self):
        result = self.cli("status", "--json")
        return by_table(result.json) if result.code == 0 else None

    def _named(self, statement):
        return re.sub(r"\bks\.", f'"{self.keyspace}".', statement)


def _is_small(row):
    return all(isinstance(cell, int) or (isinstance(cell, str | bytes) and len(cell) <= _SMALL_BYTES) for cell in row)


def _batch(prepared, rows):
    batch = BatchStatement(BatchType.UNLOGGED)
    batch.add_all([prepared] * len(rows), rows)
    return batch


def by_table(result):
    if "tables" not in result:
        return result
    return result | {table["name"].partition(".")[2]: table for table in result["tables"]}


def pick(table, *keys):
    return tuple(table[key] for key in keys)


def left(ttl, since):
    """What remains of a TTL that was set at about `since`."""
    return pytest.approx(ttl - (time.time() - since), abs=6)


@pytest.fixture
def trip_from(cli, target, keyspace_name):
    def make(source, backend=target, suffix=""):
        source.create_keyspace(f'"{keyspace_name}{suffix}"')
        return Trip(cli, source, backend, keyspace_name + suffix)

    return make


@pytest.fixture
def trip(trip_from, source):
    return trip_from(source)


@pytest.fixture(params=["source", "source41", "source311"])
def any_source(request):
    return request.getfixturevalue(request.param)
