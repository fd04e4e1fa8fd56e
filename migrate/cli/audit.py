"""The `audit` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from migrate.cli.assess import QueryLog, SeveralValues, ShowValues
from migrate.cli.options import DEFAULT_DIRECTORY, Json, Source, finish, password_prompt
from migrate.errors import InputError


class SeveralLogs(SeveralValues):
    flags = ("--query-log",)  # after any other flag's value, a path is one to audit


def audit(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="CQL scripts, source files, or folders of them.", show_default=False),
    ] = None,
    schema: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The schema, as a file or a folder. Repeatable.")
    ] = None,
    source: Source = None,
    query_log: QueryLog = None,
    show_values: ShowValues = False,
    keyspace: Annotated[str | None, Option(metavar="NAME", help="The keyspace that the application uses.")] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Files or folders to leave out, as in .gitignore. Repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Report only the findings that this baseline does not list.")
    ] = None,
    write_baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Accept every present finding, by writing it to this baseline.")
    ] = None,
    sarif: Annotated[Path | None, Option(metavar="FILE", help="Also write the findings as SARIF 2.1.0.")] = None,
    json: Json = False,
) -> None:
    """Find the application's CQL that Keyspaces refuses.

    Reads scripts, the strings in source code and configuration, and with --source the cluster's prepared statements.
    With a schema it also finds queries that need an index or a view. A full query log shows which real requests
    would be refused, and what they cost. Changes nothing.

    \b
    Example:
      keyspaces-migrate audit src/ --schema schema.cql
      keyspaces-migrate audit . --baseline audit-baseline.json --sarif audit.sarif
      keyspaces-migrate audit --query-log logs/ --schema schema.cql
      keyspaces-migrate audit --source cassandra://cass-1 --keyspace shop
    """
    if not (paths or source or query_log):
        raise InputError(
            "Name the files or folders to audit, or give --query-log PATH, or --source URL for prepared statements."
        )
    if baseline and write_baseline:
        raise InputError("Give --baseline to use a baseline, or --write-baseline to make one, but not both.")
    from migrate.assess.audit import baseline as baselines
    from migrate.config.did_you_mean import did_you_mean
    from migrate.cql.catalog import load_schema
    from migrate.cql.schema import PLACEHOLDER_KEYSPACE
    from migrate.report.audit import show_audit
    from migrate.report.console import note
    from migrate.report.sarif import sarif_text
    from migrate.steps.audit import audit, with_baseline

    accepted = baselines.Baseline(baseline) if baseline else None
    known = load_schema(schema) if schema else None
    if known:
        if keyspace and known.keyspaces.keys().isdisjoint([keyspace, PLACEHOLDER_KEYSPACE]):
            raise InputError(f"The schema has no keyspace {keyspace}. {did_you_mean(keyspace, list(known.keyspaces))}")
        for problem in known.problems:
            if not problem.is_prose:
                note(f"{problem.file}:{problem.line}: {problem.message} The schema may lack what it defines.")
    with ExitStack() as stack:
        session = None
        if source:
            from migrate.cluster.login import find_login
            from migrate.cluster.session import Session
            from migrate.config.endpoint import Endpoint

            login = find_login(Endpoint.parse(source), "source", password_prompt())
            session = stack.enter_context(Session(login, "source"))
        result = audit(
            paths or [],
            known,
            session,
            keyspace=keyspace,
            exclude=exclude or (),
            query_log=query_log or (),
            show_values=show_values,
        )
    if write_baseline and not result.errors:
        baselines.write_baseline(write_baseline, result.findings)
        accepted = baselines.Baseline(write_baseline)
    if accepted:
        result = with_baseline(result, accepted)
    if sarif:
        baselines.write_output(sarif, sarif_text(result))
    finish(result, lambda result, _: show_audit(result), DEFAULT_DIRECTORY, as_json=json)
