"""Probes of behaviour that the copy relies on, but that the service's documentation does not promise."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import uvloop
from cassandra.util import Duration

from migrate.cluster.pool import ConnectionPool
from migrate.cluster.retry import RetryPolicy
from migrate.cluster.session import Session
from migrate.config.choices import Mode
from migrate.cql.cells import UNSET, Cells
from migrate.cql.schema import Table
from migrate.errors import MigrateError
from migrate.probes.client import ProbeClient
from migrate.probes.probe import UNCONFIRMED, Probe
from migrate.probes.sample_rows import write_with_retries
from migrate.probes.scratch import create_schema
from migrate.target.catalog import table_states
from migrate.target.ddl import enable_ttl
from migrate.target.waiting import polls
from migrate.wire.messages import RequestError
from migrate.wire.splice import BoundStatements, StatementTemplate

_RETRY_SECONDS = 30
_LONG_DECIMAL = "1234567890" * 4 + ".5"
_MANY_TYPES = "k text PRIMARY KEY, v text, d decimal, f frozen<list<int>>, s set<int>"
_EXPIRY_SECONDS = 30


def assumption(
    name: str,
    columns: str,
    write: Callable[[Session, str], None],
    expected: object,
    consequence: str,
    client_timestamps: bool = False,
) -> Probe:
    """A probe that creates a table with these columns, and passes the table's name to `write`.

    Afterwards the table should have one row, in which the column `v` is `expected`.
    """

    def observe(client: ProbeClient) -> object:
        table = _create(client, columns, Mode.DUAL_WRITES if client_timestamps else Mode.FREEZE).full_name
        write(client.session, table)
        return [row["v"] for row in client.session.query(f"SELECT v FROM {table}")]

    return _unconfirmed(name, [expected], observe, consequence)


def _about_a_row(
    name: str,
    writes: Sequence[str],
    selected: str,
    expected: object,
    consequence: str,
    *,
    ttl: int | None = 0,
    shown: Callable[[Any], object] = lambda value: value,
    expires: bool = False,
) -> Probe:
    """A probe that writes one row of a shared table, and then expects `selected`, passed through `shown`.

    In `writes`, `@` stands for the table and `%s` for the row's key. `ttl` is the table's default TTL, or None if it
    has TTL off. If something `expires`, the probe waits for the expected value.
    """

    def observe(client: ProbeClient) -> object:
        session = client.session
        if ttl not in client.shared_tables:
            created = _create(client, _MANY_TYPES, options=f"WITH default_time_to_live = {ttl}" if ttl else "")
            if ttl is not None:
                enable_ttl(session, created)
            client.shared_tables[ttl] = created.full_name
        table = client.shared_tables[ttl]
        for write in writes:
            write_with_retries(session, write.replace("@", table), name)
        for _ in polls(_EXPIRY_SECONDS * expires):
            rows = session.query(f"SELECT {selected} FROM {table} WHERE k = %s", [name])
            if (seen := [shown(value) for row in rows for value in row.values()]) == [expected]:
                break
        return seen

    return _unconfirmed(name, [expected], observe, consequence)


def _unconfirmed(name: str, expected: object, observe: Callable[[ProbeClient], object], consequence: str) -> Probe:
    def or_the_error(client: ProbeClient) -> object:
        try:
            return observe(client)
        except MigrateError as error:
            return f"this error: {str(error).splitlines()[0].rstrip('.')}"

    return Probe(name, expected, or_the_error, basis=UNCONFIRMED, consequence=consequence)


def _create(client: ProbeClient, columns: str, mode: Mode = Mode.FREEZE, options: str = "") -> Table:
    script = f"CREATE TABLE {client.unused_name()} ({columns}) {options};"
    (table,) = create_schema(client.session, client.keyspace, script, mode).tables.values()
    return table


def _id_after_a_change(client: ProbeClient) -> str:
    table = _create(client, "k text PRIMARY KEY, v text")
    before = table_states(client.session, client.keyspace)[table.name].id
    enable_ttl(client.session, table)
    return "the same id" if table_states(client.session, client.keyspace)[table.name].id == before else "another id"


def _scale_finding(observed: list[str] | str) -> dict[str, bool]:
    """Only the same number at another scale settles that the scale is lost. An error or another number does not."""
    same_number = isinstance(observed, list) and [each.rstrip("0") for each in observed] == ["19.9"]
    return {"keeps_decimal_scale": observed == ["19.90"]} if same_number else {}


def _inserting(values: str) -> Callable[[Session, str], None]:
    return lambda session, table: write_with_retries(session, f"INSERT INTO {table} {values}")


def _bind_unset(session: Session, table: str) -> None:
    """Binds an unset value through the copy's own connection pool, since that is how a migration would send one."""

    async def send(bound: BoundStatements) -> None:
        patience = RetryPolicy(f"write to {table}", _RETRY_SECONDS)
        with closing(ConnectionPool(session.cluster_info, _RETRY_SECONDS)) as pool:
            while isinstance(error := (await pool.execute(bound)).get(0), RequestError):
                await patience.wait(error)

    write_with_retries(session, f"INSERT INTO {table} (k, v) VALUES ('a', 'kept')")
    cells = Cells.of_rows([[b"a", None]], 2)
    cells = replace(cells, lengths=np.where(cells.present, cells.lengths, UNSET))
    zero = np.zeros(1, np.int64)
    uvloop.run(
        send(
            BoundStatements(
                [StatementTemplate(f"INSERT INTO {table} (k, v) VALUES (?, ?)", (0, 1))], zero, cells, zero, zero
            )
        )
    )


def _write_in_the_past(session: Session, table: str) -> None:
    """Writes a list twice, with timestamps a microsecond apart. The earlier one arrives last, and must lose."""
    stamp = int((time.time() - 60) * 1e6)
    for items, timestamp in (([1, 2], stamp + 1), ([3], stamp)):
        write_with_retries(session, f"INSERT INTO {table} (k, v) VALUES ('a', {items}) USING TIMESTAMP {timestamp}")


ASSUMPTIONS = (
    replace(
        assumption(
            "unset binds",
            "k text PRIMARY KEY, v text",
            _bind_unset,
            "kept",
            "Commands in this --dir will now prepare a statement for each combination of columns instead.",
        ),
        settles=lambda observed: {"takes_unset_values": observed == ["kept"]},
    ),
    assumption(
        "duration",
        "k text PRIMARY KEY, v duration",
        _inserting("(k, v) VALUES ('a', 1mo2d3ns)"),
        Duration(1, 2, 3),
        "Columns of this type cannot be copied as they are.",
    ),
    assumption(
        "empty partition key part",
        "k text, j text, v text, PRIMARY KEY ((k, j))",
        _inserting("(k, j, v) VALUES ('a', '', 'found')"),
        "found",
        "Rows with such keys cannot be copied as they are.",
    ),
    assumption(
        "decimal of over 38 digits",
        "k text PRIMARY KEY, v decimal",
        _inserting(f"(k, v) VALUES ('a', {_LONG_DECIMAL})"),
        Decimal(_LONG_DECIMAL),
        "Such values cannot be copied as they are.",
    ),
    replace(
        assumption(
            "order of past timestamps",
            "k text PRIMARY KEY, v list<int>",
            _write_in_the_past,
            [1, 2],
            "The dual_writes mode depends on this, and is refused in this --dir if the wrong write won.",
            client_timestamps=True,
        ),
        settles=lambda observed: {"orders_past_timestamps": observed == [[1, 2]]} if isinstance(observed, list) else {},
    ),
    replace(
        _about_a_row(
            "scale of a decimal",
            ["INSERT INTO @ (k, d) VALUES (%s, 19.90)"],
            "d",
            "19.90",
            "If only the scale changed, commands in this --dir will now compare decimals by value.",
            shown=str,
        ),
        settles=_scale_finding,
    ),
    _about_a_row(
        "TTL() while TTL is off",
        ["INSERT INTO @ (k, v) VALUES (%s, 'a')"],
        "TTL(v)",
        None,
        "Each command asks the target, and leaves TTL() out where it is refused.",
        ttl=None,
    ),
    _about_a_row(
        "TTL() of a frozen collection",
        ["INSERT INTO @ (k, f) VALUES (%s, [1]) USING TTL 9000"],
        "TTL(f)",
        True,
        "Each command asks the target. Where it is refused, those expiries are written but cannot be read back.",
        shown=bool,
    ),
    _about_a_row(
        "a write with no TTL ends an earlier one",
        ["INSERT INTO @ (k, v) VALUES (%s, 'a') USING TTL 9000", "UPDATE @ SET v = 'a' WHERE k = %s"],
        "TTL(v)",
        None,
        "A cell that the source makes permanent would keep its expiry, which `verify` reports.",
    ),
    _about_a_row(
        "USING TTL 0 overrides the default TTL",
        ["INSERT INTO @ (k, v) VALUES (%s, 'a') USING TTL 0"],
        "TTL(v)",
        None,
        "In a table with a default TTL, cells that never expire cannot be copied as they are.",
        ttl=9_000,
    ),
    _about_a_row(
        "elements expire apart",
        ["INSERT INTO @ (k, s) VALUES (%s, {1})", "UPDATE @ USING TTL 1 SET s = s + {2} WHERE k = %s"],
        "s",
        [1],
        "Collections whose elements expire at different times cannot be copied as they are, and `verify` cannot tell.",
        shown=lambda elements: list(elements or ()),
        expires=True,
    ),
    _about_a_row(
        "a key outlives its cells",
        ["INSERT INTO @ (k) VALUES (%s)", "UPDATE @ USING TTL 1 SET v = 'a' WHERE k = %s"],
        "v",
        None,
        "A row whose key should outlive all its cells would go with the last of them, and `verify` cannot tell.",
        expires=True,
    ),
    _unconfirmed(
        "a table's id after ALTER",
        "the same id",
        _id_after_a_change,
        "A change in mid-copy would be taken for a new table. Set enable_ttl, so that the copy need not turn TTL on.",
    ),
)
