"""`TrafficSummary`, what a full query log shows. It holds no logged value, except hot keys if those were asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from migrate.assess.traffic.rates import MeasuredRates
from migrate.cql.statements import QualifiedName
from migrate.keyspaces.rules import Finding, Severity
from migrate.plurals import counted

if TYPE_CHECKING:
    from migrate.querylog.files import Unread

OTHER_SHAPES = "(other statements)"
UNDOCUMENTED = "undocumented-syntax"  # the rehearsal target lets it pass, and Keyspaces probably does not


class Problem(NamedTuple):
    """What a rule found in a request. `refuses` is whether the request would fail."""

    rule: str
    severity: Severity
    table: str | None
    message: str
    fix: str
    refuses: bool


@dataclass
class ShapeUse:
    """The requests that have one statement, whatever their values. Units are totals, and include refused requests."""

    shape: str
    tables: tuple[str, ...] = ()
    requests: int = 0
    refused: int = 0
    write_units: float = 0
    read_units: float = 0  # the least: the log does not show how many rows a read found
    problems: Counter[Problem] = field(default_factory=Counter)

    @property
    def outcome(self) -> str:
        if self.refused:
            return "refused" if self.refused == self.requests else "some fail"
        return "in doubt" if any(each.rule == UNDOCUMENTED for each in self.problems) else "accepted"


class HotKey(NamedTuple):
    table: str
    side: str  # "write" or "read"
    units: float  # in its busiest second
    second: int  # since the epoch
    key: str | None


class Moment(NamedTuple):
    """A stretch of the log, with the mean and the highest rate a second in it."""

    second: int  # since the epoch
    requests: tuple[float, float]
    write_units: tuple[float, float]
    read_units: tuple[float, float]


@dataclass(frozen=True)
class TrafficSummary:
    files: int
    nodes: int
    scale: float  # what the logs' rates are multiplied by, to allow for the nodes whose logs were not given
    rates: MeasuredRates
    shapes: list[ShapeUse]  # those with refusals first, then the most used
    refused_by_rule: Mapping[str, int]  # A request can be refused under several.
    accepted_write_units: float
    timeline: list[Moment]
    hot_keys: list[HotKey]
    capacity_findings: list[Finding]  # on hot keys and quotas; `assess` makes its own, under the suggested playbook
    ttl_writes: frozenset[QualifiedName]
    housekeeping: int  # requests that drivers send by themselves, and that are in no other figure
    unchecked: int  # requests whose syntax is unknown, or whose table is not in the schema
    unread: list[Unread]
    notes: list[str]

    @property
    def requests(self) -> int:
        return sum(each.requests for each in self.shapes)

    @property
    def refused(self) -> int:
        return sum(each.refused for each in self.shapes)

    @property
    def is_damaged(self) -> bool:
        return any(not each.is_harmless for each in self.unread)

    def accepted_with(self, rule: str) -> int:
        """Return how many requests have a warning of this rule, in the statements that are never refused."""
        return sum(
            max((count for problem, count in each.problems.items() if problem.rule == rule), default=0)
            for each in self.shapes
            if not each.refused
        )

    def per_second(self, total: float) -> float:
        return total * self.scale / self.rates.seconds

    @property
    def findings(self) -> list[Finding]:
        """One finding for each problem, which names the statement that has it most often."""
        uses: dict[Problem, list[ShapeUse]] = {}
        for use in self.shapes:
            for problem in use.problems:
                uses.setdefault(problem, []).append(use)
        found, requests = [], self.requests
        for problem, own in uses.items():
            count = sum(each.problems[problem] for each in own)
            commonest = max(own, key=lambda each: each.problems[problem]).shape
            others = f" and {counted(len(own) - 1, 'other statement')}" if len(own) > 1 else ""
            seen = f"In {counted(count, 'logged request')} ({percent(count, requests)}): {commonest}{others}"
            rule, severity, table, message, fix, _ = problem
            found.append((count, Finding(rule, severity, table or commonest, f"{message} {seen}", fix, table=table)))
        order = list(Severity)
        return [each for _, each in sorted(found, key=lambda pair: (order.index(pair[1].severity), -pair[0]))]


def percent(part: float, whole: float) -> str:
    """Format a share so that a few never show as none, and most never show as all."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.1:
        return "under 0.1%"
    if 99 < share < 100:
        return "over 99%"
    return f"{share:.0f}%" if share >= 10 else f"{round(share, 1):g}%"
