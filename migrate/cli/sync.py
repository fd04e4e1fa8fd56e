"""The `sync` command."""

from typing import Annotated

from typer import Option

from migrate.cli.options import (
    EngineOption,
    PlaybookOptions,
    ReadUnits,
    Reverse,
    Workers,
    WriteUnits,
    moves_rows,
)


@moves_rows
def sync(
    options: PlaybookOptions,
    once: Annotated[bool, Option("--once", help="One pass, as during the write freeze.")] = False,
    pause: Annotated[float, Option(metavar="SECONDS", min=0, help="Between passes.")] = 5,
    yes: Annotated[
        bool, Option("--yes", help="Let the first pass write what was held back, as after a TRUNCATE.")
    ] = False,
    write_units: WriteUnits = None,
    read_units: ReadUnits = None,
    workers: Workers = None,
    engine: EngineOption = None,
    reverse: Reverse = False,
) -> None:
    """Catch up on inserts, updates and deletes.

    Each pass scans the source and writes only what changed. It says how far behind the target is, and how long the
    write freeze should take. Without --once it runs until stopped.

    \b
    Example:
      keyspaces-migrate sync shop.yaml
      keyspaces-migrate sync shop.yaml --once
    """
    with options.migration(
        step="migrate.steps.sync",
        write_units=write_units,
        read_units=read_units,
        workers=workers,
        engine=engine,
        reverse=reverse,
    ) as migration:
        from contextlib import closing

        from migrate.report.console import note, show_errors
        from migrate.report.sync import notes, show_sync, summary
        from migrate.steps.shared.sync_events import announce_pass

        if reverse:
            from migrate.steps.rollback import sync_passes_reverse as sync_passes
            from migrate.steps.rollback import sync_reverse as sync
        else:
            from migrate.steps.sync import sync, sync_passes

        if once:
            options.finish(sync(migration, yes=yes), show_sync)
        with closing(sync_passes(migration, pause, yes=yes)) as passes:
            for result in passes:
                show_errors(result.errors)
                for line in (*notes(result), summary(result)):
                    note(line)
                announce_pass(migration.events, result)
