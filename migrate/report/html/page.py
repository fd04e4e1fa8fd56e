"""Renders the assessment's HTML report. Every value is escaped, so names and comments from a schema stay plain text."""

from collections import defaultdict
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from migrate.assess.assessment import TableAssessment
from migrate.assess.connections import PLANNED_REQUESTS
from migrate.assess.costs import COPY_UTILISATION, HOURS_A_MONTH
from migrate.assess.figure import Figure, figure
from migrate.cql.schema import Index, Schema, Table, View
from migrate.formatting import iso_time
from migrate.keyspaces.quotas import TARGET_UTILISATION
from migrate.keyspaces.rules import Finding, Severity, all_rules
from migrate.plurals import counted
from migrate.report.html.charts import histogram, share
from migrate.report.html.definitions import before_and_after
from migrate.results import wording
from migrate.results.assess import AssessResult
from migrate.state.files import DISK_BYTES_PER_ROW

_OF_PLAYBOOK = '<meta name="assessed" content="playbook">'


def is_of_playbook(report: Path) -> bool:
    """Whether a report was written as a step of a playbook, and not by the `assess` command."""
    with report.open("rb") as file:
        return _OF_PLAYBOOK.encode() in file.read(1_000)


def render_report(result: AssessResult) -> str:
    assessment = result.assessment
    findings: dict[str, list[Finding]] = defaultdict(list)
    for finding in assessment.findings:
        # A finding on a user type is listed under each table whose transforms fix it.
        keyspace = finding.object.rpartition(".")[0]
        for name in [finding.table] if finding.table else [f"{keyspace}.{each.table}" for each in finding.remedies]:
            findings[name].append(finding)
    tables = sorted(assessment.tables, key=lambda table: -table.monthly.on_demand.value)
    built_on = _built_on(assessment.schema)

    targets = result.outlook.targets

    def definitions(table: TableAssessment) -> Any:
        source = table.estimate.source or table.estimate.table
        return before_and_after(source, built_on[source.full_name], targets.get(table.name))

    return (
        environment()
        .get_template("page.html")
        .render(
            result=result,
            a=assessment,
            groups=result.by_rule,
            tables=tables,
            anchors={table.name: f"table-{place}" for place, table in enumerate(tables)},
            findings_of=findings,
            statuses={table.name: _status(targets.get(table.name), findings[table.name]) for table in tables},
            definitions=definitions,
            mark=Markup("" if result.outlook.suggested else _OF_PLAYBOOK),
            today=date.today(),
        )
    )


def _status(target: Table | None, findings: list[Finding]) -> str:
    """Return a table's worst severity. One that is left out because of a user type is blocked but has no finding."""
    if target is None:
        return Severity.BLOCKER
    return findings[0].severity if findings and findings[0].severity is not Severity.INFO else "clear"


def _built_on(schema: Schema) -> dict[str, list[Any]]:
    members = defaultdict(list)
    for keyspace in schema.keyspaces.values():
        built: list[Index | View] = [*keyspace.indexes.values(), *keyspace.views.values()]
        for member in built:
            members[f"{keyspace.name}.{member.table}"].append(member)
    return members


def _figure_filter(format_value: Any) -> Any:
    """Return a template filter that keeps columns narrow, with a dash for unknown and a sign for a lower bound."""

    def show(amount: Figure | float | None) -> str:
        amount = figure(amount)
        if amount.unknown:
            return Markup('<span class="unknown" title="The inputs do not tell">&ndash;</span>')
        text: str = format_value(amount.value)
        return f"\N{GREATER-THAN OR EQUAL TO}\N{NO-BREAK SPACE}{text}" if amount.at_least else text

    return show


def _prose(text: str) -> Markup:
    """Escape one of our own sentences, and show the text between backticks as code."""
    pieces = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in enumerate(pieces))


@cache
def environment() -> Environment:
    shared = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formatters = {"money": wording.money, "number": wording.number, "size": wording.size, "period": wording.period}
    shared.filters.update(
        {name: _figure_filter(format_value) for name, format_value in formatters.items()},
        counted=counted,
        iso_time=iso_time,
        prose=_prose,
    )
    shared.globals.update(
        words=formatters | {"route_freeze": wording.route_freeze},
        rules=all_rules(),
        histogram=histogram,
        share=share,
        at_least=partial(Figure, at_least=True),
        HOURS_A_MONTH=HOURS_A_MONTH,
        TARGET_UTILISATION=TARGET_UTILISATION,
        COPY_UTILISATION=COPY_UTILISATION,
        PLANNED_REQUESTS=PLANNED_REQUESTS,
        DISK_BYTES_PER_ROW=DISK_BYTES_PER_ROW,
    )
    return shared
