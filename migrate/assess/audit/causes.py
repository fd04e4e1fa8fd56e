"""Reduces an audit's findings to one for each cause."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from migrate.keyspaces.rules import Finding, all_rules
from migrate.keyspaces.rules.rule import Place


def folded(findings: list[Finding]) -> list[Finding]:
    """Join those findings of one statement that are consequences of the same thing, such as an IF condition."""
    kept = list(findings)
    for finding in findings:
        host_rule = all_rules()[finding.rule].folds_into
        for at, host in enumerate(kept):
            if (host.rule, host.line, host.table) == (host_rule, finding.line, finding.table):
                fix = host.fix if finding.fix in host.fix else f"{host.fix}\n{finding.fix}"
                kept[at] = replace(host, message=f"{host.message} {finding.message}", fix=fix)
                kept.remove(finding)
                break
    return kept


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the first of the findings that one decision settles, and list the places of the others in it."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in findings:
        is_shared = finding.file and all_rules()[finding.rule].once_per_table
        cause = (finding.rule, finding.severity, finding.table, finding.message, finding.fix) if is_shared else finding
        groups.setdefault(cause, []).append(finding)
    return [with_places_of(first, others) for first, *others in groups.values()]


def with_places_of(first: Finding, others: Iterable[Finding]) -> Finding:
    places = [*first.also_at, *(place for other in others for place in places_of(other))]
    return replace(first, also_at=tuple(each for each in dict.fromkeys(places) if each not in places_of(first)[:1]))


def places_of(finding: Finding) -> list[Place]:
    return [Place(finding.file, finding.line), *finding.also_at] if finding.file else []


def at_each_place(finding: Finding) -> list[Finding]:
    """Undo the merging of a finding. One that is named after its place takes the name of each."""
    is_named_by_place = finding.object == f"{finding.file}:{finding.line}"
    return [
        replace(
            finding,
            object=f"{each.file}:{each.line}" if is_named_by_place else finding.object,
            also_at=(),
            **vars(each),
        )
        for each in places_of(finding)
    ] or [finding]
