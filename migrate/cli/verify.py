"""The `verify` command."""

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
def verify(
    options: PlaybookOptions,
    repair: Annotated[bool, Option("--repair", help="Write missing rows and differing cells to the target.")] = False,
    delete_extra: Annotated[
        bool, Option("--delete-extra", help="With --repair: save, then delete, rows that the source lacks.")
    ] = False,
    yes: Annotated[
        bool, Option("--yes", help="Write what was held back, such as deletes of over 1% of a table.")
    ] = False,
    sample: Annotated[
        float | None, Option(metavar="SHARE", callback=share, help="A quick look at this share, such as 0.01.")
    ] = None,
    differences: Annotated[bool, Option("--differences", help="Only the keys that differed last time.")] = False,
    restart: Annotated[bool, Option("--restart", help="Do not resume an interrupted verification.")] = False,
    write_units: WriteUnits = None,
    read_units: ReadUnits = None,
    workers: Workers = None,
    engine: EngineOption = None,
    reverse: Reverse = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="With --reverse --repair --yes: replace rows changed on the source.")
    ] = False,
) -> None:
    """Compare the two sides, row by row.

    Finds missing and extra rows, changed cells and wrong expiries, and reads each one again before naming it.

    \b
    Example:
      keyspaces-migrate verify shop.yaml
      keyspaces-migrate verify shop.yaml --repair --delete-extra
    """
    with options.migration(
        step="migrate.steps.verify",
        write_units=write_units,
        read_units=read_units,
        workers=workers,
        engine=engine,
        reverse=reverse,
    ) as migration:
        from migrate.report.verify import show_verify
        from migrate.steps.verify import verify
        from migrate.verify.options import VerifyOptions

        request = VerifyOptions(repair, delete_extra, yes, sample, differences, restart, overwrite=overwrite)
        if reverse:
            from migrate.steps.rollback import verify_reverse

            options.finish(verify_reverse(migration, request), show_verify)
        options.finish(verify(migration, request), show_verify)
