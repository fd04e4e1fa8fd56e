"""Prints the result of `audit` in the terminal: the findings by rule, and what each SELECT costs."""

from collections import Counter, defaultdict
from textwrap import indent

from migrate.assess.audit.select_costs import SelectCost
from migrate.keyspaces.rules import Finding, Severity
from migrate.plurals import counted, some_of
from migrate.report.console import say, table
from migrate.report.traffic import show_traffic
from migrate.results.audit import AuditResult

_STYLES = {Severity.BLOCKER: "bold red", Severity.WARNING: "yellow", Severity.INFO: "bold"}
_SHOWN = 25  # of one rule's findings, and of the reads


def show_audit(result: AuditResult) -> None:
    by_rule = defaultdict(list)
    for finding in result.findings:
        by_rule[finding.severity, finding.rule].append(finding)
    for findings in by_rule.values():
        _show_rule(findings)
    if result.reads:
        _show_reads(result.reads)
    if result.traffic:
        show_traffic(result.traffic)
    for line in (*result.notes, *result.not_seen):
        if line not in result.errors:
            say(line)
    coverage = result.coverage
    if coverage.files_read or coverage.unread:
        say(
            f"Read {counted(coverage.files_read, 'file')}, and left out {counted(coverage.files_unread, 'file')} and "
            f"{counted(coverage.folders_unread, 'folder')}, which --json lists."
        )
    if result.baseline:
        gone = f" {result.baseline.gone:,} more are gone, which --write-baseline drops." if result.baseline.gone else ""
        say(f"The baseline accepts {counted(result.baseline.accepted, 'finding')}.{gone}")
    counts = Counter(finding.severity for finding in result.findings)
    say(
        f"{counted(result.statements, 'statement')}: {counted(counts[Severity.BLOCKER], 'blocker')}, "
        f"{counted(counts[Severity.WARNING], 'warning')}, {counts[Severity.INFO]:,} for information.",
        "bold",
    )


def _show_rule(findings: list[Finding]) -> None:
    """Print one rule's findings. Those that share a fix are listed together, followed by the fix."""
    say(f"{findings[0].severity}: {findings[0].rule}", _STYLES[findings[0].severity])
    by_fix = defaultdict(list)
    for finding in findings[:_SHOWN]:
        by_fix[finding.fix].append(finding)
    for fix, group in by_fix.items():
        for each in group:
            subject = "" if each.file and each.object.startswith(each.file) else f"{each.object}: "
            say(f"  {each.file}:{each.line}: {subject}{each.message}" if each.file else f"  {subject}{each.message}")
            if each.also_at:
                say(f"    Also at {some_of([f'{place.file}:{place.line}' for place in each.also_at], 2)}.")
        say(indent(fix, "    "), "green")
    _show_rest(len(findings))


def _show_reads(reads: list[SelectCost]) -> None:
    table(
        ["SELECT", "Table", "Reads a", "Least units at LOCAL_QUORUM", "Saved at LOCAL_ONE"],
        ([_place(read), read.object, read.scope, read.read_units, read.saved_at_local_one] for read in reads[:_SHOWN]),
        "LOCAL_ONE halves the cost of a read, but may miss the latest write",
    )
    _show_rest(len(reads))


def _place(read: SelectCost) -> str:
    return read.statement or f"{read.file}:{read.line}"


def _show_rest(count: int) -> None:
    if count > _SHOWN:
        say(f"  ... and {count - _SHOWN:,} more, which --json lists.")
    say()
