"""The result of `audit`."""

from dataclasses import asdict, dataclass
from typing import Any

from migrate.errors import ExitCode
from migrate.keyspaces.rules import Finding, Severity


@dataclass(frozen=True)
class AuditResult:
    statements: int
    findings: list[Finding]

    @property
    def exit_code(self) -> ExitCode:
        blocked = any(finding.severity is Severity.BLOCKER for finding in self.findings)
        return ExitCode.NEEDS_ATTENTION if blocked else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        return {"statements": self.statements, "findings": [asdict(finding) for finding in self.findings]}
