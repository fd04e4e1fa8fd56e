"""One client of the rehearsal target: its login, and each request's way to a refusal, a throttle or the backend."""

import hashlib
from collections.abc import Awaitable, Callable, Generator
from functools import partial

from migrate.cluster.channel import RefusedError
from migrate.cql import statements as s
from migrate.errors import IncompleteError
from migrate.rehearsal import replies, system_tables
from migrate.rehearsal.literals import bound_values
from migrate.rehearsal.refused import outline
from migrate.rehearsal.relay import Switchboard, unchanged
from migrate.rehearsal.replies import RefusalError, Reply
from migrate.rehearsal.requests import Request, parse_request
from migrate.rehearsal.service import Service
from migrate.rehearsal.statements import Known, check_consistency, check_rules, shown
from migrate.rehearsal.system_select import SystemSelect
from migrate.rehearsal.write_queue import Payer, WriteQueue
from migrate.wire import frames, messages
from migrate.wire.frames import Consistency, Frame, MalformedError, Opcode, Reader
from migrate.wire.messages import ErrorCode, RequestError, ResultKind, Rows

_STATEMENTS = frozenset(map(int, (Opcode.QUERY, Opcode.EXECUTE, Opcode.BATCH)))
_READ_LEVELS = (Consistency.ONE, Consistency.LOCAL_QUORUM, Consistency.LOCAL_ONE)
_PEERS_V2 = s.Name("system", "peers_v2")


class _UnpreparedError(Exception):
    pass


class Client(Payer):
    def __init__(self, board: Switchboard, service: Service, writes: WriteQueue) -> None:
        super().__init__(board)
        self._service, self._catalog, self._capacity = service, service.catalog, service.capacity
        self._login: Generator[bytes, bytes, None] | None = service.logins.exchange()
        self._keyspace: str | None = None
        self._writes = writes

    def started(self, stream: int) -> None:
        assert self._login
        next(self._login)
        self.reply(stream, Reply(Opcode.AUTHENTICATE, frames.string("org.apache.cassandra.auth.PasswordAuthenticator")))

    def serve(self, requests: list[tuple[int, int, bytes]]) -> None:
        for stream, opcode, body in requests:
            if self.closed:
                return
            self.receipts.pop(stream, None)
            if self._login:
                self._log_in(self._login, stream, opcode, body)
            elif opcode in _STATEMENTS:
                self._run(parse_request(stream, opcode, body))
            elif opcode == Opcode.PREPARE:
                self._prepare(stream, body)
            elif opcode == Opcode.REGISTER:
                self.reply(stream, replies.READY)
            else:
                raise MalformedError(f"unexpected message with the opcode {opcode}")

    def backend_refused(self, frame: Frame) -> Frame:
        self._capacity.refund(self.receipts.pop(frame.stream, ()))
        try:
            messages.open_reply(frame)
        except RequestError as error:
            if error.code in (ErrorCode.READ_FAILURE, ErrorCode.WRITE_FAILURE):  # these name the backend's address
                return frame._replace(flags=0, body=replies.SERVER_ERROR.body)
        return frame

    def _log_in(self, login: Generator[bytes, bytes, None], stream: int, opcode: int, body: bytes) -> None:
        if opcode != Opcode.AUTH_RESPONSE:
            raise MalformedError("a connection must log in first")
        try:
            self.reply(stream, Reply(Opcode.AUTH_CHALLENGE, frames.value(login.send(Reader(body).value() or b""))))
        except StopIteration:
            self._login = None
            self.reply(stream, Reply(Opcode.AUTH_SUCCESS, frames.value(None)))
        except RefusalError as refusal:
            self.hang_up(stream, refusal.reply)

    # From a request to its statements

    def _run(self, request: Request, refreshed: bool = False) -> None:
        known: list[Known] = []
        try:
            for member in request.members:
                known.append(self._resolve(member.statement))
            if not (refreshed or request.opcode == Opcode.EXECUTE) and self._names_new_table(known):
                self._later(request.stream, known[0], partial(self._run_refreshed, request, known))
            elif request.batch_kind or known[0].writes:
                self._writes.add(self, request, known)
            elif known[0].tables and not known[0].reads_system_table:
                self._read(request, known[0])
            else:
                self._later(request.stream, known[0], partial(self._control, request, known[0]))
        except _UnpreparedError as error:
            self.reply(request.stream, replies.unprepared(error.args[0]))
        except RefusalError as refusal:
            unparsed = request.members[len(known) :]
            statement = outline(str(unparsed[0].statement), None) if unparsed else shown(request, known[0])
            self._refuse(request.stream, statement, refusal)

    def _resolve(self, statement: str | bytes) -> Known:
        if isinstance(statement, str):
            return self._service.parse(statement, self._keyspace)
        if known := self._service.prepared.get(statement):
            return known
        raise _UnpreparedError(statement)

    def _names_new_table(self, known: list[Known]) -> bool:
        names = (name for each in known if not each.reads_system_table for name in each.tables)
        return any((name.keyspace, name.name) not in self._catalog.tables for name in names)

    async def _run_refreshed(self, request: Request, known: list[Known]) -> None:
        await self._refresh(known)
        self._run(request, refreshed=True)

    async def _refresh(self, known: list[Known]) -> None:
        for keyspace in {name.keyspace for each in known for name in each.tables if name.keyspace}:
            await self._catalog.refresh(keyspace)

    def _refuse(self, stream: int, statement: str, refusal: RefusalError) -> None:
        self._service.refused.add(statement, refusal)
        self.reply(stream, refusal.reply)

    def _later(self, stream: int, known: Known, work: Callable[[], Awaitable[Reply | None]]) -> None:
        """Run what has to wait for the backend's schema. `work` returns the reply, or arranges one."""

        async def run() -> None:
            try:
                if reply := await work():
                    self.reply(stream, reply)
            except RefusalError as refusal:
                if known.tables == [_PEERS_V2]:  # every driver tries it first, so there is nothing to mend
                    self.reply(stream, refusal.reply)
                else:
                    self._refuse(stream, known.outline, refusal)
            except RefusedError as error:
                if error.passing:
                    self.reply(stream, replies.SERVER_ERROR)
                else:
                    self._refuse(stream, known.outline, RefusalError(error.reply.message))
            except IncompleteError:
                self.reply(stream, replies.SERVER_ERROR)

        self.spawn(run())

    # Everything but rows

    async def _control(self, request: Request, known: Known) -> Reply | None:
        match known.statement:
            case s.Select(name) as statement:
                select, values = SystemSelect(statement), bound_values(statement, request.members[0])
                if system_tables.describes_schema(name):
                    await self._catalog.refresh(select.keyspace(values))
                rows = self._service.system.rows(name, self.transport.get_extra_info("sockname")[0])
                return select.answer(rows, values, request.skips_metadata)
            case s.SchemaChange() as statement:
                return await self._service.schema_changes.run(statement)
            case s.Use(keyspace) if keyspace in system_tables.KEYSPACES:
                self._keyspace = keyspace
                return replies.result(ResultKind.SET_KEYSPACE, frames.string(keyspace))
            case s.Use(keyspace):
                await self._catalog.refresh(keyspace)
                self._keyspace = self._catalog.require_keyspace(keyspace)
                self.forward(request.stream, request.opcode, request.body)
                return None
        check_rules(known.statement, self._catalog.schema)
        raise RefusalError("This is a command of a shell, not CQL", ErrorCode.SYNTAX_ERROR)

    def _prepare(self, stream: int, body: bytes) -> None:
        cql = Reader(body).long_string()
        try:
            known = self._service.parse(cql, self._keyspace)
        except RefusalError as refusal:
            self._refuse(stream, outline(cql, None), refusal)
        else:
            self._later(stream, known, partial(self._check_and_prepare, stream, body, known))

    async def _check_and_prepare(self, stream: int, body: bytes, known: Known) -> Reply | None:
        statement = known.statement
        if isinstance(statement, s.Select) and known.reads_system_table:
            id = hashlib.sha256(f"{statement.table} {known.cql}".encode()).digest()[:16]
            reply = SystemSelect(statement).prepared(id)
            self._service.remember(id, known)
            return reply
        await self._refresh([known])
        check_rules(statement, self._catalog.schema)
        if isinstance(statement, s.Select):
            known.read_plan(self._catalog)
        elif not known.writes:
            raise RefusalError("Only SELECT, INSERT, UPDATE, DELETE and BATCH can be prepared")
        for member in known.writes:
            member.write_plan(self._catalog)

        def prepared(frame: Frame) -> Reply:
            self._service.remember(messages.parse_prepared(frame).id, known)
            return unchanged(frame)

        self.forward(stream, Opcode.PREPARE, body, prepared)
        return None

    # Reads

    def _read(self, request: Request, known: Known) -> None:
        plan = known.read_plan(self._catalog)
        check_consistency(request, _READ_LEVELS)
        partitions, queries = plan.reach(request.members[0])
        table, rate = plan.state.table.full_name, self._service.rate(plan.state, "read")
        goes_on, fault = self.strike(request, is_write=False)
        if not goes_on:
            return
        if not self._capacity.admit_read(self.number, table, rate, partitions, queries):
            self.reply(request.stream, replies.READ_TIMEOUT)
            return

        def meter(page: Rows) -> None:
            units = max(plan.units(page), queries)
            quorum = request.consistency == Consistency.LOCAL_QUORUM
            self._capacity.charge_read(table, rate, partitions, units if quorum else units / 2)

        self.forward_read(request, fault, meter)
