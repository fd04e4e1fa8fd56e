"""`assess`: what breaks, what it costs and how long it takes. It changes nothing on any cluster.

Whatever needs a cluster is imported where it is used, so that files alone are assessed without the driver or numpy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from migrate.assess.account import account_of
from migrate.assess.assessment import Assessment
from migrate.assess.capacity import Capacity
from migrate.assess.footprint import footprints
from migrate.assess.nodetool import read_nodetool
from migrate.assess.sampling.summary import TableSample
from migrate.assess.scope import only_keyspace, table_workloads
from migrate.assess.starter import is_unedited, starter_playbook
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Playbook
from migrate.config.workload import TableWorkload, Workload, load_workload
from migrate.cql.catalog import load_schema
from migrate.cql.schema import Schema
from migrate.errors import InputError
from migrate.keyspaces.rules import Finding, Quotas, check_schema
from migrate.keyspaces.target import target_cql, target_schema
from migrate.keyspaces.terraform import terraform
from migrate.report.assess import AssessResult
from migrate.report.html.page import render_report
from migrate.report.outcomes import counted
from migrate.state.files import file_name, replacing

if TYPE_CHECKING:
    from migrate.cluster.login import Prompt
    from migrate.cluster.session import Session
    from migrate.report.audit import AuditResult
    from migrate.state.live import Progress
    from migrate.steps.context import Migration

REPORT = "report.html"


@dataclass(frozen=True)
class Request:
    """The command's flags. `source` and `target` are URLs, and one of `source` and `schema` is needed."""

    source: str | None = None
    schema: Sequence[Path] = ()
    keyspace: str | None = None
    tablestats: Sequence[Path] = ()
    workload: Path | None = None
    queries: Sequence[Path] = ()
    target: str | None = None
    rows: int = 10_000
    full: bool = False


@dataclass(frozen=True)
class _Evidence:
    origin: str
    schema: Schema
    workloads: dict[str, TableWorkload]
    audit: AuditResult | None
    samples: list[TableSample] = field(default_factory=list)
    nodes: int | None = None


def assess(
    request: Request,
    directory: Path,
    prompt: Prompt | None = None,
    notify: Callable[[str], None] = lambda _: None,
    watch: Callable[[Progress | None], None] = lambda _: None,
) -> AssessResult:
    if bool(request.source) == bool(request.schema):
        raise InputError("Give either --source URL, to read a cluster, or --schema FILE, to work from files alone.")
    if request.full and not request.source:
        raise InputError("--full measures the rows of a cluster, so it needs --source.")
    source, target = _endpoint("--source", request.source), _endpoint("--target", request.target)
    workload = load_workload(request.workload)
    account = account_of(workload, target)
    nodetool = read_nodetool(request.tablestats)
    if source:
        evidence = _from_cluster(request, source, workload, account.quotas, directory, prompt, notify, watch)
    else:
        evidence = _from_files(request, workload, account.quotas)

    schema, samples = evidence.schema, _usable(evidence.samples)
    stats, notes = footprints(nodetool, schema, workload, evidence.nodes)
    tables = {table.full_name: table for table in schema.tables()}
    on_target = target_schema(schema, account.quotas)
    assessment = Assessment(
        schema,
        [
            Capacity(table, evidence.workloads.get(name, TableWorkload()), samples.get(name), stats.get(name))
            for name, table in tables.items()
        ],
        {f"{home}.{name}": table for home, each in on_target.items() for name, table in each.tables.items()},
        account,
        workload,
        [*check_schema(schema, account.quotas), *(evidence.audit.findings if evidence.audit else ())],
        notes + (evidence.audit.notes if evidence.audit else []),
    )
    result = AssessResult(assessment, evidence.origin, evidence.audit, _errors(evidence.samples))
    _write(result, directory / REPORT, render_report(result))
    _write(result, directory / "target.cql", target_cql(on_target))
    _write(result, directory / "target.tf", terraform(on_target))
    _write_playbooks(result, directory / "playbooks", source, target, request.workload)
    return result


def assess_playbook(migration: Migration) -> AssessResult:
    """The playbook's tables after its skips and transforms. Writes the report, and no other file but samples."""
    from migrate.assess.planned import planned_findings, planned_schema
    from migrate.steps.sample import sample

    playbook, plans = migration.playbook, migration.plans
    workload = load_workload(playbook.workload)
    account = account_of(workload, playbook.target)
    workloads = table_workloads(workload, Schema({playbook.keyspace: migration.keyspace}), playbook.keyspace)
    schema = planned_schema(playbook, migration.keyspace, plans)
    sampled = sample(migration).tables
    samples = _usable(sampled)
    assessment = Assessment(
        schema,
        [
            Capacity(plan.source, workloads.get(plan.name, TableWorkload()), samples.get(plan.name), mode=plan.mode)
            for plan in plans
        ],
        {plan.name: plan.target for plan in plans},
        account,
        workload,
        planned_findings(playbook, schema, plans, account.quotas),
        ["This covers the playbook's tables, after its skips and transforms. `audit` checks the application's CQL."],
        playbook.write_units,
    )
    result = AssessResult(assessment, _describe(migration.source), None, _errors(sampled))
    _write(result, migration.directory / REPORT, render_report(result))
    return result


def _from_files(request: Request, workload: Workload, quotas: Quotas) -> _Evidence:
    schema = only_keyspace(load_schema(request.schema, request.keyspace), request.keyspace)
    more = f" and {len(request.schema) - 1} more" if len(request.schema) > 1 else ""
    workloads = table_workloads(workload, schema, request.keyspace)
    return _Evidence(f"{request.schema[0].name}{more}", schema, workloads, _audit(request, schema, quotas))


def _from_cluster(
    request: Request,
    source: Endpoint,
    workload: Workload,
    quotas: Quotas,
    directory: Path,
    prompt: Prompt | None,
    notify: Callable[[str], None],
    watch: Callable[[Progress | None], None],
) -> _Evidence:
    from migrate.cluster.inventory import inventory
    from migrate.cluster.login import find_login
    from migrate.cluster.session import Session
    from migrate.steps.context import Migration
    from migrate.steps.sample import sample

    with Session(find_login(source, "source", prompt), "source") as session:
        schema = inventory(session, request.keyspace)
        if not schema.keyspaces:
            raise InputError(f"{source} has no keyspace but its own, so there is nothing to assess.")
        workloads = table_workloads(workload, schema, request.keyspace)
        audit = _audit(request, schema, quotas, session)
        samples: list[TableSample] = []
        for keyspace in (each for each in schema.keyspaces.values() if each.tables):
            playbook = Playbook(source=source, keyspace=keyspace.name)
            with Migration(playbook, directory, prompt, notify, watch) as migration:
                migration.source, migration.keyspace = session, keyspace  # one login, and one view of the schema
                samples += sample(migration, rows=request.rows, full=request.full).tables
        return _Evidence(_describe(session), schema, workloads, audit, samples, len(session.members))


def _audit(request: Request, schema: Schema, quotas: Quotas, session: Session | None = None) -> AuditResult | None:
    if not request.queries and session is None:
        return None
    from migrate.steps.audit import audit

    return audit(request.queries, schema, session, keyspace=request.keyspace, quotas=quotas)


def _endpoint(flag: str, url: str | None) -> Endpoint | None:
    try:
        return Endpoint.parse(url) if url else None
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _describe(session: Session) -> str:
    version = session.local["release_version"]
    return f"{session.site.cluster_name} (Cassandra {version}, {counted(len(session.members), 'node')})"


def _usable(samples: Iterable[TableSample]) -> dict[str, TableSample]:
    return {sample.name: sample for sample in samples if not sample.errors}


def _errors(samples: Iterable[TableSample]) -> list[str]:
    return [error for sample in samples for error in sample.errors]


def _write_playbooks(
    result: AssessResult, folder: Path, source: Endpoint | None, target: Endpoint | None, workload: Path | None
) -> None:
    by_table: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in result.assessment.findings:
        by_table[finding.table].append(finding)
    for keyspace in result.assessment.schema.keyspaces.values():
        path = folder / f"{file_name(keyspace.name)}.yaml"
        if path.is_file() and not is_unedited(path.read_bytes()):
            result.kept.append(path)
        else:
            _write(result, path, starter_playbook(keyspace, by_table, source, target, workload))


def _write(result: AssessResult, path: Path, text: str) -> None:
    with replacing(path, durable=False) as file:
        file.write(text.encode(errors="replace"))
    result.files.append(path)
