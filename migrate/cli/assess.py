"""The `assess` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from migrate.cli.options import DEFAULT_DIRECTORY, Directory, Json, Source, finish, password_prompt

QueryLog = Annotated[
    list[Path] | None, Option("--query-log", metavar="PATH...", help="Full query logs: folders or .cq4 files.")
]
ShowValues = Annotated[
    bool, Option("--show-values", help="Show logged values, such as hot keys. They are hidden otherwise.")
]


class SeveralValues(TyperCommand):
    """Reads `--schema a b`, which is what a shell makes of a glob, as `--schema a --schema b`."""

    flags: tuple[str, ...] = ("--schema", "--tablestats", "--queries", "--query-log")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag in self.flags and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def assess(
    source: Source = None,
    schema: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Instead of a cluster: DESCRIBE dumps, scripts or folders.")
    ] = None,
    keyspace: Annotated[str | None, Option(metavar="NAME", help="Only this keyspace. Default: all.")] = None,
    tablestats: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Output of nodetool tablestats, and of info and status.")
    ] = None,
    workload: Annotated[
        Path | None, Option(metavar="FILE", help="YAML with request rates, and your own quotas and prices.")
    ] = None,
    queries: Annotated[
        list[Path] | None, Option(metavar="PATH...", help="The application's CQL files or source folders.")
    ] = None,
    query_log: QueryLog = None,
    show_values: ShowValues = False,
    observe: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0, max=86_400, help="Count the cluster's requests for this long. Default: 3."),
    ] = None,
    playbook: Annotated[
        Path | None, Option(metavar="FILE", help="Also read the commit logs, as this playbook's `follow` section says.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="URL", help="For its Region's prices and the playbooks. It is not contacted.")
    ] = None,
    rows: Annotated[int, Option(metavar="N", min=1, help="Rows to sample from each table of a cluster.")] = 10_000,
    full: Annotated[bool, Option("--full", help="Measure every row instead of a sample.")] = False,
    workspace: Directory = DEFAULT_DIRECTORY,
    json: Json = False,
) -> None:
    """Report what breaks, what it costs and how long it takes.

    Reads a cluster, or files alone, and changes nothing on any cluster. Writes report.html, target.cql, target.tf and
    a starter playbook for each keyspace. Exits with 1 if it finds blockers.

    \b
    Example:
      keyspaces-migrate assess --source cassandra://cass-1 --observe 600
      keyspaces-migrate assess --source cassandra://cass-1 --query-log logs/
      keyspaces-migrate assess --schema schema.cql --tablestats nodes/*.txt --queries src/
    """
    from migrate.report.assess import show_assess
    from migrate.report.console import note
    from migrate.report.progress import ProgressLine
    from migrate.steps.assess import AssessOptions, assess

    request = AssessOptions(
        source,
        schema or (),
        keyspace,
        tablestats or (),
        workload,
        queries or (),
        target,
        rows,
        full,
        query_log or (),
        observe,
        show_values,
        playbook,
    )
    finish(assess(request, workspace, password_prompt(), note, ProgressLine()), show_assess, workspace, as_json=json)
