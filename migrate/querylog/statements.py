"""Sorts the members of logged requests by their statement, and parses each statement once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from migrate.cql import statements as s
from migrate.cql.cells import Cells
from migrate.cql.kernels import Hashes, Ints
from migrate.cql.schema import is_system_keyspace
from migrate.querylog.literals import split_literals
from migrate.querylog.own_reads import is_surely_our_own
from migrate.querylog.requests import RequestBlock, text_of
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.statements.parsed import ParsedStatement
from migrate.rehearsal.statements.refusals import outline

Plan = TypeVar("Plan")

_MOST_CACHED, _MOST_CACHED_CHARACTERS = 5_000, 2_000_000
_SHOWN_MEMBERS, _SHAPE_CHARACTERS = 6, 4_000
_VALUE = r"(?:\? ?: ?\?|\?|\(\?(?:, ?\?)*\))"
_LIST_OF_VALUES = re.compile(rf"(\bIN ?\(|(?<![\w\"])\[|{{) ?{_VALUE}(?: ?, ?{_VALUE})*", re.IGNORECASE)
_BEGIN_BATCH = re.compile(r"BEGIN (?:\w+ )?BATCH (?:USING TIMESTAMP \S+ )?|APPLY BATCH.*", re.IGNORECASE)
_NEXT_MEMBER = re.compile(r";? ?\b(?=(?:INSERT|UPDATE|DELETE) )", re.IGNORECASE)


@dataclass(frozen=True)
class LoggedStatement:
    """A statement of the log. `parsed` is None if the parser does not know its syntax."""

    text: str  # a template if `has_literals`; it may hold values otherwise, so only `shape` may be shown
    keyspace: str | None  # that its connection had chosen
    parsed: ParsedStatement | None
    has_literals: bool  # whether its values are literals that were taken out of the text, and not bound ones
    shape: str

    @property
    def is_housekeeping(self) -> bool:
        """Whether it is USE, DESCRIBE or a read of a system table, which drivers send by themselves."""
        return bool(self.parsed and (self.parsed.reads_system_table or self._is(s.Use, s.Command)))

    @property
    def is_toolkits(self) -> bool:
        """Whether it is one of the reads with which `assess`, `copy` and the other commands scan a table."""
        return bool(
            self.parsed and not self.is_housekeeping and is_surely_our_own(self.parsed.statement, self.keyspace)
        )

    def is_in(self, keyspace: str) -> bool:
        """Whether it may concern the keyspace."""
        statement = self.parsed and self.parsed.statement
        names = [*(self.parsed.tables if self.parsed else ()), getattr(statement, "table", None)]
        named = {each.keyspace for each in names if each and not is_system_keyspace(each.keyspace or "")}
        return not named.isdisjoint([keyspace, None]) if named else self.keyspace in (None, keyspace)

    def _is(self, *kinds: type) -> bool:
        return self.parsed is not None and isinstance(self.parsed.statement, kinds)


@dataclass(frozen=True)
class Executions(Generic[Plan]):
    """The members of a block that have one statement, with their values."""

    plan: Plan
    members: Ints
    values: Cells


class StatementCache(Generic[Plan]):
    """Keeps what `make_plan` makes of each statement, for as many of the latest as fit."""

    def __init__(self, make_plan: Callable[[LoggedStatement], Plan]) -> None:
        self._make_plan = make_plan
        self._plans: dict[int, tuple[Plan, int]] = {}
        self._characters = 0

    def split(self, block: RequestBlock) -> Iterator[Executions[Plan]]:
        homes = block.keyspaces.hashes()[block.owners] * np.uint64(3)
        bound, unbound = np.flatnonzero(block.value_counts), np.flatnonzero(block.value_counts == 0)
        templates, literals = split_literals(block.texts[unbound])
        for members, texts, values in (
            (bound, block.texts[bound], block.values[bound]),
            (unbound, templates, literals),
        ):
            for key, rows in groups(texts.hashes() + homes[members] + np.uint64(texts is templates)):
                if (cached := self._plans.pop(key, None)) is None:
                    member = members[rows[0]]
                    template = text_of(templates.value(rows[0])) if texts is templates else None
                    keyspace = text_of(block.keyspaces.value(block.owners[member])) or None
                    statement = _read(text_of(block.texts.value(member)), template, keyspace)
                    cached = self._make_plan(statement), len(statement.text)
                    self._make_room(cached[1])
                self._plans[key] = cached
                yield Executions(cached[0], members[rows], values[rows])

    def _make_room(self, characters: int) -> None:
        self._characters += characters
        while self._plans and (len(self._plans) >= _MOST_CACHED or self._characters > _MOST_CACHED_CHARACTERS):
            self._characters -= self._plans.pop(next(iter(self._plans)))[1]


def groups(keys: Hashes | Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each different key with the places where it occurs, in rising order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    for rows in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1) if len(keys) else ():
        yield int(keys[rows[0]]), rows


def batch_shape(kind: str, members: list[str]) -> str:
    """Describe a batch by the different shapes of its members, whatever their order and number."""
    shapes = sorted(set(members))
    more = [f"and {len(shapes) - _SHOWN_MEMBERS} more"] if len(shapes) > _SHOWN_MEMBERS else []
    return f"{kind.upper()} BATCH of {'; '.join([*shapes[:_SHOWN_MEMBERS], *more]) or 'nothing'}"


def _read(text: str, template: str | None, keyspace: str | None) -> LoggedStatement:
    parsed = _parsed(template, keyspace) if template is not None else None
    has_literals = bool(parsed and isinstance(parsed.statement, s.Select | s.Write | s.BatchStatement))
    if not has_literals:
        parsed = _parsed(text, keyspace)
    shape = outline(parsed.cql, parsed.statement, most=None) if parsed else f"{outline(text, None)} ..."
    shape = (_LIST_OF_VALUES.sub(r"\1...", shape) if parsed and parsed.tables else shape).rstrip("; ")
    if parsed and isinstance(parsed.statement, s.BatchStatement):
        members = (each.strip("; ") for each in _NEXT_MEMBER.split(_BEGIN_BATCH.sub("", shape)))
        shape = batch_shape(parsed.statement.kind, [each for each in members if each])
    if len(shape) > _SHAPE_CHARACTERS:
        shape = f"{shape[:_SHAPE_CHARACTERS]} ..."
    return LoggedStatement(parsed.cql if parsed else text, keyspace, parsed, has_literals, shape)


def _parsed(text: str, keyspace: str | None) -> ParsedStatement | None:
    try:
        return ParsedStatement.parse(text, keyspace)
    except RefusalError:
        return None
