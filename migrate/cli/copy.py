"""The `copy` command."""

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
    share,
)


@moves_rows
def copy(
    options: PlaybookOptions,
    write_units: WriteUnits = None,
    read_units: ReadUnits = None,
    workers: Workers = None,
    fraction: Annotated[
        float,
        Option(metavar="SHARE", callback=share, help="A pilot: copy this share, such as 0.01.", show_default=False),
    ] = 1,
    engine: EngineOption = None,
    reverse: Reverse = False,
) -> None:
    """Copy the rows, keeping each cell's expiry.

    Waits until the tables are ACTIVE, then writes at LOCAL_QUORUM. Rows that the target cannot hold go to a rejects
    file. After an interrupt or a crash, the same command carries on, and tries earlier rejects again.

    \b
    Example:
      keyspaces-migrate copy shop.yaml --write-units 20000
      keyspaces-migrate copy shop.yaml --fraction 0.01
    """
    with options.migration(
        step="migrate.steps.copy",
        write_units=write_units,
        read_units=read_units,
        workers=workers,
        engine=engine,
        reverse=reverse,
    ) as migration:
        from migrate.report.copy import show_copy
        from migrate.steps.copy import copy

        if reverse:
            from migrate.steps.rollback import copy_reverse

            options.finish(copy_reverse(migration), show_copy)
        options.finish(copy(migration, fraction=fraction), show_copy)
