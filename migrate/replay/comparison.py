"""Compares the target's answers to reads with the source's. Only SELECT statements are ever sent from here.

A read that differs is only a suspect, since a write may be on its way to one side. It is read again on both sides once
the replay has ended, and is reported only if it still differs and the source's answer has not changed.
"""

from __future__ import annotations

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from migrate.cluster.pool import ConnectionPool
from migrate.cql import statements as s
from migrate.cql.schema import Schema
from migrate.keyspaces.rules import Context, inspection
from migrate.plurals import counted
from migrate.replay.requests import Request
from migrate.wire import frames, messages
from migrate.wire.frames import Consistency, Frame, MalformedError, Opcode
from migrate.wire.messages import PAGE_SIZE, PAGING_STATE, VALUES, RequestError

_MOST_ROWS, _MOST_BYTES, _MOST_PAGES = 10_000, 2**24, 1_000  # of one answer
_MOST_SUSPECTS, _MOST_EXAMPLES = 20_000, 5
_PAGE_ROWS = 1_000
_SETTLE_SECONDS = 1
_AT_ONCE = 32
# A copy keeps neither write times nor tokens, and these others depend on the moment.
_UNSTABLE = ("ttl", "writetime", "maxwritetime", "token", "now", "uuid", "current")


class Answer(NamedTuple):
    rows: int
    digest: bytes


@dataclass
class _Suspect:
    request: Request
    on_source: Answer
    count: int = 0


class ReadComparer:
    def __init__(self, source: ConnectionPool, target: ConnectionPool, schema: Schema, show_values: bool) -> None:
        self._source, self._target, self._context, self._show_values = source, target, Context(schema), show_values
        self._suspects: dict[bytes, _Suspect] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.unconfirmed = 0  # reads that differed at first, and could not be looked at again
        self.source_error: int | None = None  # the code of the last error from the source

    def wants(self, request: Request) -> bool:
        return request.batch_kind < 0 and not request.is_continued and _select(request) is not None

    async def look(self, request: Request, reply: Frame) -> None:
        if self._is_ordered(request) is None:
            request.outcomes.reads["not compared"] += 1
            return
        on_source, on_target = await self._answers(request, reply)
        if on_source is None or on_target is None or on_source == on_target:
            request.outcomes.reads["same" if on_source and on_target else "not compared"] += 1
            return
        key = request.content + request.members[0].text.encode(errors="replace")
        if key in self._suspects or len(self._suspects) < _MOST_SUSPECTS:
            self._suspects.setdefault(key, _Suspect(request, on_source)).count += 1
        else:
            request.outcomes.reads["not compared"] += 1
            self.unconfirmed += 1

    async def look_again(self) -> None:
        if self._suspects:
            await asyncio.sleep(_SETTLE_SECONDS)
            await asyncio.gather(*map(self._settle, self._suspects.values()))

    async def _settle(self, suspect: _Suspect) -> None:
        request, outcomes = suspect.request, suspect.request.outcomes
        on_source, on_target = await self._answers(request, None)
        if on_source is None or on_target is None:
            outcomes.reads["not compared"] += suspect.count
            self.unconfirmed += suspect.count
        elif on_source == on_target or on_source != suspect.on_source:
            outcomes.reads["same" if on_source == on_target else "changing"] += suspect.count
        else:
            outcomes.reads["different"] += suspect.count
            if len(outcomes.examples) < _MOST_EXAMPLES:
                rows = f"{counted(on_source.rows)} on the source, {on_target.rows:,} on the target"
                example = f"{rows}{', with other values or in another order' * (on_source.rows == on_target.rows)}"
                outcomes.examples.append(f"{example}: {_with_values(request)}" if self._show_values else example)

    def _is_ordered(self, request: Request) -> bool | None:
        """Whether the rows must come in the same order, or None if the two sides may rightly give other rows.

        Keyspaces orders partitions differently, so a LIMIT over several of them picks others.
        """
        select = _select(request)
        table = select and self._context.table(select.table)
        if not (select and table) or any(call.name.startswith(_UNSTABLE) for call in inspection.calls(select)):
            return None
        if inspection.restricted(select.where, ("=",)) >= {column.name for column in table.partition_key}:
            return not inspection.restricted(select.where, ("IN",)) or (None if select.limit else False)
        return None if select.limit else False

    async def _answers(self, request: Request, first_page: Frame | None) -> tuple[Answer | None, Answer | None]:
        """Return the source's answer and the target's. One that fails or is too long is None."""
        plan, logged_text, text, values = request.members[0]
        is_ordered, on_source, on_target = bool(self._is_ordered(request)), None, None
        async with self._slots:
            try:
                on_source = await _answer(self._source, plan.for_source(logged_text), values, is_ordered, None)
            except RequestError as error:
                self.source_error = error.code
                return None, None
            with suppress(RequestError):
                on_target = await _answer(self._target, text, values, is_ordered, first_page)
        return on_source, on_target


def _select(request: Request) -> s.Select | None:
    parsed = request.members[0].plan.logged.parsed
    return parsed.statement if parsed and isinstance(parsed.statement, s.Select) else None


def _with_values(request: Request) -> str:
    _, text, _, values = request.members[0]
    reader = frames.BodyReader(values)
    cells = [reader.value() for _ in range(reader.short())] if values else []
    bound = ", ".join("null" if each is None else f"0x{each[:100].hex()}" for each in cells)
    return f"{text[:1_000]} with {bound}" if bound else text[:1_000]


async def _answer(
    pool: ConnectionPool, cql: str, values: bytes, is_ordered: bool, reply: Frame | None
) -> Answer | None:
    """Read every page. `reply` is the first, if that is there already, and is used only if it is also the last."""
    rows: list[bytes] = []
    size, state = 0, None
    try:
        if reply and messages.parse_rows(reply).paging_state:
            reply = None
        for _ in range(_MOST_PAGES):
            flags = PAGE_SIZE | (VALUES if values else 0) | (PAGING_STATE if state else 0)
            head = frames.long_string(cql) + frames.short(Consistency.LOCAL_QUORUM) + bytes([flags])
            body = head + values + frames.integer(_PAGE_ROWS) + (frames.value(state) if state else b"")
            page = messages.parse_rows(reply or await (await pool.connection()).request(Opcode.QUERY, body))
            rows += (hashlib.sha256(each or b"").digest() for each in page.cells().pack().tolist())
            size, state = size + len(page.payload), page.paging_state
            if len(rows) > _MOST_ROWS or size > _MOST_BYTES:
                break
            if state is None:
                return Answer(len(rows), hashlib.sha256(b"".join(rows if is_ordered else sorted(rows))).digest())
    except MalformedError:
        pass
    return None
