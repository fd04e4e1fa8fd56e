"""The `follow` command."""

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
    print_json,
)


@moves_rows
def follow(
    options: PlaybookOptions,
    until_ready: Annotated[bool, Option("--until-ready", help="End as soon as a cut-over could begin.")] = False,
    remove_readers: Annotated[
        bool, Option("--remove-readers", help="Give up following: stop the readers, and remove their files.")
    ] = False,
    write_units: WriteUnits = None,
    read_units: ReadUnits = None,
    workers: Workers = None,
    engine: EngineOption = None,
    reverse: Reverse = False,
) -> None:
    """Copy, apply changes as they come, and verify, until cut over.

    It reads the keys of changed rows from each node's commit log, as the playbook's `follow:` section says. Once it is
    ready, `cutover --within` in another terminal stops writes for only seconds. If it is stopped or killed, the same
    command carries on without a scan.

    With --reverse it carries changes back after a cut-over, and takes their keys from Keyspaces' change streams.

    \b
    Example:
      keyspaces-migrate follow shop.yaml
    """
    with options.migration(
        write_units=write_units, read_units=read_units, workers=workers, engine=engine, reverse=reverse
    ) as migration:
        from migrate.report.console import say
        from migrate.report.follow import show_follow
        from migrate.steps import follow as steps

        if not remove_readers:
            step = steps.follow_reverse if reverse else steps.follow
            options.finish(step(migration, until_ready=until_ready), show_follow)
        (steps.stop_following_reverse if reverse else steps.stop_following)(migration)
        if options.json:
            print_json({"readers_removed": True})
        elif reverse:
            say("The streams that `follow --reverse` turned on are off. If you run it again, it begins with a scan.")
        else:
            say("No reader is left on the nodes. A later `follow` begins with a scan of every table.")
