"""The path of a write: it is queued, measured, admitted or throttled, and sent to the backend.

Measuring a hundred rows costs about as much as measuring one. So the writes of all connections wait until the end of
the event loop's turn, and are measured together, one statement at a time. The busier the proxy, the larger the groups.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from migrate.cluster.login import Login
from migrate.cql import statements as s
from migrate.cql.quoting import quote_name
from migrate.cql.types import CqlType
from migrate.keyspaces.rules import request_checks
from migrate.rehearsal.faults import REPLY_AFTER_WRITE, Fault
from migrate.rehearsal.metering.capacity import Charge, StatementUsage
from migrate.rehearsal.protocol import replies
from migrate.rehearsal.protocol.backend import BackendExchange, connected
from migrate.rehearsal.protocol.replies import ColumnSpecs, RefusalError, refuse_if
from migrate.rehearsal.protocol.requests import (
    BackendRequest,
    Bindings,
    ClientRequest,
    query,
    timestamp_of,
    with_timestamp,
)
from migrate.rehearsal.schema.catalog import TableEntry
from migrate.rehearsal.schema.checker import PlanCache
from migrate.rehearsal.service import ServedClient, ServiceState
from migrate.rehearsal.statements.parsed import ParsedStatement, request_outline
from migrate.rehearsal.writes.changed_keys import ChangedKeys
from migrate.rehearsal.writes.plan import MeasuredWrites, WritePlan
from migrate.rehearsal.writes.stored_rows import RowGrowthTracker, StoredRowCheck, check_range_delete
from migrate.wire import messages
from migrate.wire.frames import Opcode
from migrate.wire.messages import RequestError

_APPLIED = replies.rows(ColumnSpecs("", "", [("[applied]", CqlType("boolean"))]), [[b"\x01"]])
_MOST_DELAYED = 1_000  # range deletes that can be waiting; further ones take effect immediately
# The length of an EXECUTE's head: the statement id, the consistency level, the flags and the number of values.
_HEAD_BYTES = 23


class WriteTemplate:
    """What is known about a request apart from its values. Requests that differ only in their values share one."""

    def __init__(self, request: ClientRequest, statement: str, plans: list[WritePlan], logged: bool) -> None:
        self.request, self.statement, self.plans, self.logged = request, statement, plans, logged
        self.conditional = any(plan.statement.is_conditional for plan in plans)
        self.client_timestamps = all(plan.entry.client_timestamps for plan in plans)


@dataclass(slots=True)
class PendingWrite:
    """One request, which may be a batch, on its way through the queue."""

    client: ServedClient
    stream: int
    body: bytes
    template: WriteTemplate
    charges: list[Charge]
    units: int = 0
    refusal: RefusalError | None = None
    stored_row_checks: tuple[StoredRowCheck, ...] = ()
    changed: tuple[ChangedKeys, ...] = ()  # in tables that have a stream
    rows: frozenset[int] = frozenset()  # hashes of the rows that a logged batch writes


@dataclass(slots=True)
class _StatementGroup:
    """The queued executions of one statement, and the request that each belongs to."""

    statement: str
    logged: bool
    executions: list[Bindings] = field(default_factory=list)
    writes: list[PendingWrite] = field(default_factory=list)


class WriteQueue:
    """Collects the writes of all connections during one turn of the event loop."""

    def __init__(self, service: ServiceState) -> None:
        self._service, self._checker = service, service.checker
        self.plans = PlanCache(service.checker, _make_plan)
        self._growing = RowGrowthTracker()
        self._writes: list[PendingWrite] = []
        self._groups: dict[tuple[WritePlan, bool], _StatementGroup] = {}
        self._by_head: dict[bytes, tuple[WriteTemplate, _StatementGroup, Bindings]] = {}

    def add_if_similar(self, client: ServedClient, stream: int, body: bytes) -> bool:
        """Queues an EXECUTE that differs only in its values from one that is waiting, and returns whether it did.

        This is the fast path: such a request needs no parsing and no checks of its own.
        """
        if (similar := self._by_head.get(body[:_HEAD_BYTES])) is None:
            return False
        template, group, first = similar
        write = PendingWrite(client, stream, body, template, [])
        group.executions.append(Bindings(first.statement, body, _HEAD_BYTES, first.count, False))
        group.writes.append(write)
        self._writes.append(write)
        return True

    def add(self, client: ServedClient, request: ClientRequest, parsed: list[ParsedStatement]) -> None:
        """Checks a request and queues it. `parsed` has the statement of each of the request's members."""
        if not (members := parsed if request.batch_kind else parsed[0].writes):
            client.reply(request.stream, replies.VOID)
            return
        statement = request_outline(request, parsed[0])
        if batch := _batch(request, parsed):
            self._checker.check(batch, statement)
        plans = [self.plans.get(member) for member in members]
        refuse_if(request_checks.check_consistency(request.consistency_name, is_write=True))
        logged = batch is not None and batch.kind == "logged"
        if logged:
            refuse_if(request_checks.check_logged_batch_bytes(len(request.body)))

        write = PendingWrite(client, request.stream, request.body, WriteTemplate(request, statement, plans, logged), [])
        for index, (member, plan) in enumerate(zip(members, plans, strict=True)):
            bindings = request.members[index if request.batch_kind else 0]
            group = self._groups.setdefault((plan, logged), _StatementGroup(member.outline, logged))
            group.executions.append(bindings)
            group.writes.append(write)
        if request.opcode == Opcode.EXECUTE and not batch and bindings.start == _HEAD_BYTES and not bindings.named:
            self._by_head[request.body[:_HEAD_BYTES]] = write.template, group, bindings
        if not self._writes:
            asyncio.get_running_loop().call_soon(self._measure_and_send)
        self._writes.append(write)

    def _measure_and_send(self) -> None:
        writes, groups = self._writes, self._groups
        self._writes, self._groups, self._by_head = [], {}, {}
        clients = {write.client for write in writes}
        try:
            for (plan, _), group in groups.items():
                self._measure(plan, group)
            _admit_and_send(self._service, writes)
        except Exception:
            for client in clients:
                client.drop()  # Otherwise the clients would wait forever.
            raise
        for client in clients:
            client.flush()

    def _measure(self, plan: WritePlan, group: _StatementGroup) -> None:
        """Gives each write in the group its charge, and its refusal if it breaks a limit."""
        traffic, usage = self._service.capacity.accounts_for(plan.entry, "write", group.statement)
        measured = plan.measure(group.executions, self._service.clock.now())
        costs = (measured.units * (2 if group.logged else 1)).tolist()
        keys = cast(list[bytes], plan.partitions(measured.grid).tolist())
        for index, refusal in measured.refusals.items():
            group.writes[index].refusal, keys[index] = refusal, b""
        partitions = traffic.partitions
        for write, units, key in zip(group.writes, costs, keys, strict=True):
            write.charges.append(Charge(traffic, usage, partitions[key] if key else None, units))
            write.units += units
        if not isinstance(plan.statement, s.Delete):
            usage.rows += len(costs) - len(measured.refusals)
            usage.bytes += sum(
                int(each.sum() - each[list(measured.refusals)].sum()) for each in measured.sizes.values()
            )
        if group.logged:
            usage.logged += len(costs)
            _refuse_repeated_rows(plan, group, measured)
        if not self._service.options.discard:
            self._add_stored_row_checks(plan, group, measured, usage)
        if plan.entry.settings.stream and (stream := self._service.streams.of(plan.entry)):
            for at, (write, bindings) in enumerate(zip(group.writes, group.executions, strict=True)):
                write.changed += (ChangedKeys.of(stream, plan, bindings, measured, at),)

    def _add_stored_row_checks(
        self, plan: WritePlan, group: _StatementGroup, measured: MeasuredWrites, usage: StatementUsage
    ) -> None:
        if plan.is_range_delete:
            for write, bindings in zip(group.writes, group.executions, strict=True):
                write.stored_row_checks += (check_range_delete(plan, bindings, usage),)
        for index, check in self._growing.stored_row_checks(plan, measured):
            group.writes[index].stored_row_checks += (check,)


def _make_plan(parsed: ParsedStatement, entry: TableEntry) -> WritePlan:
    assert isinstance(parsed.statement, s.Write)
    return WritePlan(parsed.statement, entry)


def _batch(request: ClientRequest, parsed: list[ParsedStatement]) -> s.BatchStatement | None:
    """Returns the request as a batch, whether it was written as BEGIN BATCH or built with a driver's API, or None."""
    if not request.batch_kind:
        return parsed[0].statement if isinstance(parsed[0].statement, s.BatchStatement) else None
    statements = tuple(each.statement for each in parsed if isinstance(each.statement, s.Write))
    if len(statements) < len(parsed):
        raise RefusalError("A batch can hold only INSERT, UPDATE and DELETE", "Send the others on their own.")
    return s.BatchStatement(request.batch_kind, statements)


def _refuse_repeated_rows(plan: WritePlan, group: _StatementGroup, measured: MeasuredWrites) -> None:
    """Refuses a logged batch that writes a row twice. The rule alone can see that only if the keys are literals."""
    if not plan.names_row:
        return
    for write, row in zip(group.writes, plan.identities(measured.grid, static=False).tolist(), strict=True):
        if row in write.rows and not write.refusal:
            write.refusal = RefusalError(*request_checks.ROW_WRITTEN_TWICE)
        write.rows |= {row}


def _admit_and_send(service: ServiceState, writes: list[PendingWrite]) -> None:
    """Refuses, throttles or forwards each measured write, in order of arrival.

    Every write passes through this loop, so the common case must stay cheap.
    """
    capacity, discard, any_faults = service.capacity, service.options.discard, service.faults.can_fail_writes
    now, (earliest, latest) = service.clock.monotonic(), request_checks.timestamp_window(service.clock.now())
    offered = accepted = 0
    for write in writes:
        client, template, fault = write.client, write.template, None
        if client.closed:
            continue
        timestamp = timestamp_of(write.body, template.request.flags_at) if template.client_timestamps else None
        if write.refusal or (timestamp is not None and not earliest <= timestamp <= latest):
            refusal = write.refusal or RefusalError(*request_checks.TIMESTAMP_OUTSIDE_WINDOW)
            client.refuse(write.stream, template.statement, refusal)
            continue
        if any_faults:
            proceeds, fault = service.faults.apply(client, write.stream, None)
            if fault is Fault.THROTTLE:
                offered += write.units
                capacity.throttle("fault", write.charges)
            if not proceeds:
                continue
        offered += write.units
        if not capacity.admit(client.bucket, write.charges, now):
            client.reply(write.stream, replies.WRITE_TIMEOUT)
            continue
        accepted += write.units
        if not discard:
            _send(service, write, timestamp, fault)
        elif reply := REPLY_AFTER_WRITE[fault] if fault else _APPLIED if template.conditional else replies.VOID:
            client.reply(write.stream, reply)
    if offered:
        slot = capacity.timeline.slot(now)
        slot[0] += offered
        slot[1] += accepted


def _send(service: ServiceState, write: PendingWrite, timestamp: int | None, fault: Fault | None) -> None:
    client, template = write.client, write.template
    if timestamp is None:
        write.body = with_timestamp(write.body, template.request.flags_at, service.next_timestamp())
    if fault or write.stored_row_checks or write.changed or template.conditional:
        client.start_charged_exchange(write.stream, template.statement, write.charges, _apply(service, write, fault))
    else:
        client.in_flight[write.stream] = template.statement, write.charges
        client.forward(write.stream, template.request.opcode, write.body)


def _apply(service: ServiceState, write: PendingWrite, fault: Fault | None) -> BackendExchange:
    """Applies a write that cannot simply be forwarded: it has a condition, a fault or a stream, or needs a check."""
    for check in write.stored_row_checks:
        yield from check
    for changed in write.changed:
        yield from changed.read_range()
    template, delay = write.template, service.options.range_delete_seconds
    backend_request, plan = BackendRequest(template.request.opcode, write.body), template.plans[0]
    is_range_delete = len(template.plans) == 1 and plan.is_range_delete and not template.conditional
    if delay and is_range_delete and len(service.delayed) < _MOST_DELAYED:
        service.delayed.after(delay, partial(_send_delayed_delete, service.backend, write, backend_request))
        reply = replies.VOID
    else:
        try:
            frame = yield backend_request
        except GeneratorExit:  # The client has gone or the backend has failed, and the write may still take effect.
            _record(write)
            raise
        reply = replies.unchanged(frame)
        if template.conditional and messages.parse_rows(frame).values()[0][0] == b"\0":
            _charge_failed_condition(service, write)
        else:
            _record(write)
    return REPLY_AFTER_WRITE[fault] if fault else reply


def _record(write: PendingWrite) -> None:
    for changed in write.changed:
        changed.record()


def _charge_failed_condition(service: ServiceState, write: PendingWrite) -> None:
    """A failed condition still costs the write. With TTL but no client-side timestamps, it also costs a read."""
    for charge in write.charges:
        charge.usage.failed += 1
        if (entry := charge.traffic.entry).ttl_enabled and not entry.client_timestamps:
            traffic, usage = service.capacity.accounts_for(entry, "read", write.template.statement)
            Charge(traffic, usage, None, 1).take(service.clock.monotonic())


async def _send_delayed_delete(backend: Login, write: PendingWrite, request: BackendRequest) -> None:
    """Sends a range delete late. It carries the timestamp of its arrival, so rows written since then survive."""
    keyspace = write.template.plans[0].entry.table.keyspace
    with suppress(RequestError):  # its client was answered long ago
        async with connected(backend) as connection:
            for backend_request in (query(f"USE {quote_name(keyspace)}", ()), request):
                await connection.request(Opcode(backend_request.opcode), backend_request.body)
    _record(write)
