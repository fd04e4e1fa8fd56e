"""The `undo` command."""

import sys
from typing import Annotated

import typer

from migrate.cli.options import PlaybookOptions, Workers, WriteUnits, moves_rows


@moves_rows
def undo(
    options: PlaybookOptions,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    write_units: WriteUnits = None,
    workers: Workers = None,
) -> None:
    """Put back the rows that were last deleted or overwritten.

    It takes back one pass of sync, a repair, a rollback or reset, from the rows that were saved in --dir. A value that
    has changed again since is left as it is. Run it again to take back the pass before.

    \b
    Example:
      keyspaces-migrate undo shop.yaml --yes
    """
    with options.migration(write_units=write_units, workers=workers) as migration:
        from migrate.report.undo import show_undo
        from migrate.steps.undo import undo

        def confirm(what: str) -> bool:
            migration.notify(what)
            return yes or (sys.stdin.isatty() and typer.confirm("Put them back?", err=True))

        options.finish(undo(migration, confirm), show_undo)
