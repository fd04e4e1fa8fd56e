"""The `replay` command: sends a full query log to a target with its timing, and reports how the target took it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop

from migrate.cluster import channel
from migrate.cluster.inventory import inventory, table_ids
from migrate.cluster.login import Prompt, find_login
from migrate.cluster.pool import ConnectionPool
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.cql.kernels import load_kernels
from migrate.cql.schema import Schema
from migrate.errors import IncompleteError, InputError, MigrateError
from migrate.formatting import duration
from migrate.querylog.log import QueryLog
from migrate.rehearsal.protocol.replies import REHEARSAL_OPTION
from migrate.replay.comparison import ReadComparer
from migrate.replay.destination import Destination, check_scratch_name
from migrate.replay.outcomes import Outcomes
from migrate.replay.sender import BLOCK_BYTES, Replayer
from migrate.results.replay import ReplayResult
from migrate.wire.connection import CONNECT_SECONDS
from migrate.wire.frames import Opcode
from migrate.wire.messages import RequestError

_PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class ReplayOptions:
    """The command's flags. `target` and `source` are URLs."""

    paths: Sequence[Path]
    target: str
    source: str | None = None
    speed: float = 1
    keyspace: str | None = None
    scratch_keyspace: str | None = None
    show_values: bool = False


def replay(
    options: ReplayOptions, prompt: Prompt | None = None, notify: Callable[[str], None] = lambda _: None
) -> ReplayResult:
    """Replay the logs. One that is interrupted, or that loses its target, returns what it has counted so far."""
    if not options.speed > 0:
        raise InputError("--speed is above 0: 1 keeps the logged pace, 2 doubles it, and inf does not wait at all.")
    if options.scratch_keyspace is not None:
        check_scratch_name(options.scratch_keyspace)
    endpoints = Endpoint.parse(options.target), Endpoint.parse(options.source) if options.source else None
    log = QueryLog(options.paths, BLOCK_BYTES)
    result = ReplayResult(Outcomes(), options.speed, bool(options.source), log.unread)
    with ExitStack() as stack:
        target = stack.enter_context(Session(find_login(endpoints[0], "target", prompt), "target"))
        source = endpoints[1] and stack.enter_context(Session(find_login(endpoints[1], "source", prompt), "source"))
        _check_scratch_exists(target, options.scratch_keyspace)
        schema = inventory(source, options.keyspace) if source else Schema()
        if source and not options.scratch_keyspace:
            _check_apart(target, source, schema)
        load_kernels()
        try:
            uvloop.run(_run(options, log, _pool(target), _pool(source) if source else None, schema, result, notify))
        except KeyboardInterrupt:
            result.is_interrupted = True
        except ExceptionGroup as group:
            error = group.exceptions[0]
            if not isinstance(error, MigrateError) or isinstance(error, InputError):
                raise error from None
            result.errors.append(str(error))
    return result


def _check_scratch_exists(target: Session, name: str | None) -> None:
    if name and not target.query("SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = %s", [name]):
        raise InputError(
            f"The target has no keyspace {name}. `create` and `copy` with `--target-keyspace {name}` make and fill it."
        )


def _check_apart(target: Session, source: Session, schema: Schema) -> None:
    """A rehearsal target shows the table ids of the cluster behind it."""
    if target.capabilities.managed:
        is_same = any(table_ids(target, name).items() & table_ids(source, name).items() for name in schema.keyspaces)
    else:
        is_same = bool({node.host_id for node in target.members} & {node.host_id for node in source.members})
    if is_same:
        raise InputError(
            f"The target is the source itself: {target.endpoint} leads to the same tables, so nothing was sent. Name "
            "another cluster, or give `rehearse` a --backend that is not the source."
        )


def _pool(session: Session) -> ConnectionPool:
    """Protocol v5 would add only the cost of its checksums."""
    return ConnectionPool(replace(session.cluster_info, protocol=min(session.protocol, 4)), CONNECT_SECONDS)


async def _run(
    options: ReplayOptions,
    log: QueryLog,
    target: ConnectionPool,
    source: ConnectionPool | None,
    schema: Schema,
    result: ReplayResult,
    notify: Callable[[str], None],
) -> None:
    said_at = time.monotonic()

    def progress() -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= _PROGRESS_SECONDS:
            said_at = time.monotonic()
            notify(f"{duration(result.outcomes.logged_seconds)} of the log replayed: {result.tally}")

    try:
        await target.connect(CONNECT_SECONDS)
        destination = Destination(await _is_rehearsal(target), options.scratch_keyspace, options.keyspace)
        if not destination.takes_writes:
            notify("Sending only the reads. Writes go only to the rehearsal target, or to a --scratch-keyspace.")
        comparer = ReadComparer(source, target, schema, options.show_values) if source else None
        await Replayer(target, destination, result.outcomes, comparer, options.show_values).run(
            log, options.speed, progress
        )
        if comparer:
            await comparer.look_again()
            result.unconfirmed = comparer.unconfirmed
            if comparer.source_error is not None:
                result.errors.append(
                    f"Some reads failed on the source, with the error code {comparer.source_error:#06x}, and were not "
                    "compared. Check that it is up and that its login may SELECT from these tables."
                )
    finally:
        for pool in filter(None, (target, source)):
            pool.close()


async def _is_rehearsal(target: ConnectionPool) -> bool:
    """Ask every host, since a URL can list several and an address proves nothing."""
    if not target.cluster_info.capabilities.managed:
        return False
    try:
        await target.connection()
        replies = [await each.request(Opcode.OPTIONS, b"") for each in target.open_connections().values()]
    except RequestError as error:
        raise IncompleteError(f"Cannot reach the target: {error}.") from None
    if len(replies) < len(set(target.cluster_info.nodes)):
        return False
    return all(each.opcode == Opcode.SUPPORTED and REHEARSAL_OPTION in channel.decode(each).options for each in replies)
