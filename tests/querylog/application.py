"""An application whose requests real nodes have logged in `logs/`. `python -m benchmarks.traffic.record` records them.

The requests are the same on every call, so the driver can say what was sent, and can send them again to another target.
"""

import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from cassandra import ConsistencyLevel
from cassandra.query import UNSET_VALUE, BatchStatement, BatchType, SimpleStatement

LOGS = Path(__file__).with_name("logs")
KEYSPACE = "logged_shop"
SECRET = "s3cr3t-customer"
TABLES = [
    """CREATE TABLE orders (customer text, id int, total decimal, note text, items map<text, int>, at timestamp,
        token_ uuid, big bigint, paid boolean, PRIMARY KEY (customer, id))""",
    "CREATE TABLE events (day int, id timeuuid, body blob, PRIMARY KEY (day, id)) WITH default_time_to_live = 86400",
    "CREATE TABLE carts (id int, line int, owner text STATIC, tags set<text>, note text, PRIMARY KEY (id, line))",
    "CREATE TABLE views (page text PRIMARY KEY, hits counter)",
]
SCHEMA = "".join(f"{table.replace('TABLE ', f'TABLE {KEYSPACE}.')};\n" for table in TABLES)

INSERT = "INSERT INTO orders (customer, id, total, note, items) VALUES (?, ?, ?, ?, ?)"
UPDATE = "UPDATE orders SET items[?] = ?, note = ? WHERE customer = ? AND id = ?"
DELETE_RANGE = "DELETE FROM orders WHERE customer = ? AND id > ?"
READ = "SELECT * FROM orders WHERE customer = ? AND id = ?"
READ_MANY = "SELECT note FROM orders WHERE customer = ? AND id IN ?"
COUNT = "UPDATE views SET hits = hits + ? WHERE page = ?"


@dataclass(frozen=True)
class Request:
    """One statement, or the members of a batch. A member without values is sent unprepared."""

    members: list
    level: str = "LOCAL_QUORUM"
    batch: str | None = None
    refused_by: str | None = None  # the rule under which Keyspaces refuses it


def one(text, *values, **options):
    return Request([(text, values)], **options)


def requests():
    draw = random.Random(16)

    def text(longest):
        return SECRET + "x" * draw.randrange(longest)

    def order(id, customer=SECRET):
        return INSERT, (customer, id, Decimal("19.90"), text(3000), {"a": id, SECRET: 2})

    for id in range(20):
        token, at = uuid.UUID(int=draw.getrandbits(128), version=4), datetime(2026, 1, 1 + id, tzinfo=UTC)
        yield Request([order(id)])
        yield one(INSERT, f"c{id}", id, None, UNSET_VALUE, UNSET_VALUE)
        yield one(UPDATE, "b", id, text(2000), SECRET, id)
        yield one("INSERT INTO events (day, id, body) VALUES (?, now(), ?)", id, b"\0\xff" * (480 + id))
        yield one("INSERT INTO carts (id, line, owner, note) VALUES (?, 1, ?, ?)", id, text(1500), text(1500))
        yield one("INSERT INTO carts JSON ?", f'{{"id": {id}, "line": 2, "note": "{text(2500)}"}}')
        yield one(
            f"/* trace {id} */ INSERT INTO {KEYSPACE}.orders (customer, id, total, note, at, token_, big, paid) "
            f"VALUES ('it''s {id} é 🙂', {-id}, 1.5e2, $${text(1100)}$$, '{at:%Y-%m-%d %H:%M:%S%z}', {token}, "
            f"{2**63 - 1 - id}, {('true', 'null')[id % 2]})"
        )
        tags = ", ".join(f"'{text(900)}{each}'" for each in range(1 + id % 3))
        yield one(f"UPDATE carts SET tags = tags + {{{tags}}} WHERE id = {id} AND line = 3 -- {SECRET}\n")
        yield one(COUNT, 1, "home")
        yield one(READ, SECRET, id, level=("LOCAL_ONE", "LOCAL_QUORUM")[id % 2])
    for id in range(100, 103):
        yield Request(
            [order(id), order(id, "other"), (f"INSERT INTO carts (id, line) VALUES ({id}, 0)", ())], batch="LOGGED"
        )
        yield Request([order(id + 10), (INSERT, ("nulls", id, None, None, None))], batch="UNLOGGED")
        yield one(
            f"BEGIN BATCH INSERT INTO carts (id, line) VALUES ({id}, 5); "
            f"DELETE FROM carts WHERE id = {id} AND line = 6 APPLY BATCH"
        )
        yield one(READ_MANY, SECRET, list(range(5)))
        yield one("UPDATE orders SET note = ? WHERE customer = ? AND id = ? IF EXISTS", "seen", SECRET, id)

        twice = [order(id), (UPDATE, ("b", 1, "again", SECRET, id))]
        yield Request(twice, batch="LOGGED", refused_by="batch-contents")
        yield Request([order(id), (DELETE_RANGE, ("nobody", 5))], batch="LOGGED", refused_by="batch-contents")
        yield Request([order(id)], "LOCAL_ONE", refused_by="driver-consistency")
        yield one(READ, SECRET, id, level="QUORUM", refused_by="driver-consistency")
    yield Request([(COUNT, (1, "a")), (COUNT, (2, "b"))], batch="COUNTER")
    yield Request(
        [(INSERT, ("many", id, None, "", None)) for id in range(31)], batch="UNLOGGED", refused_by="batch-size"
    )
    yield one(READ_MANY, SECRET, list(range(101)), refused_by="in-limit")
    yield one(f"SELECT count(*) FROM orders WHERE customer = '{SECRET}'", refused_by="aggregate")
    yield one(INSERT, "large", 1, None, "x" * 1_100_000, None, refused_by="oversized-row")
    yield one(INSERT, "k" * 2_100, 1, None, None, None, refused_by="oversized-row")
    yield one("INSERT INTO carts (id, line) VALUES (?, 9) USING TTL ?", 1, 60, refused_by="ttl-setting")
    yield one("INSERT INTO carts (id, line) VALUES (1, 9) USING TIMESTAMP 5", refused_by="client-timestamps")
    yield one("TRUNCATE views", refused_by="truncate")


class Sender:
    """Sends requests through a driver's session whose keyspace has the tables."""

    def __init__(self, session, keyspace=KEYSPACE):
        self._session, self._keyspace, self._prepared = session, keyspace, {}

    def statement(self, text, values):
        text = text.replace(KEYSPACE, self._keyspace)
        if not values:
            return SimpleStatement(text)
        if text not in self._prepared:
            self._prepared[text] = self._session.prepare(text)
        return self._prepared[text].bind(values)

    def send(self, request):
        statements = [self.statement(*member) for member in request.members]
        whole = BatchStatement(getattr(BatchType, request.batch)) if request.batch else statements[0]
        for statement in statements if request.batch else ():
            whole.add(statement)
        whole.consistency_level = ConsistencyLevel.name_to_value[request.level]
        return self._session.execute(whole)
