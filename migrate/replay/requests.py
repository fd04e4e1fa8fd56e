"""Turns the blocks of a log into requests that are ready to be sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from migrate.cql.cells import UNSET, Cells
from migrate.cql.kernels import Bools
from migrate.querylog.requests import BATCH_KINDS, RequestBlock, text_of
from migrate.querylog.statements import Executions, LoggedStatement, StatementCache, batch_shape
from migrate.replay.destination import Destination, KeyspaceNamer
from migrate.replay.outcomes import Outcomes, StatementOutcomes
from migrate.wire import frames
from migrate.wire.frames import Opcode
from migrate.wire.messages import PAGE_SIZE, VALUES

# Says, for each bind marker of a statement, whether its type has an empty value that an application would send.
MarkerKinds = Callable[[str], Awaitable[Bools | None]]


class ReplayPlan:
    """What is the same for every request with one statement."""

    def __init__(self, logged: LoggedStatement, destination: Destination) -> None:
        self.logged = logged
        self.skip = destination.reason_to_skip(logged)
        self.for_target = KeyspaceNamer(logged, destination.scratch_keyspace)
        self.for_source = KeyspaceNamer(logged, None)
        self.can_be_empty: Bools | None = None


class Member(NamedTuple):
    plan: ReplayPlan
    logged_text: str
    text: str  # for the target
    values: bytes  # their number, and then each one. It is empty for a statement that is sent unprepared.


@dataclass(slots=True)
class Request:
    time_ms: int
    level: int
    batch_kind: int
    page_size: int
    is_continued: bool
    members: list[Member]
    outcomes: StatementOutcomes

    @property
    def content(self) -> bytes:
        return b" ".join(each.logged_text.encode(errors="replace") + each.values for each in self.members)

    def encode(self, ids: Mapping[str, bytes]) -> tuple[int, bytes]:
        """Return the opcode and the body. `ids` has the id of each prepared statement, after its length."""
        level = self.level.to_bytes(2)
        if self.batch_kind >= 0:
            parts = (
                b"\1" + ids[text] + values if values else b"\0" + frames.long_string(text) + b"\0\0"
                for _, _, text, values in self.members
            )
            return Opcode.BATCH, bytes([self.batch_kind]) + frames.counted(parts) + level + b"\0"
        _, _, text, values = self.members[0]
        flags, paging = (PAGE_SIZE, self.page_size.to_bytes(4)) if self.page_size else (0, b"")
        if values:
            return Opcode.EXECUTE, b"%b%b%c%b%b" % (ids[text], level, flags | VALUES, values, paging)
        return Opcode.QUERY, b"%b%b%c%b" % (frames.long_string(text), level, flags, paging)


class RequestBuilder:
    def __init__(self, destination: Destination, outcomes: Outcomes, marker_kinds: MarkerKinds) -> None:
        self._statements = StatementCache(lambda logged: ReplayPlan(logged, destination))
        self._outcomes, self._marker_kinds = outcomes, marker_kinds

    async def build(self, block: RequestBlock) -> list[Request]:
        """Return the requests that may be sent, and count the others. A batch is sent whole or not at all."""
        found: dict[int, Member] = {}
        for executions in self._statements.split(block):
            found.update(zip(executions.members.tolist(), await self._members(block, executions), strict=True))
        members, first, requests = [found[at] for at in range(len(found))], block.first_members.tolist(), []
        columns = (block.times, block.levels, block.batch_kinds, block.page_sizes, block.continued)
        for at, (time, level, kind, page_size, continued) in enumerate(
            zip(*(each.tolist() for each in columns), strict=True)
        ):
            own = members[first[at] : first[at + 1]]
            if kind < 0:
                skip, shape = own[0].plan.skip, own[0].plan.logged.shape
            else:
                skip = next((each.plan.skip for each in own if each.plan.skip), None if own else "housekeeping")
                shape = batch_shape(BATCH_KINDS[kind], [each.plan.logged.shape for each in own])
            if skip:
                self._outcomes.skipped[skip] += 1
            else:
                requests.append(Request(time, level, kind, page_size, continued, own, self._outcomes.of(shape)))
        return requests

    async def _members(self, block: RequestBlock, executions: Executions[ReplayPlan]) -> list[Member]:
        plan, counts = executions.plan, block.value_counts[executions.members]
        if plan.skip:
            return [Member(plan, "", "", b"")] * len(counts)
        if not counts[0]:
            texts = map(text_of, block.texts[executions.members].tolist())
            return [Member(plan, text, plan.for_target(text), b"") for text in texts]
        logged, count = plan.logged.text, int(counts.max())
        text, head = plan.for_target(logged), frames.short(count)
        values = await self._with_unset(plan, text, executions.values.fields(count))
        return [Member(plan, logged, text, head + (each or b"")) for each in values.pack().tolist()]

    async def _with_unset(self, plan: ReplayPlan, text: str, grid: Cells) -> Cells:
        """The log holds an unset value as an empty one. Outside text and blobs, an empty value was almost surely
        unset."""
        if not (is_empty := grid.lengths == 0).any():
            return grid
        if plan.can_be_empty is None:
            plan.can_be_empty = await self._marker_kinds(text)
        if plan.can_be_empty is None or len(plan.can_be_empty) != is_empty.shape[1]:
            return grid
        return Cells(grid.data, grid.starts, np.where(is_empty & ~plan.can_be_empty, UNSET, grid.lengths))
