"""The `audit` command: finds the application's CQL that Keyspaces refuses or treats differently. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from migrate.assess.audit.auditor import KnownSchemas, StatementAuditor, with_keyspaces
from migrate.assess.audit.baseline import Baseline
from migrate.assess.audit.causes import merged
from migrate.assess.audit.sources import StatementSequence, read_paths
from migrate.assess.traffic.summary import TrafficSummary
from migrate.cql.catalog import build_schema
from migrate.cql.schema import Schema
from migrate.cql.statements import SchemaChange
from migrate.keyspaces.quotas import DEFAULT_QUOTAS, Quotas
from migrate.keyspaces.rules import Finding, Severity
from migrate.keyspaces.rules.application import DriverBatch, PreparedStatement, UncheckedString
from migrate.plurals import counted, some_of
from migrate.results.audit import AuditResult
from migrate.results.traffic import TrafficReport

if TYPE_CHECKING:
    from migrate.cluster.session import Session


def audit(
    paths: Iterable[Path],
    schema: Schema | None = None,
    session: Session | None = None,
    *,
    keyspace: str | None = None,
    quotas: Quotas = DEFAULT_QUOTAS,
    exclude: Sequence[str] = (),
    query_log: Sequence[Path] = (),
    show_values: bool = False,
) -> AuditResult:
    """Audit files and folders, full query logs, and the prepared statements on the cluster of `session`.

    `keyspace` is the keyspace that the application uses. Names without a keyspace are taken to be in it, and only its
    prepared statements are checked. `exclude` holds patterns, as in `.gitignore`, of files to leave out.
    """
    if session and schema is None:
        from migrate.cluster.inventory import inventory  # the driver is slow to load, and files do not need it

        schema = inventory(session, keyspace)
    given = KnownSchemas(schema)
    found = read_paths(paths, lambda name: given.holding(name) is not None, exclude)
    runs = [with_keyspaces(run, keyspace) for run in found.runs]
    runs.sort(key=lambda run: any(item.file in found.test_files for item in run))  # the first definition stands
    changes = [item for run in runs for item in run if isinstance(item, SchemaChange)]
    auditor = StatementAuditor(KnownSchemas(schema, changes), quotas)
    for run in runs:
        auditor.run(run)
    notes, from_files = found.notes, auditor.statements
    errors: list[str] = []
    if session:
        from migrate.assess.audit.prepared import read_prepared

        prepared = read_prepared(session, keyspace)
        notes += prepared.notes
        if not prepared.was_read and (prepared.is_supported or not from_files):
            errors += prepared.notes
        for statement, quotation in prepared.queries:
            auditor.item(statement or UncheckedString(), quotation)
            if statement:
                auditor.item(PreparedStatement(statement), quotation)
    if not auditor.statements and not errors and not query_log:
        notes.append("No CQL was found. What a query builder or a mapper sends shows up only once it is prepared.")
    reads = sorted(auditor.reads, key=lambda read: (read.file or "", read.line or 0))
    findings = (_in_tests(each) if each.file in found.test_files else each for each in auditor.findings)
    ranges_only = frozenset(name for name, exact in auditor.index_uses.items() if not exact)
    result = AuditResult(
        auditor.statements,
        merged(sorted(findings, key=_order)),
        reads,
        notes,
        frozenset(auditor.ttl_writes),
        ranges_only,
        from_files,
        found.coverage,
        _not_seen(runs, auditor.unused_tables()),
        errors,
    )
    if not query_log:
        return result
    from migrate.assess.traffic.auditor import audit_traffic
    from migrate.assess.traffic.plans import TargetTables

    tables = TargetTables(schema or build_schema(changes), quotas)
    return _with_traffic(result, audit_traffic(query_log, tables, keyspace, show_keys=show_values))


def _with_traffic(result: AuditResult, traffic: TrafficSummary) -> AuditResult:
    nothing = [] if traffic.requests else ["The query log was not audited, because it has no request to check."]
    return replace(
        result,
        errors=[*result.errors, *nothing],
        statements=result.statements + len(traffic.shapes),
        findings=sorted([*traffic.findings, *traffic.capacity_findings, *result.findings], key=_order),
        notes=[*result.notes, *traffic.rates.notes, *traffic.notes],
        not_seen=["Not seen: whatever the application did not do while it was logged."],
        traffic=TrafficReport(traffic),
    )


def with_baseline(result: AuditResult, baseline: Baseline) -> AuditResult:
    """Leave out the findings that the baseline lists, so that only new ones decide the exit code."""
    findings, outcome = baseline.new_among(result.findings)
    return replace(result, findings=findings, baseline=outcome)


def _in_tests(finding: Finding) -> Finding:
    if finding.severity is not Severity.BLOCKER:
        return finding
    message = f"{finding.message} This is in a test, so it does not stop the application."
    return replace(finding, severity=Severity.WARNING, message=message)


def _not_seen(runs: list[StatementSequence], unused_tables: list[str]) -> list[str]:
    """Say what neither source code nor a list of prepared statements shows."""
    gaps = ["the values that are bound, and the consistency level of each request"]
    for kind, words in ((DriverBatch, "the contents of the batches built in"), (UncheckedString, "some of the CQL in")):
        if places := {(item.file, item.line) for run in runs for item in run if isinstance(item, kind)}:
            gaps.append(f"{words} {counted(len(places), 'place')}")
    if unused_tables:
        names = some_of(unused_tables, 3)
        gaps.append(f"any read or write that names {names}. A mapper may send those, or put the names in later")
    return [f"Not seen: {gap}." for gap in gaps]


def _order(finding: Finding) -> tuple[int, str, int]:
    return list(Severity).index(finding.severity), finding.file or "", finding.line or 0
