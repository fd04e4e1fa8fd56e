"""Whether the application will run on Keyspaces, in words for someone who does not know Cassandra.

Only real requests can show that it will. Source code and prepared statements can show only that it will not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from migrate.assess.traffic.summary import UNDOCUMENTED, percent
from migrate.keyspaces.rules import Finding, Severity, all_rules
from migrate.plurals import counted
from migrate.results.changes import Outlook
from migrate.results.traffic import TrafficReport

_HOW_TO_SEE = "To find out, record its traffic with `nodetool enablefullquerylog`, and give that to `--query-log`."


class NeededChange(NamedTuple):
    rule: str
    extent: str  # how much of the application it concerns, such as "34%" or "3 places"
    problem: str
    fix: str


@dataclass(frozen=True)
class ApplicationVerdict:
    """`will_run` is None if that cannot be told. `changes` has those that matter most first."""

    will_run: bool | None
    headline: str
    detail: str
    changes: Sequence[NeededChange] = ()
    refused_share: float | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"changes": [each._asdict() for each in self.changes]}


def application_verdict(
    traffic: TrafficReport | None,
    in_code: Sequence[Finding],
    statements: int,
    outlook: Outlook,
    findings: Sequence[Finding],
) -> ApplicationVerdict:
    """`in_code` has the findings on the `statements` that were audited as text, and `findings` has all of them."""
    code = list(_code_changes(in_code))
    if traffic is None or not traffic.summary.requests:
        return _without_traffic(code, statements, has_log=traffic is not None)
    summary = traffic.summary
    requests, share = summary.requests, summary.refused / summary.requests
    basis = f"That is from {traffic.extent}."
    doubtful = list(_doubtful_changes(traffic))
    if summary.refused:
        logged = _logged_changes(traffic)
        changes = [*logged, *(each for each in code if each.rule not in summary.refused_by_rule), *doubtful]
        headline = f"The application will not run as it is: Keyspaces would refuse {percent(share, 1)} of its requests"
        detail = f"{basis} It needs {counted(len(changes), 'change')}."
        return ApplicationVerdict(False, headline, " ".join([detail, *_doubts(traffic)]), changes, share)
    if code:
        detail = f"No refusal was found in {traffic.extent}. Its code has other statements, which would be refused."
        return ApplicationVerdict(
            False, "Parts of the application will not run as they are", detail, code + doubtful, 0
        )
    if doubtful:
        part = percent(summary.accepted_with(UNDOCUMENTED), requests)
        headline = f"The application may not run: Keyspaces would probably refuse {part} of its requests"
        detail = f"{basis} They use syntax that AWS does not document. Try them on Keyspaces, or change them."
        return ApplicationVerdict(None, headline, " ".join([detail, *_doubts(traffic)]), doubtful, 0)
    if doubts := list(_doubts(traffic)):
        headline = "The application was seen only in part, so it is not known whether it will run"
        return ApplicationVerdict(
            None, headline, " ".join([f"No refusal was found in {traffic.extent}.", *doubts]), (), 0
        )
    throttled = [each for each in findings if each.rule in ("hot-partition", "traffic-quota")]
    changes = [NeededChange(each.rule, each.object, each.message, each.fix) for each in throttled]
    details = [f"Keyspaces would accept all {traffic.extent}. Whatever it did not do in that time is not covered."]
    if ranges := summary.accepted_with("range-delete"):
        details.append(
            f"Deletes of a range are {percent(ranges, requests)} of the requests. Each fails above 1,000 rows, which "
            "a log does not show."
        )
    if throttled:
        if outlook.changes:
            details.append(f"It must also be adapted to {counted(len(outlook.changes), 'changed table')}.")
        headline = "The application should run, but Keyspaces would slow its busiest requests"
    elif outlook.changes:
        headline = f"The application should run once it is adapted to {counted(len(outlook.changes), 'changed table')}"
    else:
        headline = f"The application should run: none of its {counted(requests, 'logged request')} would be refused"
    return ApplicationVerdict(True, headline, " ".join(details), changes, 0)


def _without_traffic(code: list[NeededChange], statements: int, has_log: bool) -> ApplicationVerdict:
    advice = (
        "The query log holds no request to these tables. Record it while the application runs."
        if has_log
        else _HOW_TO_SEE
    )
    if code:
        detail = (
            f"Keyspaces would refuse some of its statements. Its traffic was not seen, so there may be more. {advice}"
        )
        return ApplicationVerdict(False, "The application will not run as it is", detail, code)
    read = (
        f"Nothing is wrong with the text of {counted(statements, 'statement')}. But text does not show batches, "
        "values or consistency levels, and any of those can make every request fail."
        if statements
        else "Its requests can fail even where the data moves without a problem."
    )
    return ApplicationVerdict(
        None, "The application was not seen, so it is not known whether it will run", f"{read} {advice}"
    )


def _logged_changes(traffic: TrafficReport) -> Iterator[NeededChange]:
    """A rule's summary is the plainer wording, unless the rule has several causes to tell apart."""
    causes = Counter(each.problem.rule for each in traffic.causes)
    for cause in traffic.causes:
        rule, _, table, message, fix, _ = cause.problem
        if table and table in fix:  # each such table is a cause of its own
            message = f"{table}: {message}"
        yield NeededChange(rule, cause.share, all_rules()[rule].summary if causes[rule] == 1 else message, fix)


def _doubtful_changes(traffic: TrafficReport) -> Iterator[NeededChange]:
    counts: Counter[tuple[str, str]] = Counter()
    for use in traffic.summary.shapes:
        for problem, count in use.problems.items():
            if problem.rule == UNDOCUMENTED:
                counts[problem.message, problem.fix] += count
    for (message, fix), count in counts.most_common():
        yield NeededChange(UNDOCUMENTED, percent(count, traffic.summary.requests), message, fix)


def _code_changes(findings: Sequence[Finding]) -> Iterator[NeededChange]:
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity is Severity.BLOCKER:
            by_rule.setdefault(finding.rule, []).append(finding)
    for rule, own in sorted(by_rule.items(), key=lambda pair: -len(pair[1])):
        yield NeededChange(rule, counted(len(own), "place"), all_rules()[rule].summary, own[0].fix)


def _doubts(traffic: TrafficReport) -> Iterator[str]:
    summary = traffic.summary
    if summary.unchecked:
        yield (
            f"{percent(summary.unchecked, summary.requests).capitalize()} of the requests could not be checked in full."
        )
    if summary.is_damaged:
        yield "Part of the log could not be read."
