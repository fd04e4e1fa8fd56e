"""The result of `assess`, with its verdict, exit code and JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from migrate.assess.assessment import Assessment
from migrate.assess.figure import Figure
from migrate.assess.routes import Route
from migrate.errors import ExitCode
from migrate.keyspaces.rules import Finding, Severity
from migrate.plurals import counted
from migrate.results.assess_application import ApplicationVerdict, application_verdict
from migrate.results.assess_json import assessment_json
from migrate.results.changes import Outlook
from migrate.results.traffic import TrafficReport
from migrate.results.wording import number, period

if TYPE_CHECKING:
    from migrate.results.audit import AuditResult


@dataclass(frozen=True)
class AssessResult:
    assessment: Assessment
    outlook: Outlook
    origin: str  # the cluster or the files
    audit: AuditResult | None = None
    errors: list[str] = field(default_factory=list)  # of tables that could not be sampled
    files: list[Path] = field(default_factory=list)  # the files that were written
    kept: list[Path] = field(default_factory=list)  # earlier files that are in use or edited, and so were not replaced
    kept_notes: list[str] = field(default_factory=list)  # for each, why, and where the new suggestion is
    traffic: TrafficReport | None = None

    @property
    def exit_code(self) -> ExitCode:
        if self.errors:
            return ExitCode.INCOMPLETE
        is_damaged = self.traffic and self.traffic.summary.is_damaged
        return (
            ExitCode.NEEDS_ATTENTION if self.assessment.severities[Severity.BLOCKER] or is_damaged else ExitCode.CLEAN
        )

    @cached_property
    def application(self) -> ApplicationVerdict:
        in_code, statements = (self.audit.findings, self.audit.statements) if self.audit else ([], 0)
        return application_verdict(self.traffic, in_code, statements, self.outlook, self.assessment.findings)

    @property
    def blockers_by_remedy(self) -> str:
        """Say which blockers the suggested playbook takes care of, and which are left to the user."""
        blockers = [each for each in self.assessment.findings if each.severity is Severity.BLOCKER]
        left = {(each.rule, each.object) for each in (*self.outlook.unresolved, *self.outlook.acknowledged)}
        fixed = sum(bool(each.remedies) and (each.rule, each.object) not in left for each in blockers)
        if not (self.outlook.suggested and fixed):
            return ""
        return f"The suggested playbook fixes {'all' if fixed == len(blockers) else f'{fixed:,}'} of them."

    @property
    def verdict(self) -> str:
        if blockers := self.assessment.severities[Severity.BLOCKER]:
            return f"{counted(blockers, 'blocker')} to resolve before moving"
        if self.errors:
            return "Incomplete: some tables could not be read"
        acknowledged = len(self.assessment.acknowledged)
        apart = f", apart from {acknowledged:,} that you acknowledged" if acknowledged else ""
        return f"No blockers found in {self.rows_read}{apart}"

    @property
    def rows_read(self) -> str:
        """What the verdict is based on, worded to follow "No blockers found in"."""
        tables = [each for each in self.assessment.estimates if not each.is_lookup]
        samples = [each.sample for each in tables if each.sample]
        if not samples:
            return "the schema; no rows were read"
        read = sum(sample.source_rows for sample in samples)
        if all(sample.exact for sample in samples):
            return f"the schema and all rows ({read:,})"
        whole = "over" if any(each.rows.at_least for each in tables) else "about"
        return f"the schema and a sample of {read:,} of {whole} {number(sum(each.source_rows for each in tables))} rows"

    @property
    def recommended_route(self) -> Route | None:
        return next((each for each in self.assessment.routes if each.recommended), None)

    @property
    def freeze_time(self) -> str:
        """The length of a write freeze in which every row is checked. It is always a lower bound."""
        freeze = self.assessment.freeze
        return period(Figure(freeze.seconds.value, at_least=True)) if freeze else "none"

    @property
    def freeze_basis(self) -> str:
        """An explanation of the length of the write freeze."""
        freeze = self.assessment.freeze
        if freeze is None:
            return "No table is in `freeze` mode."
        if freeze.seconds.unknown:
            return "Writes stop while every row is read on both sides, so it needs the size of the data."
        scans = {
            True: "three times, as it is older than 4.0,",
            False: "twice",
            None: "twice, or three times if it is older than 4.0,",
        }
        return (
            f"Writes stop while the last `sync` and `cutover` read the source {scans[freeze.needs_extra_scan]} and the "
            f"target once. The limit is {freeze.limited_by}. A slower cluster or network makes it longer."
        )

    @property
    def extent(self) -> str:
        """How many tables and lookups were assessed, in words."""
        lookups = sum(each.is_lookup for each in self.assessment.estimates)
        tables = counted(len(self.assessment.estimates) - lookups, "table")
        return f"{tables} and {counted(lookups, 'lookup')}" if lookups else tables

    @property
    def unchecked(self) -> list[str]:
        """Notes on what was not checked, and so is not covered by the verdict."""
        samples = [each.sample for each in self.assessment.estimates]
        gaps = []
        if not all(samples) and not self.errors:
            gaps.append("Rows were not read, so oversized ones would go unseen. Give `--source` to sample them.")
        elif not all(sample and sample.exact for sample in samples):
            gaps.append("A sample can miss rare oversized rows and TTLs. `--full` reads every row.")
        if not any(samples) and not self.traffic:  # only 4.0 and later write a query log
            gaps.append(
                "A source older than 4.0 cannot report the TTL of unfrozen collections and user types, or of rows "
                "that are only a key. Each such table will need your choice of `unknown_ttl`."
            )
        elif any(sample and sample.hides_expiries and not sample.exact for sample in samples):
            gaps.append("A table also needs `unknown_ttl` if it has a row that is only a key, which a sample can miss.")
        gaps += filter(None, (each.stated_conflict for each in self.assessment.estimates))
        if self.assessment.rates:
            gaps += self.assessment.rates.notes
        if self.traffic:
            gaps += self.traffic.summary.notes
        elif not (self.audit and self.audit.statements):
            gaps.append("The application's CQL was not checked. `assess --queries PATH` or `audit` does that.")
        elif not self.audit.from_files:
            gaps.append("Only the CQL that is prepared on the cluster now was checked. `--queries PATH` adds the code.")
        return gaps

    @property
    def by_rule(self) -> dict[str, list[Finding]]:
        groups: dict[str, list[Finding]] = {}
        for finding in self.assessment.findings:
            groups.setdefault(finding.rule, []).append(finding)
        return groups

    def to_json(self) -> dict[str, Any]:
        return {
            **assessment_json(self.assessment),
            **self.outlook.to_json(),
            "verdict": self.verdict,
            "application": self.application.to_json(),
            "traffic": self.traffic and self.traffic.to_json(),
            "notes": [*self.unchecked, *self.outlook.notes, *self.assessment.notes, *self.kept_notes],
            "reads": [vars(read) for read in self.audit.reads] if self.audit else [],
            "errors": self.errors,
            "files": self.files,
            "kept": self.kept,
        }
