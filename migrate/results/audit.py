"""The result of `audit`, with its exit code and JSON."""

from dataclasses import dataclass, field
from typing import Any

from migrate.assess.audit.baseline import BaselineOutcome
from migrate.assess.audit.coverage import Coverage
from migrate.assess.audit.select_costs import SelectCost
from migrate.cql.statements import QualifiedName
from migrate.errors import ExitCode
from migrate.keyspaces.rules import Finding, Severity
from migrate.results.traffic import TrafficReport


@dataclass(frozen=True)
class AuditResult:
    statements: int
    findings: list[Finding]  # blockers first, then by file and line
    reads: list[SelectCost]
    notes: list[str]  # what was left out, and why
    ttl_writes: frozenset[QualifiedName] = (
        frozenset()
    )  # the tables that are written USING TTL, as the statements name them
    range_indexes: frozenset[str] = frozenset()  # the indexes whose queries never ask for an exact match
    from_files: int = 0  # how many of the statements were in files, and not prepared on a cluster
    coverage: Coverage = field(default_factory=Coverage)
    not_seen: list[str] = field(default_factory=list)  # what could still be refused, although there is no finding
    errors: list[str] = field(default_factory=list)  # inputs that were asked for and could not be read
    baseline: BaselineOutcome | None = None  # if one was applied to `findings`
    traffic: TrafficReport | None = None  # of the query logs, whose findings are in `findings`

    @property
    def exit_code(self) -> ExitCode:
        if self.errors:
            return ExitCode.INCOMPLETE
        blocked = any(finding.severity is Severity.BLOCKER for finding in self.findings)
        is_damaged = self.traffic and self.traffic.summary.is_damaged
        return ExitCode.NEEDS_ATTENTION if blocked or is_damaged else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        return {
            "statements": self.statements,
            "findings": [finding.to_json() for finding in self.findings],
            "reads": [dict(vars(read)) for read in self.reads],
            "notes": self.notes,
            "traffic": self.traffic and self.traffic.to_json(),
            "coverage": self.coverage.to_json(),
            "not_seen": self.not_seen,
            "errors": self.errors,
            "baseline": self.baseline and self.baseline._asdict(),
        }
