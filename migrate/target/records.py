"""The records that the toolkit keeps on the target: where each table was copied from, and whether it is in use.

They are rows of a table in the target's keyspace, so every directory, machine and playbook sees the same ones. A record
is valid only while its table has the id that the record names.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from migrate.cluster.channel import RefusedError, UnreachableError
from migrate.cluster.session import Session
from migrate.config.playbook import Step
from migrate.cql.ddl import literal
from migrate.cql.quoting import quote_name
from migrate.errors import IncompleteError, InputError
from migrate.keyspaces.quotas import RECORDS_TABLE
from migrate.state.life_cycle import State
from migrate.state.table_record import Identity
from migrate.state.typed_json import from_json, to_json
from migrate.target.actions import CqlAction
from migrate.target.catalog import ACTIVE, table_states
from migrate.target.ddl import create_own_table
from migrate.target.waiting import polls

VERSION = 1
_RETRY_SECONDS = 150  # longer than the wait for one answer that never comes
_NEW_TABLE_SECONDS = 20  # for this long, some of the target's hosts may answer that the table does not exist
_PER_BATCH = 10


@dataclass(frozen=True)
class TargetRecord:
    """What the target knows about the copy of one source table."""

    table: str  # the plan's name, which is that of the source table or of a lookup
    identity: Identity
    state: State  # as of the last handover or change of writer
    since: float
    handovers: int
    writer: str  # the id of the journal that last wrote to the table
    began_at: float | None = None  # the moment from which a `ttl` transform counts


class TargetRecords:
    """Reads and writes the records of one keyspace, and creates their table when it is first needed."""

    def __init__(self, session: Session, keyspace: str) -> None:
        self._session, self._keyspace = session, keyspace
        self._table = f"{quote_name(keyspace)}.{RECORDS_TABLE}"
        self._exists = False
        self._new_until = 0.0

    def read(self, name: str | None = None) -> dict[str, list[TargetRecord]]:
        """Return the records of all tables, or of the named one, by table id. A table has a record for each source."""
        found = defaultdict(list)
        if self._is_there():
            where = f" WHERE table_name = {literal(name)}" if name else ""
            for row in self._session.query(f"SELECT table_name, version, record FROM {self._table}{where}"):
                record = self._parsed(row["table_name"], row["version"], row["record"])
                found[record.identity.target_table_id].append(record)
        return dict(found)

    def write(self, records: Iterable[TargetRecord]) -> None:
        inserts = [self._insert(record) for record in records]
        if inserts:
            self._create()
        for first in range(0, len(inserts), _PER_BATCH):
            self._send(f"BEGIN UNLOGGED BATCH {' '.join(inserts[first : first + _PER_BATCH])} APPLY BATCH")

    def creation(self) -> list[CqlAction]:
        """Return the statement that creates the records' table, or nothing if that exists."""
        columns = "table_name text, copy_of text, version int, record text, PRIMARY KEY (table_name, copy_of)"
        cql, summary = (
            f"CREATE TABLE IF NOT EXISTS {self._table} ({columns});",
            "Create the toolkit's record of which tables are live",
        )
        return (
            []
            if self._is_there()
            else [CqlAction(step=Step.COPY, subject=f"{self._keyspace}.{RECORDS_TABLE}", summary=summary, cql=cql)]
        )

    def _create(self) -> None:
        for statement in self.creation():
            try:
                create_own_table(self._session, self._keyspace, RECORDS_TABLE, statement.cql)
            except RefusedError as error:
                raise self._refused("create", error) from error
            self._exists, self._new_until = True, time.monotonic() + _NEW_TABLE_SECONDS

    def _is_there(self) -> bool:
        if not self._exists:
            state = table_states(self._session, self._keyspace).get(RECORDS_TABLE)
            self._exists = state is not None and state.status in (ACTIVE, "UPDATING")
        return self._exists

    def _insert(self, record: TargetRecord) -> str:
        values = record.identity.target_table.partition(".")[2], record.table, VERSION, to_json(record)
        listed = ", ".join(map(literal, values))
        return f"INSERT INTO {self._table} (table_name, copy_of, version, record) VALUES ({listed});"

    def _send(self, cql: str) -> None:
        failure: IncompleteError | None = None
        for _ in polls(_RETRY_SECONDS):
            try:
                self._session.query(cql)
                return
            except RefusedError as error:
                failure = self._refused("write to", error)
                if not (error.transient or (error.invalid and time.monotonic() < self._new_until)):
                    break
            except UnreachableError as error:
                failure = error
        assert failure
        raise failure

    def _parsed(self, name: str, version: int | None, text: str | None) -> TargetRecord:
        place = f"The record of {name} in {self._keyspace}.{RECORDS_TABLE}"
        if version and version > VERSION:
            raise InputError(f"{place} was written by a later release. Upgrade keyspaces-migrate.")
        try:
            return from_json(TargetRecord, text or "")
        except ValueError:
            raise InputError(
                f"{place} is damaged, so whether the application uses that table cannot be told. Nothing was written. "
                "Delete that row, and run the next command in the migration's own --dir, which writes it again."
            ) from None

    def _refused(self, verb: str, error: RefusedError) -> IncompleteError:
        return IncompleteError(
            f"Cannot {verb} {self._keyspace}.{RECORDS_TABLE}, where the toolkit records which tables the application "
            f"uses: {error.reply.message.rstrip('.')}. The login must be allowed to create, read and modify that table "
            "(`check` prints the IAM policy), and the account's quota must have room for one more table."
        )
