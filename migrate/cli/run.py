"""The `run` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from migrate.cli.options import (
    EngineOption,
    PlaybookOptions,
    Workers,
    moves_rows_and_reports,
    password_prompt,
    step_printer,
)
from migrate.errors import ExitCode, StoppedError


@moves_rows_and_reports
def run(
    options: PlaybookOptions,
    more: Annotated[
        list[Path] | None, Argument(metavar="MORE", help="More playbooks, to run side by side.", show_default=False)
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Save a plan of what would be done; change nothing.")] = False,
    plan: Annotated[Path | None, Option(metavar="FILE", help="Refuse to differ from this plan of a dry run.")] = None,
    again: Annotated[bool, Option("--again", help="Repeat the steps that are already done.")] = False,
    write_units: Annotated[
        int | None, Option(metavar="N", min=1, help="Write units a second over all tables and playbooks.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(metavar="USD", help="Pause once moving a keyspace has cost this much.")
    ] = None,
    workers: Workers = None,
    engine: EngineOption = None,
    at_once: Annotated[int, Option(metavar="N", min=1, help="Playbooks to run at one time.")] = 4,
) -> None:
    """Run a playbook's steps in order.

    By default they are assess, create, copy and verify. After an interrupt, the same command carries on from the step
    that stopped. Each run leaves a report.

    \b
    Example:
      keyspaces-migrate run shop.yaml --dry-run
      keyspaces-migrate run shop.yaml users.yaml --write-units 40000
      keyspaces-migrate run --source cassandra://cass-1 --target keyspaces://us-east-2 --keyspace shop
    """
    overrides: dict[str, Any] = {"max_cost": max_cost, "workers": workers, "engine": engine}
    flags: dict[str, Any] = {"dry_run": dry_run, "plan": plan, "again": again}
    if dry_run:  # It changes nothing, so it runs no hook.
        options = replace(options, monitored_as=None)
    if more:
        _run_several(options, more, overrides, flags | {"write_units": write_units, "at_once": at_once})
    with options.migration(write_units=write_units, **overrides) as migration:
        from migrate.report.run import show_run
        from migrate.steps.run import run

        options.finish(run(migration, **flags, on_step=step_printer(options.workspace, as_json=options.json)), show_run)


def _run_several(options: PlaybookOptions, more: list[Path], overrides: dict[str, Any], flags: dict[str, Any]) -> None:
    if options.keyspace or options.tables or options.target_keyspace:
        raise BadParameter("--keyspace, --table and --target-keyspace go with one playbook. Set them in each file.")
    playbooks = [replace(options, playbook=path).load(**overrides) for path in (options.playbook, *more)]
    from migrate.report.console import note
    from migrate.report.progress import ProgressLine
    from migrate.report.run import show_runs
    from migrate.steps.monitor import monitored
    from migrate.steps.run.parallel import run_in_parallel

    with options.serving_metrics() as metrics:
        result = run_in_parallel(
            playbooks,
            options.workspace,
            prompt=password_prompt(),
            notify=note,
            watch=ProgressLine(),
            on_step=step_printer(options.workspace, as_json=options.json),
            monitor=partial(monitored, command=options.monitored_as, metrics=metrics) if options.monitored_as else None,
            **flags,
        )
    if result.exit_code == ExitCode.INTERRUPTED:
        raise StoppedError("Stopped. Progress is saved, and the same command carries on.")
    options.finish(result, show_runs)
