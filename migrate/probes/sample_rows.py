"""The rows that `check --live` migrates, apart from the values of each type in `specimens.py`.

The copies are read back with cassandra-driver, so that the comparison does not depend on the toolkit's own codecs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from migrate.cluster.channel import RefusedError
from migrate.cluster.health import Check, Status
from migrate.cluster.session import Session
from migrate.probes.scratch import LIVE
from migrate.probes.specimens import TABLE, TYPES
from migrate.target.waiting import polls

Rows = list[tuple[object, ...]]

_TTL_SECONDS = 86_400
_TTL_TOLERANCE = 10
_RETRY_SECONDS = 30

SCHEMA = f"""
CREATE TYPE {{keyspace}}.place (floor int, door text);
CREATE TABLE {{keyspace}}.{TABLE} (k text PRIMARY KEY, {", ".join(f"v{n} {type}" for n, type in enumerate(TYPES))});
CREATE TABLE {{keyspace}}.shaped (k text, c int, s text STATIC, a text, b text, d blob, PRIMARY KEY (k, c))
    WITH CLUSTERING ORDER BY (c DESC);
CREATE TABLE {{keyspace}}.expiring (k text PRIMARY KEY, a text, b text);
CREATE TABLE {{keyspace}}.counted (k text PRIMARY KEY, n counter);
"""
EXPIRING = "expiring"
TABLES = (TABLE, "shaped", EXPIRING, "counted")


@dataclass(frozen=True)
class SampleRow:
    """One partition, whose key is `name`. In `writes`, `@` stands for the table and `%s` for that key."""

    name: str
    table: str
    columns: str
    writes: tuple[str, ...]
    expected: Rows | None = None  # None accepts any original that is not null

    def seed(self, session: Session, keyspace: str) -> None:
        for write in self.writes:
            write_with_retries(session, write.replace("@", f"{keyspace}.{self.table}"), self.name)

    def read(self, session: Session, keyspace: str) -> Rows:
        rows = session.query(f"SELECT {self.columns} FROM {keyspace}.{self.table} WHERE k = %s", [self.name])
        return [tuple(row.values()) for row in rows]

    def compare(self, session: Session, origin: str, destination: str) -> Check:
        """Checks that the original reads back as it was written, and that the copy equals the original."""
        original, copied = self.read(session, origin), self.read(session, destination)
        as_written = original == self.expected if self.expected else bool(original) and original[0][0] is not None
        if not as_written:
            return Check(LIVE, self.name, Status.FAILED, f"Before any copy, it reads back as {original}.")
        if not self._same(original, copied):
            return Check(LIVE, self.name, Status.FAILED, f"{original} was copied as {copied}.")
        return Check(LIVE, self.name, Status.OK, "Copied exactly.")

    def _same(self, original: Rows, copied: Rows) -> bool:
        return original == copied


class _ExpiringSampleRow(SampleRow):
    """A sample whose first selected column is a TTL, which may differ by a few seconds between two reads."""

    def _same(self, original: Rows, copied: Rows) -> bool:
        match original, copied:
            case [(int(ours), *cells)], [(int(theirs), *others)]:
                return abs(ours - theirs) <= _TTL_TOLERANCE and cells == others
        return False


def sample_rows() -> Iterator[SampleRow]:
    writes = (
        "INSERT INTO @ (k, c, a, b, d) VALUES (%s, 1, '', null, 0x)",
        "INSERT INTO @ (k, c, a, b, d) VALUES (%s, 2, null, '', null)",
    )
    yield SampleRow("null and empty", "shaped", "c, a, b, d", writes, [(2, None, "", None), (1, "", None, b"")])
    static, row = "UPDATE @ SET s = 'shared' WHERE k = %s", "INSERT INTO @ (k, c) VALUES (%s, 1)"
    yield SampleRow("statics", "shaped", "c, s", (static, row), [(1, "shared")])
    yield SampleRow("statics without rows", "shaped", "c, s", (static,), [(None, "shared")])
    writes = (
        "INSERT INTO @ (k, b) VALUES (%s, 'stays')",
        f"UPDATE @ USING TTL {_TTL_SECONDS} SET a = 'goes' WHERE k = %s",
    )
    yield _ExpiringSampleRow("TTL", EXPIRING, "TTL(a), a, b, TTL(b)", writes)
    yield SampleRow("counter", "counted", "n", ("UPDATE @ SET n = n + 42 WHERE k = %s",))


def write_with_retries(session: Session, cql: str, *params: object) -> None:
    """Retries transient errors. A counter may count twice, which is harmless, as it is only compared with its copy."""
    for _ in polls(_RETRY_SECONDS):
        try:
            session.query(cql, params)
            return
        except RefusedError as error:
            if not error.transient:
                raise
    session.query(cql, params)
