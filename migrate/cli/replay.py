"""The `replay` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from migrate.cli.assess import ShowValues
from migrate.cli.options import DEFAULT_DIRECTORY, Json, finish, password_prompt


def replay(
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="Full query logs: folders or .cq4 files.", show_default=False)
    ],
    target: Annotated[str, Option(metavar="URL", help="Where to send the requests.", show_default=False)],
    source: Annotated[
        str | None, Option(metavar="URL", help="Compare the answers of reads with this cluster's. It is only read.")
    ] = None,
    speed: Annotated[float, Option(metavar="N", help="Times the logged pace; inf does not wait.")] = 1,
    keyspace: Annotated[str | None, Option(metavar="NAME", help="Only the requests to this keyspace.")] = None,
    scratch_keyspace: Annotated[
        str | None,
        Option(metavar="NAME", help="Send every request, writes too, to this keyspace. Its name must contain scratch."),
    ] = None,
    show_values: ShowValues = False,
    json: Json = False,
) -> None:
    """Send a full query log to a target, with its timing.

    Reports refusals, throttles and latency by statement. Writes are sent only to the rehearsal target or to a scratch
    keyspace. Exits with 1 if a request did not succeed or a read differs.

    \b
    Example:
      keyspaces-migrate replay logs/ --target "$REHEARSAL_URL" --speed 4
      keyspaces-migrate replay logs/ --target keyspaces://us-east-2 --source cassandra://cass-1
    """
    from migrate.report.console import note
    from migrate.report.replay import show_replay
    from migrate.steps.replay import ReplayOptions, replay

    options = ReplayOptions(paths, target, source, speed, keyspace, scratch_keyspace, show_values)
    result = replay(options, password_prompt(), note)
    finish(result, lambda result, _: show_replay(result), DEFAULT_DIRECTORY, as_json=json)
