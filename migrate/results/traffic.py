"""A full query log's traffic with its prices, and its JSON form. Both `audit` and `assess` report it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from migrate.assess.connections import ConnectionPlan, plan_connections, usual_peers
from migrate.assess.costs import monthly_requests
from migrate.assess.traffic.summary import Problem, ShapeUse, TrafficSummary, percent
from migrate.formatting import duration, iso_time
from migrate.keyspaces.prices import Prices, list_prices
from migrate.keyspaces.rules import Severity
from migrate.plurals import counted


class PricedShape(NamedTuple):
    use: ShapeUse
    share: str  # of all requests
    write_units: float  # a second
    read_units: float
    monthly: float  # on demand
    problems: list[Problem]  # the refusals first, and no notes


class Cause(NamedTuple):
    """One reason why requests would be refused."""

    problem: Problem
    requests: int
    share: str


@dataclass(frozen=True)
class TrafficReport:
    """`units_per_read` has the units of reading one row, for the tables whose rows are known to take more than one."""

    summary: TrafficSummary
    prices: Prices = field(default_factory=lambda: list_prices(None))
    peers: int = field(default_factory=lambda: usual_peers(None))
    units_per_read: Mapping[str, float] = field(default_factory=dict)

    @property
    def extent(self) -> str:
        summary = self.summary
        where = f"{counted(summary.nodes, 'node')} in {duration(summary.rates.seconds)}"
        return f"{counted(summary.requests, 'request')} logged by {where}"

    @cached_property
    def shapes(self) -> list[PricedShape]:
        summary, priced = self.summary, []
        requests = summary.requests
        for use in summary.shapes:
            factor = max((self.units_per_read.get(name, 1) for name in use.tables), default=1)
            writes, reads = summary.per_second(use.write_units), summary.per_second(use.read_units * factor)
            serious = (each for each, _ in use.problems.most_common() if each.severity is not Severity.INFO)
            problems = sorted(serious, key=lambda each: not each.refuses)
            cost = monthly_requests(self.prices, writes, reads)
            priced.append(PricedShape(use, percent(use.requests, requests), writes, reads, cost, problems))
        return priced

    @property
    def monthly(self) -> float:
        return sum(each.monthly for each in self.shapes)

    @cached_property
    def causes(self) -> list[Cause]:
        """The reasons for refusals, the commonest first. Those with the same fix are listed once."""
        found: dict[tuple[str, str], tuple[Problem, list[int]]] = {}
        for use in self.summary.shapes:
            own: dict[tuple[str, str], int] = {}
            for problem, count in use.problems.items():
                if problem.refuses:
                    key = problem.rule, problem.fix
                    found.setdefault(key, (problem, []))
                    own[key] = max(own.get(key, 0), count)
            for key, count in own.items():
                found[key][1].append(count)
        whole = self.summary.requests
        causes = (Cause(problem, sum(each), percent(sum(each), whole)) for problem, each in found.values())
        return sorted(causes, key=lambda each: -each.requests)

    @property
    def connections(self) -> ConnectionPlan:
        return plan_connections(self.summary.rates.peak_requests or 0, self.peers)

    def peak(self, series: str) -> float:
        """Return the most `requests`, `write_units` or `read_units` in one second."""
        return float(max((getattr(each, series)[1] for each in self.summary.timeline), default=0))

    def to_json(self) -> dict[str, Any]:
        summary = self.summary
        return {
            "files": summary.files,
            "nodes": summary.nodes,
            "scale": summary.scale,
            "seconds": round(summary.rates.seconds, 3),
            "requests": summary.requests,
            "refused": summary.refused,
            "refused_by_rule": summary.refused_by_rule,
            "unchecked": summary.unchecked,
            "housekeeping": summary.housekeeping,
            "write_units": summary.accepted_write_units,
            "write_units_once_fixed": sum(each.write_units for each in summary.shapes),
            "read_units_once_fixed": sum(each.read_units for each in summary.shapes),
            "monthly_on_demand": round(self.monthly, 2),
            "peak": {series: self.peak(series) for series in _SERIES},
            "connections": asdict(self.connections),
            "statements": [_shape_json(each, summary.requests) for each in self.shapes],
            "hot_keys": [
                {"table": table, "kind": side, "peak_units_per_second": units, "at": iso_time(second), "key": key}
                for table, side, units, second, key in summary.hot_keys
            ],
            "timeline": [
                {"at": iso_time(moment.second)}
                | {
                    name: {"mean": round(mean, 2), "peak": peak}
                    for name, (mean, peak) in zip(_SERIES, moment[1:], strict=True)
                }
                for moment in summary.timeline
            ],
            "unread": [asdict(each) for each in summary.unread],
        }


_SERIES = ("requests", "write_units", "read_units")


def _shape_json(shape: PricedShape, requests: int) -> dict[str, Any]:
    use = shape.use
    return {
        "statement": use.shape,
        "tables": use.tables,
        "requests": use.requests,
        "share": round(use.requests / requests, 6),
        "refused": use.refused,
        "write_units": use.write_units,
        "read_units": use.read_units,
        "write_units_per_second": round(shape.write_units, 2),
        "read_units_per_second": round(shape.read_units, 2),
        "monthly_on_demand": round(shape.monthly, 2),
        "problems": [problem._asdict() | {"requests": count} for problem, count in use.problems.most_common()],
    }
