"""The `cutover` command."""

from typing import Annotated, Any

from typer import BadParameter, Option

from migrate.cli.options import (
    EngineOption,
    PlaybookOptions,
    ReadUnits,
    Reverse,
    Workers,
    moves_rows,
    password_prompt,
    print_json,
)


@moves_rows
def cutover(
    options: PlaybookOptions,
    within: Annotated[
        float | None,
        Option(
            metavar="SECONDS", min=1, max=86_400 * 7, help="Stop the writers through the hooks, for at most this long."
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Do every check, but record nothing and do not switch.")] = False,
    accept_rejected: Annotated[
        bool, Option("--accept-rejected", help="Go ahead without the rows in the rejects files.")
    ] = False,
    accept_conflicts: Annotated[
        bool, Option("--accept-conflicts", help="With --reverse: keep the rows that changed on the source as they are.")
    ] = False,
    ignored: Annotated[
        list[str] | None, Option("--ignore-table", metavar="NAME", help="A table that only the target has. Repeatable.")
    ] = None,
    accept_unreachable: Annotated[
        bool, Option("--accept-unreachable", help="Go ahead though some of the source's nodes cannot be asked.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Take back a go, because the application did not move.")] = False,
    unchecked: Annotated[
        bool, Option("--unchecked", help="Record a cut-over that has already happened, and check nothing.")
    ] = False,
    switched: Annotated[
        bool, Option("--switched", help="Say that you have switched the application, after its hook did not.")
    ] = False,
    yes: Annotated[
        bool, Option("--yes", help="With --undo: give up what the application wrote to the target.")
    ] = False,
    read_units: ReadUnits = None,
    workers: Workers = None,
    engine: EngineOption = None,
    reverse: Reverse = False,
) -> None:
    """Go or no-go: verify afresh, and record the cut-over.

    A go needs the same tables and rows on both sides, and a source that took no write during the check. It is recorded
    on the target too, so no command from any folder writes to those tables there. With --table, tables move in waves.

    With --within it runs the `freeze` hook, and then `switch` after a go or else `unfreeze`. It refuses before it stops
    anything if the freeze would not fit. Tables that `follow` has verified need no scan, so their freeze takes seconds.

    \b
    Example:
      keyspaces-migrate cutover shop.yaml
      keyspaces-migrate cutover shop.yaml --within 5
      keyspaces-migrate cutover shop.yaml --table orders
    """
    if undo and (unchecked or switched):
        raise BadParameter(f"--undo and --{'unchecked' if unchecked else 'switched'} are opposites. Give one of them.")
    if (within or dry_run) and (undo or unchecked or switched):
        raise BadParameter("--within and --dry-run do not go with --undo, --unchecked or --switched.")
    with options.migration(read_units=read_units, workers=workers, engine=engine, reverse=reverse or undo) as migration:
        from migrate.report.console import say
        from migrate.report.cutover import show_cutover
        from migrate.steps import cutover as steps
        from migrate.steps.shared.freeze import confirm_switch

        on_source = undo != reverse
        if switched:
            freeze = confirm_switch(migration)
            tables, on_source = freeze.tables, freeze.backwards
        elif undo:
            tables = steps.undo_rollback(migration) if reverse else steps.undo_cutover(migration, yes=yes)
        elif unchecked:
            tables = steps.record_rollback(migration, yes=yes) if reverse else steps.record_cutover(migration)
        else:
            flags: dict[str, Any] = {"accept_rejected": accept_rejected, "ignored": ignored or ()}
            flags |= {"within": within, "dry_run": dry_run, "confirm": _ask if password_prompt() else None}
            if reverse:
                options.finish(steps.roll_back(migration, accept_conflicts=accept_conflicts, **flags), show_cutover)
            options.finish(steps.cutover(migration, accept_unreachable=accept_unreachable, **flags), show_cutover)
        if options.json:
            print_json({"undone" if undo else "recorded": True, "changed_tables": tables})
        else:
            side = "source" if on_source else "target"
            say(f"It is on record that the application uses the {side} for {', '.join(tables)}.")


def _ask(request: str) -> None:
    from migrate.report.console import note

    note(f"{request} Then press Enter.", "bold")
    input()
