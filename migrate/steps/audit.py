"""`audit`: find the application's CQL that Keyspaces refuses or treats differently. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from migrate.cql.schema import Problem, Schema
from migrate.cql.script import read_file, script_files
from migrate.keyspaces.rules import Context, check, check_statement
from migrate.report.audit import AuditResult

if TYPE_CHECKING:
    from migrate.cluster.session import Session


def audit(paths: Iterable[Path], schema: Schema | None = None, session: Session | None = None) -> AuditResult:
    items = [item for path in script_files(paths) for item in read_file(path)]
    findings = [
        finding
        for item in items
        for finding in (check(item, Context(schema)) if isinstance(item, Problem) else check_statement(item, schema))
    ]
    return AuditResult(sum(not isinstance(item, Problem) for item in items), findings)
