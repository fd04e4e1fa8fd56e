"""The `status` and `pace` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from migrate.cli.options import DEFAULT_DIRECTORY, Directory, Json, Report, finish

_MOST = 10**12

Keyspace = Annotated[str | None, Option(metavar="NAME", help="Only this keyspace, if the directory has several.")]
Playbook = Annotated[
    Path | None, Argument(metavar="PLAYBOOK", help="Only this playbook's keyspace.", show_default=False)
]


def _chosen(playbook: Path | None, keyspace: str | None) -> str | None:
    if keyspace or not playbook:
        return keyspace
    from migrate.config.playbook import load_playbook

    return load_playbook(playbook, source="cassandra://unused").keyspace  # the file may leave its source to a flag


def status(
    playbook: Playbook = None,
    workspace: Directory = DEFAULT_DIRECTORY,
    keyspace: Keyspace = None,
    report: Report = False,
    json: Json = False,
) -> None:
    """Show the progress of a run, during it or afterwards.

    It gives each table's state, history and next step, the last error and the latest events. It asks no cluster.

    \b
    Example:
      keyspaces-migrate status --dir migration
    """
    from migrate.report.status import show_status
    from migrate.steps.status import status

    result = status(workspace, _chosen(playbook, keyspace))
    if report:
        from migrate.steps.html_report import report_on_status

        result = replace(result, reports=[report_on_status(workspace, each) for each in result.keyspaces])
    finish(result, show_status, workspace, as_json=json)


def pace(
    playbook: Playbook = None,
    write_units: Annotated[int | None, Option(metavar="N", min=1, help="The new budget, a second.")] = None,
    rows_per_second: Annotated[
        int | None, Option(metavar="N", min=1, max=_MOST, help="The new limit on reads of the source.")
    ] = None,
    concurrent_scans: Annotated[
        int | None, Option(metavar="N", min=1, max=_MOST, help="Scans of the source at one time.")
    ] = None,
    max_read_latency_ms: Annotated[
        int | None, Option(metavar="N", min=1, max=_MOST, help="Slow down while the source's reads take longer.")
    ] = None,
    pause: Annotated[bool | None, Option("--pause/--resume", help="Hold all reads and writes, or go on.")] = None,
    workspace: Directory = DEFAULT_DIRECTORY,
    keyspace: Keyspace = None,
    json: Json = False,
) -> None:
    """Change the rate of a running copy, or pause it.

    \b
    Example:
      keyspaces-migrate pace --write-units 5000
      keyspaces-migrate pace --rows-per-second 2000 --concurrent-scans 2
      keyspaces-migrate pace --pause
    """
    if pause is None and not (write_units or rows_per_second or concurrent_scans or max_read_latency_ms):
        raise BadParameter("give a limit such as --write-units N or --rows-per-second N, or --pause or --resume.")
    from migrate.report.status import show_status
    from migrate.steps.status import pace

    finish(
        pace(
            workspace,
            _chosen(playbook, keyspace),
            paused=pause,
            write_units=write_units,
            rows_per_second=rows_per_second,
            concurrent_scans=concurrent_scans,
            max_read_latency_ms=max_read_latency_ms,
        ),
        show_status,
        workspace,
        as_json=json,
    )
