"""The result of `check`."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from migrate.cluster.health import Check, Status
from migrate.errors import ExitCode
from migrate.report.console import plain, say, table

_STYLES = {Status.OK: "green", Status.SKIPPED: "dim", Status.WARNING: "yellow", Status.FAILED: "bold red"}


@dataclass(frozen=True)
class CheckResult:
    checks: list[Check]
    errors: list[str]  # why a cluster could not be checked at all
    iam_policy: dict[str, Any] | None
    evidence: Path | None  # of a live check

    @property
    def exit_code(self) -> ExitCode:
        if self.errors:
            return ExitCode.INCOMPLETE
        failed = any(check.status is Status.FAILED for check in self.checks)
        return ExitCode.NEEDS_ATTENTION if failed else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        error = {"error": "\n".join(self.errors)} if self.errors else {}
        checks = [asdict(check) for check in self.checks]
        return {"checks": checks, "iam_policy": self.iam_policy, "evidence": self.evidence, **error}


def show_check(result: CheckResult) -> None:
    if result.iam_policy:
        say("IAM policy for this playbook", "bold")
        say(json.dumps(result.iam_policy, indent=2))
        say()
    table(
        ["Where", "Check", "Result", "Detail"],
        ([each.subject, each.name, plain(each.status, _STYLES[each.status]), each.detail] for each in result.checks),
    )
    counts = Counter(check.status for check in result.checks)
    verdict = "Ready" if result.exit_code is ExitCode.CLEAN else "Not ready"
    say()
    if result.evidence:
        say(f"The evidence of the live check is in {result.evidence}")
    say(f"{verdict}: {', '.join(f'{counts[status]} {status}' for status in Status if counts[status])}.", "bold")
