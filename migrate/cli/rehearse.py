import signal
import time
from collections.abc import Mapping
from shlex import quote
from typing import Annotated, Any

from typer import Option

from migrate.cli.options import password_prompt, print_json
from migrate.keyspaces import limits

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DAY = 86_400


def _count(help: str, metavar: str = "N", most: int | None = None) -> Any:
    return Option(metavar=metavar, min=0, max=most, help=help)


def rehearse(
    backend: Annotated[
        str | None, Option(metavar="URL", help="The Cassandra that keeps the rows. Default: start a local node.")
    ] = None,
    port: Annotated[int, _count("The port on 127.0.0.1. 0 takes any free one.", most=65_535)] = 0,
    peers: Annotated[int, _count("How many peers system.peers lists.", most=100)] = 9,
    table_write_units: Annotated[
        int | None, _count("Write units a second for each table; 0 is no limit. Default: by the table's settings.")
    ] = None,
    table_read_units: Annotated[int | None, _count("The same for reads.")] = None,
    connection_requests: Annotated[
        int, _count("Requests a second for each connection; 0 is no limit.")
    ] = limits.CONNECTION_REQUESTS,
    ddl_seconds: Annotated[float, _count("How long each schema change takes.", "S", _DAY)] = 1,
    idle_seconds: Annotated[float, _count("Cut connections that are idle this long; 0 is never.", "S", _DAY)] = 350,
    token_seconds: Annotated[
        float | None, _count("Print temporary credentials, which expire after this long.", "S")
    ] = None,
    latency: Annotated[float, _count("Delay each reply by this many milliseconds.", "MS", 60_000)] = 0,
    discard: Annotated[bool, Option("--discard", help="Store no rows, to measure a client alone.")] = False,
    faults: Annotated[
        str | None,
        Option(metavar="SHARES", help="Fail a share of requests: 0.05, or by kind: throttle=0.02,lost_reply=0.001."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the choice of faults.")] = 0,
    json: Annotated[bool, Option("--json", help="Print one JSON line when ready, and one when stopped.")] = False,
) -> None:
    """Serve a local stand-in for Amazon Keyspaces, until stopped.

    It is a model built from the service's documentation: TLS, SigV4, asynchronous DDL, refusals, metering and
    throttling, in front of a real Cassandra. When it stops, it reports the units used and the statements refused.

    \b
    Example:
      keyspaces-migrate rehearse --port 9142 --table-write-units 2000 --faults 0.05
    """
    from migrate.rehearsal.auth import SERVICE_USER
    from migrate.rehearsal.options import Options
    from migrate.report.console import note
    from migrate.steps.rehearse import rehearse

    options = Options(
        port=port,
        peers=peers,
        table_write_units=table_write_units,
        table_read_units=table_read_units,
        connection_requests=connection_requests,
        ddl_seconds=ddl_seconds,
        idle_seconds=idle_seconds,
        latency_ms=latency,
        discard=discard,
        faults=faults,
        seed=seed,
    )
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with rehearse(backend, options, password_prompt(), note) as target:
        env = target.env if token_seconds is None else target.temporary_credentials(token_seconds)
        try:
            (print_json if json else _show_ready)({"target": target.url, "env": env, "user": SERVICE_USER})
            while True:
                time.sleep(1)  # a signal that lands on another thread does not wake this one
        except KeyboardInterrupt:
            (print_json if json else _show_totals)(target.stats())


def _interrupt(*_: object) -> None:
    """Once only, so that a second Ctrl-C cannot cut short the clearing up."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _show_ready(ready: Mapping[str, Any]) -> None:
    from migrate.report.console import say

    say("The rehearsal target is ready. Ctrl-C stops it.", "bold")
    say(f"\n  --target {quote(ready['target'])}\n\nThese dummy credentials log in to it:\n")
    for name, value in ready["env"].items():
        say(f"  export {name}={value}")
    if "AWS_SESSION_TOKEN" not in ready["env"]:
        say(f"\nSo does the user {ready['user']}, with that secret key as the password.")


def _show_totals(stats: Mapping[str, Any]) -> None:
    from migrate.report.console import say, table

    causes = ", ".join(f"{cause} {count:,}" for cause, count in stats["throttles_by_cause"].items() if count)
    say(f"\n{stats['write_units']:,} write units, {stats['read_units']:,} read units.", "bold")
    say(f"{stats['throttles']:,} throttles: {causes}." if causes else "Nothing was throttled.")
    if usage := [(name, *figures.values()) for name, figures in stats["tables"].items()]:
        table(("Table", "Writes", "Write units", "Reads", "Read units", "Throttles"), usage)
    if refused := [(each["count"], each["statement"], each["message"]) for each in stats["refused"]]:
        table(("Times", "Statement", "Why"), refused, "Refused")
    else:
        say("No statement was refused.")
