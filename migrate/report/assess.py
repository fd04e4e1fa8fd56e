"""Prints the summary of an assessment in the terminal. The HTML report has the details."""

from __future__ import annotations

from migrate.assess.assessment import Assessment
from migrate.assess.routes import RouteName
from migrate.keyspaces.rules import Severity
from migrate.plurals import counted
from migrate.report.changes import show_outlook
from migrate.report.console import say, table
from migrate.report.traffic import show_traffic
from migrate.results.assess import AssessResult
from migrate.results.assess_application import ApplicationVerdict
from migrate.results.wording import money, number, period, route_freeze, size
from migrate.state.directory import Workspace

_SHOWN_TABLES = 10
_SHOWN_PER_RULE = 3
_SHOWN_CHANGES = 5
_SHOWN_FILES = 8
_STYLES = {Severity.BLOCKER: "bold red", Severity.WARNING: "bold yellow"}


def show_assess(result: AssessResult, workspace: Workspace) -> None:
    assessment = result.assessment
    _show_tables(assessment)
    if result.traffic:
        show_traffic(result.traffic)
    _show_findings(result)
    show_outlook(result.outlook)
    severities, monthly, (usual, *_, raised) = assessment.severities, assessment.monthly, assessment.copy_scenarios
    others = f"{counted(severities[Severity.WARNING], 'warning')}, {counted(severities[Severity.INFO], 'note')}"
    _show_application(result.application)
    say(f"{result.verdict} ({result.extent}; {others}).", "bold")
    if monthly.on_demand.unknown:
        say("  Monthly:      unknown; give --source, --tablestats or --workload")
    elif assessment.total("requests").unknown:
        say(f"  Monthly:      {money(monthly.on_demand)}, for storage alone; the request rates are unknown")
    else:
        say(f"  Monthly:      {money(monthly.on_demand)} on demand, {money(monthly.provisioned)} provisioned")
    say(f"  Copy, verify: {money(assessment.one_off.total)}")
    if orders := assessment.region_orders:
        say(
            f"  Multi-Region: {money(orders.before_copy)} to copy, or {money(orders.after_copy)} with add_regions: "
            "after_copy"
        )
    if (offloaded := assessment.total("offloaded_bytes")).value:
        say(f"  In S3:        {size(offloaded)}, which is not in these costs")
    faster = f", or {period(raised.seconds)} pre-warmed at raised quotas" if usual.seconds.value > 600 else ""
    say(f"  Copy time:    {period(usual.seconds)}{faster}")
    _show_freeze(result)
    if connections := assessment.connections:
        basis = "" if assessment.peak_requests else ", for the known average rates and not the peak"
        pool = f"{connections.total:,}, or {connections.per_peer:,} to each of {connections.peers} peers"
        say(f"  Connections:  {pool}{basis}")
    for request in assessment.quota_requests:
        say(f"  Raise quota:  {request.quota} to {request.wanted:,}. {request.reason}")
    for note in (*result.unchecked, *assessment.notes):
        say(f"  {note}", "dim")
    for path in result.files[:_SHOWN_FILES]:
        say(f"Wrote {workspace.location(path)}")
    if len(result.files) > _SHOWN_FILES:
        say(f"Wrote {counted(len(result.files) - _SHOWN_FILES, 'more playbook')}")
    for note in result.kept_notes:
        say(note)
    if result.outlook.suggested and assessment.tables and not result.kept:
        say(
            "Next, read the report and the fixes in the suggested playbook. `run PLAYBOOK --target URL --dry-run` "
            "tries them."
        )


def _show_freeze(result: AssessResult) -> None:
    if (best := result.recommended_route) is None:
        say(f"  Write freeze: {result.freeze_time}. {result.freeze_basis}")
        return
    say(f"  Write freeze: {route_freeze(best.freeze_seconds)} by the recommended route, {best.name}")
    for route in result.assessment.routes:
        note = result.freeze_basis if route.name is RouteName.FREEZE else route.note
        say(f"    {route.name + ':':<13}{route_freeze(route.freeze_seconds)}. {note}")


def _show_application(verdict: ApplicationVerdict) -> None:
    say(f"{verdict.headline}.", "bold red" if verdict.will_run is False else "bold")
    say(f"  {verdict.detail}")
    for change in verdict.changes[:_SHOWN_CHANGES]:
        say(f"  {change.extent}: {change.problem}")


def _show_tables(assessment: Assessment) -> None:
    sized = [each for each in assessment.tables if not each.monthly.on_demand.unknown]
    if not sized:
        return
    sized.sort(key=lambda each: -each.monthly.on_demand.value)
    table(
        ("Table", "Rows", "Mean row", "Stored", "Write units/s", "Read units/s", "Monthly"),
        (
            (
                each.name,
                number(each.estimate.rows),
                size(each.estimate.row_bytes),
                size(each.estimate.stored_bytes),
                number(each.estimate.write_units),
                number(each.estimate.read_units),
                money(each.monthly.on_demand),
            )
            for each in sized[:_SHOWN_TABLES]
        ),
    )
    if (more := len(assessment.tables) - len(sized[:_SHOWN_TABLES])) > 0:
        say(f"and {counted(more, 'more table')} in the report")
    say()


def _show_findings(result: AssessResult) -> None:
    for rule, findings in result.by_rule.items():
        if style := _STYLES.get(findings[0].severity):
            say(f"{findings[0].severity}: {rule}", style)
            for finding in findings[:_SHOWN_PER_RULE]:
                place = (
                    f" ({finding.file}:{finding.line})" if finding.file and finding.file not in finding.object else ""
                )
                say(f"  {finding.object}{place}: {finding.message}")
            if len(findings) > _SHOWN_PER_RULE:
                say(f"  and {len(findings) - _SHOWN_PER_RULE:,} more in the report")
            say()
