"""The connection through which probes create tables and send statements.

It builds requests itself, because a driver would refuse, retry or rewrite some of the things that probes must send.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from itertools import count
from typing import Self

from migrate.cluster.retry import OutageError, RetryPolicy
from migrate.cluster.session import Session
from migrate.errors import IncompleteError
from migrate.rehearsal.protocol.backend import connect
from migrate.target.waiting import DDL_SECONDS, gave_up_waiting, polls, wait_active
from migrate.wire import frames, messages
from migrate.wire.connection import Connection
from migrate.wire.frames import Consistency, Frame, Opcode
from migrate.wire.messages import ErrorCode, ReadRequest, RequestError, Rows

DEFAULT_COLUMNS = "k int, c int, s int STATIC, v blob, n varint, l list<int>, unused int, PRIMARY KEY (k, c)"
LOGGED, UNLOGGED, COUNTER = b"\0", b"\1", b"\2"
REFUSALS = (ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID, ErrorCode.CONFIG_ERROR, ErrorCode.ALREADY_EXISTS)

_THROTTLES = (ErrorCode.WRITE_TIMEOUT, ErrorCode.READ_TIMEOUT)
_RETRY_SECONDS = 60

Values = Sequence[bytes | None]


def enabled(setting: str) -> str:
    """Returns the WITH clause that turns a custom property on."""
    return f"WITH CUSTOM_PROPERTIES = {{'{setting}': {{'status': 'enabled'}}}}"


class ProbeClient:
    """Sends statements to the scratch keyspace `keyspace`, which must exist. `spare_keyspace` is a name free for use.

    When the target refuses a statement, the method raises RequestError, and the error is added to `refusals`.
    """

    def __init__(self, session: Session, keyspace: str, spare_keyspace: str) -> None:
        self.session, self.keyspace, self.spare_keyspace = session, keyspace, spare_keyspace
        self.refusals: list[RequestError] = []
        self.findings: dict[str, bool] = {}  # the fields of `TargetBehaviour` that the probes so far have settled
        self.shared_tables: dict[object, str] = {}  # those that probes made themselves, under keys of their choosing
        self._tables: dict[tuple[str, str], str] = {}
        self._numbers = count()
        self._runner = asyncio.Runner()
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection.close()
        self._runner.close()

    def table(self, columns: str = DEFAULT_COLUMNS, options: str = "") -> str:
        """Returns the full name of an ACTIVE table with this definition, and creates the table if need be.

        Probes that ask for the same definition share a table, so each must use keys of its own.
        """
        if (columns, options) not in self._tables:
            name = f"{self.keyspace}.t{len(self._tables)}"
            self.run(f"CREATE TABLE IF NOT EXISTS {name} ({columns}) {options}")
            self.wait_for("tables", name.partition(".")[2])
            self._tables[columns, options] = name
        return self._tables[columns, options]

    def unused_name(self) -> str:
        """Returns a new name, so that DDL that is unexpectedly accepted cannot make a later probe fail as a
        duplicate."""
        return f"{self.keyspace}.new{next(self._numbers)}"

    def alter(self, table: str, change: str) -> None:
        self.run(f"ALTER TABLE {table} {change}")
        wait_active(self.session, self.keyspace, [table.partition(".")[2]])

    def wait_for(self, kind: str, *names: str) -> None:
        """Waits until the named objects are ACTIVE. `kind` is "tables" or "types"."""
        for _ in polls(DDL_SECONDS):
            if all(self.status(kind, name) == "ACTIVE" for name in names):
                return
        raise gave_up_waiting(f"{', '.join(names)} to become ACTIVE", DDL_SECONDS)

    def status(self, kind: str, name: str) -> str | None:
        cql = f"SELECT status FROM system_schema_mcs.{kind} WHERE keyspace_name = %s AND {kind[:-1]}_name = %s"
        return next((row["status"] for row in self.session.query(cql, [self.keyspace, name])), None)

    def log_in(self, version: int) -> None:
        """Opens and closes a separate connection with this version of the protocol."""

        async def attempt() -> None:
            with closing(await connect(Connection, self.session.login, version)):
                pass

        self._runner.run(attempt())

    def supported(self) -> dict[str, list[str]]:
        reader = messages.open_reply(self._send(lambda connection: connection.request(Opcode.OPTIONS, b"")))
        return {reader.string(): reader.strings() for _ in range(reader.short())}

    def run(self, cql: str, level: Consistency = Consistency.LOCAL_QUORUM, options: bytes = b"\0") -> None:
        """Sends a statement unprepared. `options` are the request's flags, followed by the fields that they
        announce."""
        body = frames.long_string(cql) + frames.short(level) + options
        self._send(lambda connection: connection.request(Opcode.QUERY, body))

    def prepare(self, cql: str) -> None:
        self._send(lambda connection: connection.request(Opcode.PREPARE, messages.prepare_body(cql, 4)))

    def execute(self, cql: str, *values: bytes | None, retry_throttles: bool = True) -> Frame:
        """Prepares a statement, and executes it with these encoded values."""
        return self._execute(cql, ReadRequest(values), retry_throttles)

    def pages(self, cql: str, *values: bytes | None, size: int = 5_000) -> list[Rows]:
        pages = [messages.parse_rows(self._execute(cql, ReadRequest(values, size)))]
        while pages[-1].paging_state is not None:
            pages.append(messages.parse_rows(self._execute(cql, ReadRequest(values, size, pages[-1].paging_state))))
        return pages

    def column(self, cql: str, *values: bytes | None) -> list[bytes | None]:
        """Returns the first cell of every row, from all pages."""
        return [row[0] for page in self.pages(cql, *values) for row in page.values()]

    def batch(self, kind: bytes, cql: str, rows: Sequence[Values]) -> None:
        """Sends a batch as a driver would build it, with one execution of the prepared statement for each row."""

        async def send(connection: Connection) -> Frame:
            statement = b"\1" + frames.short_bytes((await connection.prepare(cql)).id)
            members = frames.counted(statement + frames.counted(map(frames.value, row)) for row in rows)
            return await connection.request(
                Opcode.BATCH, kind + members + frames.short(Consistency.LOCAL_QUORUM) + b"\0"
            )

        self._send(send)

    def _execute(self, cql: str, read: ReadRequest, retry_throttles: bool = True) -> Frame:
        async def send(connection: Connection) -> Frame:
            return await connection.request(
                Opcode.EXECUTE, messages.execute_body(await connection.prepare(cql), read, 4)
            )

        return self._send(send, retry_throttles)

    def _send(self, send: Callable[[Connection], Awaitable[Frame]], retry_throttles: bool = True) -> Frame:
        """Sends a request, and retries transient errors. Without `retry_throttles`, a throttle is raised at once."""

        async def answered() -> Frame:
            patience = RetryPolicy("run a probe", _RETRY_SECONDS)
            while True:
                try:
                    if self._connection is None or self._connection.failure:
                        self._connection = await connect(Connection, self.session.login, 4)
                    messages.open_reply(frame := await send(self._connection))
                    return frame
                except RequestError as error:
                    if error.code in REFUSALS:
                        self.refusals.append(error)
                        raise
                    if error.code in _THROTTLES and not retry_throttles:
                        raise
                    if self._connection:
                        self._connection.forget_prepared()
                    try:
                        await patience.wait(error)
                    except IncompleteError as end:
                        if isinstance(end, OutageError) and error.code != ErrorCode.UNAUTHORIZED:
                            raise
                        # This is a refusal with an unexpected error code, which the probe should report.
                        self.refusals.append(error)
                        raise error from None

        return self._runner.run(answered())
