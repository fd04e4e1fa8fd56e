"""Writes on their way to the backend.

The meter costs much the same for one row as for a hundred. So the writes of every connection wait until the end of the
event loop's turn, and are measured together, a statement at a time. The busier the proxy, the larger the groups.
"""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

from migrate.cql import statements as s
from migrate.cql.types import CqlType
from migrate.rehearsal import replies
from migrate.rehearsal.capacity import Charge
from migrate.rehearsal.faults import Fault
from migrate.rehearsal.relay import AFTER_WRITE, Relay, Switchboard
from migrate.rehearsal.replies import Columns, RefusalError, Reply
from migrate.rehearsal.requests import Bindings, Request
from migrate.rehearsal.service import Service
from migrate.rehearsal.statements import Known, check_consistency, check_rules, shown
from migrate.rehearsal.writes import OUTSIDE_WINDOW, WritePlan, timestamp_window
from migrate.wire.frames import Consistency

_LEVELS = (Consistency.LOCAL_QUORUM,)
_LOGGED_BATCH_BYTES = 4 * 2**20
_APPLIED = replies.rows(Columns("", "", [("[applied]", CqlType("boolean"))]), [[b"\x01"]])


class Payer(Relay):
    def __init__(self, board: Switchboard) -> None:
        super().__init__(board)
        self.receipts: dict[int, list[Charge]] = {}  # by stream, to be refunded if the backend refuses the write


@dataclass(slots=True)
class _Write:
    relay: Payer
    request: Request
    known: Known  # the first statement, if it is a batch
    logged: bool
    client_timestamps: bool = True
    charges: list[Charge] = field(default_factory=list)
    refusal: str | None = None


class WriteQueue:
    def __init__(self, service: Service) -> None:
        self._service, self._catalog = service, service.catalog
        self._writes: list[_Write] = []
        self._executions: dict[WritePlan, list[tuple[Bindings, _Write]]] = defaultdict(list)

    def add(self, relay: Payer, request: Request, known: list[Known]) -> None:
        """`known` has a statement for each of the request's members."""
        if not known:
            relay.reply(request.stream, replies.VOID)
            return
        first, kind = known[0], request.batch_kind
        members = first.writes
        if kind:
            members = known
            statements = tuple(each.statement for each in known if isinstance(each.statement, s.Write))
            if len(statements) < len(known):
                raise RefusalError("A batch can hold only INSERT, UPDATE and DELETE")
            check_rules(s.Batch(kind, statements), self._catalog.schema)
        elif isinstance(first.statement, s.Batch):
            kind = first.statement.kind
            check_rules(first.statement, self._catalog.schema)
        plans = [member.write_plan(self._catalog) for member in members]
        check_consistency(request, _LEVELS)
        if kind == "logged" and len(request.body) > _LOGGED_BATCH_BYTES:
            raise RefusalError("A logged batch can hold at most 4 MB")
        write = _Write(relay, request, first, kind == "logged")
        for index, plan in enumerate(plans):
            self._executions[plan].append((request.members[index if request.batch_kind else 0], write))
        if not self._writes:
            asyncio.get_running_loop().call_soon(self._send)
        self._writes.append(write)

    def _send(self) -> None:
        writes, executions, self._writes, self._executions = self._writes, self._executions, [], defaultdict(list)
        relays = {write.relay for write in writes}
        try:
            for plan, group in executions.items():
                self._measure(plan, group)
            now, window = time.monotonic(), timestamp_window()
            for write in writes:
                if not write.relay.closed:
                    self._stamp(write, *window)
                    self._send_write(write, now)
        except Exception:
            for relay in relays:
                relay.drop()  # or their clients would wait for ever
            raise
        for relay in relays:
            relay.flush()

    def _stamp(self, write: _Write, earliest: float, latest: float) -> None:
        if not write.client_timestamps or (timestamp := write.request.timestamp) is None:
            write.request.stamp(self._service.next_timestamp())
        elif not earliest <= timestamp <= latest:
            write.refusal = OUTSIDE_WINDOW

    def _measure(self, plan: WritePlan, group: list[tuple[Bindings, _Write]]) -> None:
        state = plan.state
        table, rate = state.table.full_name, self._service.rate(state, "write")
        costs, partitions, refusals = plan.measure([bindings for bindings, _ in group])
        for (_, write), units, partition in zip(group, costs, partitions, strict=True):
            write.charges.append(Charge(table, rate, partition, 2 * units if write.logged else units))
            write.client_timestamps &= state.client_timestamps
        for index, reason in refusals.items():
            group[index][1].refusal = reason

    def _send_write(self, write: _Write, now: float) -> None:
        relay, request = write.relay, write.request
        if write.refusal:
            refusal = RefusalError(write.refusal)
            self._service.refused.add(shown(request, write.known), refusal)
            relay.reply(request.stream, refusal.reply)
            return
        goes_on, fault = relay.strike(request, is_write=True)
        if not goes_on:
            if fault is Fault.THROTTLE:
                self._service.capacity.throttle_write("fault", write.charges, now)
        elif not self._service.capacity.admit_write(relay.number, write.charges, now):
            relay.reply(request.stream, replies.WRITE_TIMEOUT)
        elif not self._service.options.discard:
            relay.receipts[request.stream] = write.charges
            relay.forward_write(request, fault)
        elif reply := AFTER_WRITE[fault] if fault else _discarded(write.known):
            relay.reply(request.stream, reply)


def _discarded(known: Known) -> Reply:
    return _APPLIED if isinstance(known.statement, s.Write) and known.statement.is_conditional else replies.VOID
