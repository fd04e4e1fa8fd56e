"""The `assess` command: what a migration would break, what it would cost and how long it would take.

It writes the HTML report, the target's schema and a suggested playbook for each keyspace, and sends no write to any
cluster. The modules that need a cluster are imported inside functions, so that assessing files alone does not load the
driver or numpy.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from migrate.assess.account import AccountProfile, account_of
from migrate.assess.assessment import Assessment
from migrate.assess.existing_files import is_in_use, path_beside
from migrate.assess.footprint import footprints
from migrate.assess.nodetool import NodetoolOutput, read_nodetool
from migrate.assess.planned import acknowledgements, planned_findings, planned_schema
from migrate.assess.playbook_text import is_unedited, suggested_playbook_text
from migrate.assess.sampling.table_sample import TableSample
from migrate.assess.scope import only_keyspace, table_workloads
from migrate.assess.suggestion import PlaybookSuggestion
from migrate.assess.table_estimate import TableInputs
from migrate.assess.traffic.planned import schema_for_traffic
from migrate.assess.traffic.rates import MeasuredRates
from migrate.assess.traffic.summary import TrafficSummary
from migrate.assess.write_freeze import USUAL_WORKERS, ReadLimits
from migrate.config.choices import EngineName
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Playbook, load_playbook
from migrate.config.workload import TableWorkload, Workload, load_workload
from migrate.cql.catalog import load_schema
from migrate.cql.schema import Keyspace, Schema
from migrate.cql.statements import QualifiedName
from migrate.errors import InputError
from migrate.keyspaces.rules import Finding, Quotas, Severity, check_schema
from migrate.keyspaces.target import TargetKeyspace, target_cql, target_schema
from migrate.keyspaces.terraform import terraform
from migrate.plurals import counted, some_of
from migrate.report.html.page import is_of_playbook, render_report
from migrate.results.assess import AssessResult
from migrate.results.changes import Outlook
from migrate.results.traffic import TrafficReport
from migrate.state.directory import Workspace
from migrate.state.files import atomic_write, dated_file, file_name

if TYPE_CHECKING:
    from migrate.cluster.login import Prompt
    from migrate.cluster.session import Session
    from migrate.results.audit import AuditResult
    from migrate.state.live import Progress
    from migrate.steps.context import Migration

REPORT = "report.html"
_IN_USE, _EDITED = "a migration has begun in this --dir", "you have edited it"
_SPARK_WORKERS = 8


@dataclass(frozen=True)
class AssessOptions:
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
    query_log: Sequence[Path] = ()
    observe: float | None = None  # seconds; None takes a short look if nothing else gives the rates, and 0 takes none
    show_values: bool = False
    playbook: Path | None = None  # whose `follow` section says how to read the commit logs


@dataclass(frozen=True)
class _SchemaReview:
    """What the schema and the application's queries show, before any row is read."""

    origin: str
    schema: Schema
    findings: list[Finding]  # of the schema
    suggestions: list[PlaybookSuggestion]  # one for each keyspace, with the remedies for those findings
    workloads: dict[str, TableWorkload]
    audit: AuditResult | None
    traffic: TrafficSummary | None


@dataclass(frozen=True)
class _SourceSampler:
    """Samples tables on the source, through a session that is already open."""

    session: Session
    endpoint: Endpoint
    options: AssessOptions
    prompt: Prompt | None
    notify: Callable[[str], None]
    watch: Callable[[Progress | None], None]

    def sample(self, suggestion: PlaybookSuggestion, tables: Iterable[str], directory: Path) -> dict[str, TableSample]:
        """Measure these tables and their lookups, with the transforms that the suggestion has so far."""
        from migrate.steps.context import Migration
        from migrate.steps.sample import sample

        if not (names := tuple(tables)):
            return {}
        playbook = suggestion.playbook(self.endpoint).model_copy(update={"only_tables": names})
        with Migration(playbook, directory, self.prompt, self.notify, self.watch) as migration:
            migration.source = self.session  # Reuse the session, so that a password is asked for only once.
            migration.keyspace = suggestion.keyspace  # Reuse the schema too, in case it has changed since it was read.
            return {each.name: each for each in sample(migration, self.options.rows, self.options.full).tables}

    def sample_again(self, suggestion: PlaybookSuggestion, directory: Path) -> dict[str, TableSample]:
        """Measure again the tables whose rows needed a fix.

        The first sample's files are kept, as they name those rows.
        """
        if not (tables := suggestion.changed_by_last_round):
            return {}
        self.notify(f"Measuring {some_of(tables, 3)} again, with the transforms of the suggested playbook")
        with TemporaryDirectory(prefix=".remedied-", dir=directory / "samples") as scratch:
            return self.sample(suggestion, tables, Path(scratch))


def assess(
    options: AssessOptions,
    directory: Path | Workspace,
    prompt: Prompt | None = None,
    notify: Callable[[str], None] = lambda _: None,
    watch: Callable[[Progress | None], None] = lambda _: None,
) -> AssessResult:
    """Assess a live cluster or schema files, and write the report and the suggested files into `directory`."""
    if bool(options.source) == bool(options.schema):
        raise InputError("Give either --source URL, to read a cluster, or --schema FILE, to work from files alone.")
    if options.full and not options.source:
        raise InputError("--full measures the rows of a cluster, so it needs --source.")
    if (options.observe or options.playbook) and not options.source:
        raise InputError("--observe and --playbook measure the requests of a cluster, so they need --source.")
    if (options.observe or options.playbook) and options.query_log:
        raise InputError("--query-log gives the request rates, so leave out --observe and --playbook.")
    if options.observe is not None and not options.observe >= 0:
        raise InputError("--observe takes a number of seconds.")
    following = load_playbook(options.playbook, source=options.source) if options.playbook else None
    if following and not following.follow:
        raise InputError(f"{options.playbook} has no `follow` section, which says how to read the nodes' commit logs.")
    workspace = Workspace.of(directory)
    directory = workspace.path
    source, target = _endpoint("--source", options.source), _endpoint("--target", options.target)
    workload = load_workload(options.workload)
    account = account_of(workload, target)
    nodetool = read_nodetool(options.tablestats)
    with _connected(source, prompt) if source else nullcontext() as session:
        review = _review_schema(options, workload, account.quotas, session)
        sampler = _SourceSampler(session, source, options, prompt, notify, watch) if session and source else None
        rates = review.traffic.rates if review.traffic else None
        # This comes before the sample, whose reads the nodes would count too.
        if session and not rates and (following or _needs_look(options.observe, review, nodetool)):
            rates = _observe(session, review.schema, options.observe, following, notify)
        assessment, errors = _assess_with_remedies(review, rates, sampler, nodetool, account, workload, directory)

    suggestions = review.suggestions
    on_target = _on_target(suggestions, account.quotas)
    for suggestion in suggestions:
        with suppress(InputError):  # There is no playbook yet, or it cannot be read.
            playbook = load_playbook(_playbook_path(directory, suggestion))
            on_target[suggestion.keyspace.name].follow(
                playbook, {plan.short_name: plan.source.name for plan in suggestion.plans}
            )
    outlook = Outlook(
        {f"{home}.{name}": table for home, each in on_target.items() for name, table in each.tables.items()},
        [plan for each in suggestions for plan in each.plans],
        [finding for each in suggestions for finding in each.acknowledged],
        [finding for each in suggestions for finding in each.unresolved],
        suggested=True,
    )
    result = AssessResult(assessment, outlook, review.origin, review.audit, errors, traffic=_priced(review, assessment))
    _write(result, directory / REPORT, render_report(result))
    in_use = {each.keyspace.name for each in suggestions if is_in_use(workspace, each.keyspace)}
    for name, text in (("target.cql", target_cql(on_target)), ("target.tf", terraform(on_target))):
        _write_unless_kept(result, workspace, directory / name, text, _IN_USE if in_use else None)
    for suggestion in suggestions:
        path = _playbook_path(directory, suggestion)
        edited = _EDITED if path.is_file() and not is_unedited(path.read_bytes()) else None
        text = suggested_playbook_text(suggestion, source, target, options.workload)
        _write_unless_kept(result, workspace, path, text, _IN_USE if suggestion.keyspace.name in in_use else edited)
    return result


def _playbook_path(directory: Path, suggestion: PlaybookSuggestion) -> Path:
    return directory / "playbooks" / f"{file_name(suggestion.keyspace.name)}.yaml"


def _needs_look(seconds: float | None, review: _SchemaReview, nodetool: NodetoolOutput) -> bool:
    """A look of a few seconds is worth less than averages since the nodes started, or than the user's own figures."""
    if seconds is not None:
        return seconds > 0
    stated = (review.workloads.get(table.full_name, TableWorkload()) for table in review.schema.tables())
    return not nodetool.readings and any(None in (each.writes_per_second, each.reads_per_second) for each in stated)


def _observe(
    session: Session, schema: Schema, seconds: float | None, following: Playbook | None, notify: Callable[[str], None]
) -> MeasuredRates:
    """Read the nodes' counts, and then the commit logs if a playbook says how. Each is watched for `seconds`."""
    from migrate.assess.traffic.observation import SHORT_LOOK_SECONDS, observe

    if following and following.keyspace not in schema.keyspaces:
        raise InputError(
            f"{following.where('keyspace')}: {following.keyspace} is not a keyspace that is being assessed."
        )
    counts = observe(session, schema, seconds, notify)
    if not (following and following.follow):
        return counts
    from migrate.assess.traffic.written_keys import watch_writes, with_counted_reads

    keyspace = schema.keyspaces[following.keyspace]
    written = watch_writes(session, keyspace, following.follow, seconds or SHORT_LOOK_SECONDS, notify)
    return with_counted_reads(written, counts)


def _priced(review: _SchemaReview, assessment: Assessment) -> TrafficReport | None:
    if review.traffic is None:
        return None
    per_read = {
        each.table.full_name: each.read_units_per_read.value / (1 - each.workload.local_one_share / 2)
        for each in assessment.estimates
    }
    return TrafficReport(review.traffic, assessment.account.prices, assessment.account.peers, per_read)


def _assess_with_remedies(
    review: _SchemaReview,
    rates: MeasuredRates | None,
    sampler: _SourceSampler | None,
    nodetool: NodetoolOutput,
    account: AccountProfile,
    workload: Workload,
    directory: Path,
) -> tuple[Assessment, list[str]]:
    """Return the assessment, and the errors of the tables that could not be sampled.

    The findings describe the rows as they are today. The sizes and costs describe them as the suggested playbooks would
    write them.
    """
    schema, suggestions, audit = review.schema, review.suggestions, review.audit
    stats, notes = footprints(nodetool, schema, workload, len(sampler.session.members) if sampler else None)
    limits = ReadLimits(
        needs_extra_scan=_needs_extra_scan(sampler.session) if sampler else None,
        cannot_follow=_cannot_follow(sampler.session if sampler else None, schema.keyspaces.values()),
    )
    samples: dict[str, TableSample] = {}
    findings = [
        *review.findings,
        *(audit.findings if audit else ()),
        *(review.traffic.findings if review.traffic else ()),
    ]

    def assessed() -> Assessment:
        plans = [plan for each in suggestions for plan in each.plans]
        with_ttl = {f"{each.keyspace.name}.{name}" for each in suggestions for name in each.ttl_tables}
        inputs = TableInputs(
            review.workloads, _usable(samples.values()), stats, with_ttl, rates.tables if rates else {}
        )
        estimates = inputs.estimates(plans, schema.tables())
        return Assessment(schema, estimates, account, workload, findings, limits=limits, rates=rates)

    if sampler:
        for suggestion in suggestions:
            samples |= sampler.sample(suggestion, suggestion.keyspace.tables, directory)
    before = assessed().measured_findings
    for suggestion in suggestions:
        suggestion.adopt(before)
        tables = suggestion.keyspace.tables.values()
        expiring = (each for each in tables if each.full_name in samples and samples[each.full_name].expiring)
        suggestion.enable_ttl(QualifiedName(each.keyspace, each.name) for each in expiring)
        if sampler:
            samples |= sampler.sample_again(suggestion, directory)

    after = assessed()
    remaining = [each for each in after.measured_findings if each.severity is Severity.BLOCKER]
    for suggestion in suggestions:
        suggestion.leave(remaining)
    known = {(each.rule, each.object) for each in before}
    found = [*before, *(each for each in remaining if (each.rule, each.object) not in known)]
    notes += [*(audit.notes if audit else ()), *(note for each in suggestions for note in each.notes)]
    notes += _expiry_reads(samples.values())
    return replace(after, notes=notes, before_remedies=found), _errors(samples.values())


def assess_playbook(migration: Migration, report: Path | None = None) -> AssessResult:
    """Assess a playbook's tables after its skips and transforms. Only the report and the samples are written."""
    from migrate.aws.quotas import account_quotas
    from migrate.steps.sample import sample

    playbook, plans = migration.playbook, migration.plans
    playbook.require("workload", "target")
    acknowledged, workload = acknowledgements(playbook), load_workload(playbook.workload)
    account = account_of(workload, playbook.target, account_quotas(playbook.target) if playbook.target else None)
    source = Schema({playbook.keyspace: migration.keyspace})
    lookups = [*(plan.name for plan in plans), *(f"{playbook.keyspace}.{name}" for name in playbook.tables)]
    workloads = table_workloads(workload, source, playbook.keyspace, lookups)
    schema = planned_schema(playbook, migration.keyspace, plans)
    sampled = sample(migration).tables
    assessment = Assessment(
        schema,
        TableInputs(workloads, _usable(sampled)).estimates(plans),
        account,
        workload,
        planned_findings(playbook, migration.keyspace, plans, account.quotas),
        ["This covers the playbook's tables, after its skips and transforms."],
        playbook.write_units,
        acknowledged,
        _read_limits(migration),
        target_regions=playbook.regions,
        add_regions=playbook.add_regions,
    )
    outlook = Outlook({plan.name: plan.target for plan in plans}, plans, assessment.acknowledged)
    result = AssessResult(assessment, outlook, _describe(migration.source), None, _errors(sampled))
    path = report or migration.directory / REPORT
    if path.is_file() and not is_of_playbook(path):  # `assess` wrote it, and it has what only that command reads
        path = dated_file(migration.directory / "reports", f"{playbook.keyspace}-assessment", "html")
    _write(result, path, render_report(result))
    return result


def _read_limits(migration: Migration) -> ReadLimits:
    playbook = migration.playbook
    capacities = {
        plan.name: playbook.service_settings(plan.source.name, plan.short_name).capacity for plan in migration.plans
    }
    return ReadLimits(
        playbook.source_limits.rows_per_second,
        playbook.read_units,
        playbook.workers or (_SPARK_WORKERS if playbook.engine is EngineName.SPARK else USUAL_WORKERS),
        {name: each.read_units for name, each in capacities.items() if each and each.read_units},
        _needs_extra_scan(migration.source),
        _cannot_follow(migration.source, [migration.keyspace]),
    )


def _cannot_follow(source: Session | None, keyspaces: Iterable[Keyspace]) -> str | None:
    """Return why `follow` would refuse the source. Schema files do not show which product they came from."""
    not_durable = next((each.name for each in keyspaces if not each.durable_writes), None)
    if source is None and not_durable is None:
        return None
    from migrate.feeds.commit_log.refusals import durable_writes_problem, other_product_problem

    problem = other_product_problem(source) if source else None
    return problem or (not_durable and durable_writes_problem(not_durable))


def _needs_extra_scan(source: Session) -> bool:
    """Before 4.0, a node does not report how many writes it took, so only another scan shows that they stopped."""
    return source.release < (4,)


def _connected(source: Endpoint, prompt: Prompt | None) -> Session:
    from migrate.cluster.login import find_login
    from migrate.cluster.session import Session

    return Session(find_login(source, "source", prompt), "source")


def _review_schema(
    options: AssessOptions, workload: Workload, quotas: Quotas, session: Session | None
) -> _SchemaReview:
    origin, schema = _read_schema(options, session)
    # The log has the statements that are prepared and in use, with more about each.
    audit = _audit(options, schema, quotas, None if options.query_log else session)
    for keyspace in schema.keyspaces.values():
        for name, index in keyspace.indexes.items():
            if audit and index.full_name in audit.range_indexes:
                keyspace.indexes[name] = replace(index, ranges_only=True)
    findings = check_schema(schema, quotas)
    suggestions = [PlaybookSuggestion(keyspace, quotas) for keyspace in schema.keyspaces.values()]
    for suggestion in suggestions:
        suggestion.adopt(findings)
        suggestion.enable_ttl(audit.ttl_writes if audit else ())
    traffic = _audit_log(options, suggestions, quotas, _coordinators(session) if session else workload.nodes)
    for suggestion in suggestions:
        suggestion.enable_ttl(traffic.ttl_writes if traffic else ())
    lookups = (plan.name for each in suggestions for plan in each.plans)
    workloads = table_workloads(workload, schema, options.keyspace, lookups)
    return _SchemaReview(origin, schema, findings, suggestions, workloads, audit, traffic)


def _audit_log(
    options: AssessOptions, suggestions: Sequence[PlaybookSuggestion], quotas: Quotas, nodes: int | None
) -> TrafficSummary | None:
    if not options.query_log:
        return None
    from migrate.assess.traffic.auditor import audit_traffic
    from migrate.assess.traffic.plans import TargetTables

    target = TargetTables(schema_for_traffic(suggestions), quotas, turns_ttl_on=True)
    return audit_traffic(options.query_log, target, options.keyspace, nodes, options.show_values)


def _coordinators(session: Session) -> int:
    """An application sends its requests to the nodes of one data centre."""
    return sum(node.data_center == session.data_center for node in session.members)


def _read_schema(options: AssessOptions, session: Session | None) -> tuple[str, Schema]:
    """Return a description of where the schema comes from, and the schema."""
    if session is None:
        schema = only_keyspace(load_schema(options.schema, options.keyspace), options.keyspace)
        return some_of([path.name for path in options.schema], 1), schema
    from migrate.cluster.inventory import inventory

    schema = inventory(session, options.keyspace)
    if not schema.keyspaces:
        raise InputError(f"{session.endpoint} has only system keyspaces, so there is nothing to assess.")
    return _describe(session), schema


def _expiry_reads(samples: Iterable[TableSample]) -> list[str]:
    """Return a note on the reads by key that the copy makes beside its scan, if it makes any."""
    if not (reads := Counter({each.name: each.expiry_reads for each in samples if each.expiry_reads})):
        return []
    return [
        f"To recover hidden expiries, the copy makes about {counted(reads.total(), 'read')} by key on the source, "
        f"for {some_of([name for name, _ in reads.most_common()], 3)}. The copy's time does not include them."
    ]


def _on_target(suggestions: Sequence[PlaybookSuggestion], quotas: Quotas) -> dict[str, TargetKeyspace]:
    """Return the schema that the suggested playbooks would create."""
    on_target = target_schema(Schema({each.keyspace.name: each.created() for each in suggestions}), quotas)
    for suggestion in suggestions:
        lookups = {plan.short_name for plan in suggestion.plans if plan.source.name in suggestion.ttl_tables}
        on_target[suggestion.keyspace.name].ttl_on = suggestion.ttl_tables | lookups
        on_target[suggestion.keyspace.name].notes += [
            f"Changed by the playbook, in {plan.name}: {change.text}"
            for plan in suggestion.plans
            for change in plan.changes()
        ]
    return on_target


def _audit(
    options: AssessOptions, schema: Schema, quotas: Quotas, session: Session | None = None
) -> AuditResult | None:
    if not options.queries and session is None:
        return None
    from migrate.steps.audit import audit

    return audit(options.queries, schema, session, keyspace=options.keyspace, quotas=quotas)


def _endpoint(flag: str, url: str | None) -> Endpoint | None:
    try:
        return Endpoint.parse(url) if url else None
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _describe(session: Session) -> str:
    version = session.local["release_version"]
    return f"{session.cluster_info.cluster_name} (Cassandra {version}, {counted(len(session.members), 'node')})"


def _usable(samples: Iterable[TableSample]) -> dict[str, TableSample]:
    return {sample.name: sample for sample in samples if not sample.errors}


def _errors(samples: Iterable[TableSample]) -> list[str]:
    return [error for sample in samples for error in sample.errors]


def _write_unless_kept(
    result: AssessResult, workspace: Workspace, path: Path, text: str, reason_to_keep: str | None
) -> None:
    """Writes the file. If there is a reason to keep an earlier one, the new text goes beside it."""
    if not (reason_to_keep and path.is_file()):
        _write(result, path, text)
    elif (content := text.encode(errors="replace")) != path.read_bytes():
        beside = path_beside(path, content)
        _write(result, beside, text)
        result.kept.append(path)
        old, new = workspace.location(path), workspace.location(beside)
        result.kept_notes.append(f"Kept {old}, because {reason_to_keep}. The new suggestion is in {new}.")


def _write(result: AssessResult, path: Path, text: str) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(text.encode(errors="replace"))
    result.files.append(path)
