"""Checks and measures the requests of one block of the log: each statement, then each batch, then each level."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from migrate.assess.traffic.plans import StatementPlan, TargetTables, Usage, problem_of, refusal_of
from migrate.assess.traffic.summary import Problem
from migrate.assess.traffic.tables import TableTally
from migrate.cql import statements as s
from migrate.cql.cells import sum_groups
from migrate.cql.kernels import Hashes, Ints
from migrate.keyspaces import limits
from migrate.keyspaces.rules import check, request_checks
from migrate.querylog.requests import BATCH_KINDS, RequestBlock
from migrate.querylog.statements import Executions, batch_shape, groups
from migrate.wire.frames import Consistency

_MEMBER_BYTES = 21  # in a request, beside its values: a kind, a prepared statement's id, and a count
_MOST_CACHED = 5_000
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RequestKind:
    """The shape of some requests, the tables that they use, and the problems that all of them have as a batch."""

    shape: str
    tables: tuple[str, ...]
    problems: tuple[Problem, ...] = ()


class BatchChecker:
    """Runs the rules on the batches that drivers build, once for each kind, size and set of statements."""

    def __init__(self, target: TargetTables) -> None:
        self._target = target
        self.known: dict[int, RequestKind] = {}

    def check(self, signature: int, kind: str, plans: list[StatementPlan]) -> RequestKind:
        writes = tuple(each.statement for each in plans if isinstance(each.statement, s.Write))
        tables = tuple(sorted({name for each in plans for name in each.tables}))
        found = check(s.BatchStatement(kind, writes), self._target.context({each.table for each in writes}))
        # Whether a row is written twice depends on the values, and is checked for each request.
        found = [each for each in found if each.message != request_checks.ROW_WRITTEN_TWICE.message]
        problems = dict.fromkeys(problem_of(each, self._table_of(each.table, writes, tables)) for each in found)
        if len(self.known) >= _MOST_CACHED:
            self.known.clear()
        shape = batch_shape(kind, [each.logged.shape for each in plans])
        return self.known.setdefault(signature, RequestKind(shape, tables, tuple(problems)))

    def _table_of(self, named: str | None, writes: tuple[s.Write, ...], tables: tuple[str, ...]) -> str | None:
        own = (self._target.name(each.table) for each in writes if str(each.table) == named)
        return next(own, tables[0] if len(tables) == 1 else None)


class CheckedBlock:
    """Call `add` for each statement of the block, and then `finish`. The arrays have an entry for each request."""

    def __init__(self, block: RequestBlock, tally: TableTally) -> None:
        self._block, self._tally = block, tally
        count = len(block)
        self.is_application, self.is_housekeeping, self.is_unchecked = np.zeros((3, count), bool)
        self.operations, self.write_units, self.read_units = np.zeros((3, count))
        self.problems: list[tuple[Problem, Ints]] = []  # each with the requests that have it
        self.kinds: list[tuple[RequestKind, Ints]] = []
        self._is_write, self._is_logged = np.zeros(count, bool), block.batch_kinds == 0
        self._has_level = np.zeros(count, bool)
        self._plans: list[StatementPlan] = []
        self._plan_of = np.full(len(block.texts), -1)
        self._logged_rows: list[tuple[str, Ints, Hashes]] = []

    def add(self, executions: Executions[StatementPlan], is_wanted: bool) -> None:
        block, plan, statement = self._block, executions.plan, executions.plan.statement
        requests = block.owners[executions.members]
        self._plan_of[executions.members] = len(self._plans)
        self._plans.append(plan)
        if not is_wanted:
            return
        if len(alone := requests[block.batch_kinds[requests] < 0]):
            self.kinds.append((RequestKind(plan.logged.shape, plan.tables), alone))
        (self.is_housekeeping if plan.logged.is_housekeeping else self.is_application)[requests] = True
        self.is_unchecked[requests] |= not plan.is_checked
        self._has_level[requests] = isinstance(statement, s.Select | s.Write | s.BatchStatement | s.Use)
        self._is_write[requests] = isinstance(statement, s.Write | s.BatchStatement)
        self._is_logged[requests] |= isinstance(statement, s.BatchStatement) and statement.kind == "logged"
        self.problems += [(problem, requests) for problem in plan.problems]
        for usage in plan.measure(executions.values, block.times[requests] / 1000):
            self._add_usage(usage, requests)

    def finish(self, batches: BatchChecker) -> None:
        self._check_batches(batches)
        self.problems += [*self._levels(), *self._repeated_rows()]
        sizes = sum_groups(self._block.values.sizes + _MEMBER_BYTES, self._block.member_counts)
        large = np.flatnonzero(self._is_logged & self.is_application & (sizes > limits.LOGGED_BATCH_BYTES))
        if violation := request_checks.check_logged_batch_bytes(int(sizes[large].max(initial=0))):
            self.problems.append((refusal_of(violation, None), large))

    def _add_usage(self, usage: Usage, requests: Ints) -> None:
        levels = self._block.levels[requests]
        if usage.is_write:
            prices = np.where(self._is_logged[requests], 2.0, 1.0)
        else:
            prices = np.where((levels == Consistency.ONE) | (levels == Consistency.LOCAL_ONE), 0.5, 1.0)
        np.add.at(self.write_units if usage.is_write else self.read_units, requests, usage.units * prices)
        np.add.at(self.operations, requests, 1.0 if usage.is_write else usage.units.astype(float))
        self._tally.add(usage, self._block.times[requests] // 1000, prices)
        self.problems += [(problem, requests[rows]) for problem, rows in usage.refusals]
        if usage.rows is not None and (logged := self._is_logged[requests]).any():
            self._logged_rows.append((usage.table, requests[logged], usage.rows[logged]))

    def _check_batches(self, batches: BatchChecker) -> None:
        block, width = self._block, len(self._plans)
        chosen = (block.batch_kinds >= 0) & self.is_application
        members = np.flatnonzero(chosen[block.owners])
        owners, plans = np.divmod(np.unique(block.owners[members] * width + self._plan_of[members]), max(width, 1))
        tokens = np.array([hash((each.logged.text, each.logged.keyspace)) for each in self._plans], np.int64)
        signatures = (block.member_counts * 4 + block.batch_kinds).astype(np.uint64) * _MIX
        np.add.at(signatures, owners, tokens[plans].astype(np.uint64))
        requests = np.flatnonzero(chosen)
        for signature, rows in groups(signatures[requests]):
            if (kind := batches.known.get(signature)) is None:
                first = requests[rows[0]]
                own = self._plan_of[block.first_members[first] : block.first_members[first + 1]]
                kind = batches.check(signature, BATCH_KINDS[block.batch_kinds[first]], [self._plans[at] for at in own])
            self.kinds.append((kind, requests[rows]))
            self.problems += [(problem, requests[rows]) for problem in kind.problems]

    def _levels(self) -> Iterator[tuple[Problem, Ints]]:
        requests = np.flatnonzero(self._has_level)
        for code, rows in groups(self._block.levels[requests] * 2 + self._is_write[requests]):
            level, is_write = Consistency(code // 2).name, bool(code % 2)
            if violation := request_checks.check_consistency(level, is_write):
                message = (
                    f"Keyspaces does not support the consistency level {level} for {'writes' if is_write else 'reads'}"
                )
                yield refusal_of(violation._replace(message=message), None), requests[rows]

    def _repeated_rows(self) -> Iterator[tuple[Problem, Ints]]:
        for table in dict.fromkeys(name for name, _, _ in self._logged_rows):
            requests = np.concatenate([each[1] for each in self._logged_rows if each[0] == table])
            rows = np.concatenate([each[2] for each in self._logged_rows if each[0] == table])
            _, first, counts = np.unique(
                rows + requests.astype(np.uint64) * _MIX, return_index=True, return_counts=True
            )
            if len(repeated := requests[first[counts > 1]]):
                yield refusal_of(request_checks.ROW_WRITTEN_TWICE, table), repeated
