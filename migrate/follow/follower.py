"""`Follower`, which applies a feed's changes in a thread of its own while the caller copies, scans or cuts over."""

from __future__ import annotations

import asyncio
import math
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import pyarrow as pa
import uvloop

from migrate import clock
from migrate.engines.api import JobAssignment, Worker
from migrate.engines.background import in_background
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.coordinator.worker_connection import WorkerConnection
from migrate.engines.protocol import WorkerConfig
from migrate.engines.rpc import RpcConnection
from migrate.errors import IncompleteError, InputError, MigrateError
from migrate.feeds.api import Changes, Feed, Position
from migrate.follow.announcements import Announcer
from migrate.follow.applier import Applier
from migrate.follow.loops import QueueLoops
from migrate.follow.readiness import FeedDelay, FollowProgress
from migrate.follow.store import Checkpoint, FollowStore
from migrate.follow.tables import BacklogFile, FollowedTable
from migrate.load.gate import Gate
from migrate.load.transfer import Transfer
from migrate.monitoring.events import EventStream
from migrate.plan.table_plan import TablePlan
from migrate.state import live
from migrate.state.counts import Counts
from migrate.state.following import read_follow_status
from migrate.state.units import Receipt
from migrate.verify.task_kinds import FOLLOW, FOLLOW_REPAIR

T = TypeVar("T")

_MOST_KEYS_IN_MEMORY = 200_000  # over all tables
_MOST_KEYS_ON_DISK = 50_000_000  # of one table; beyond that, a scan is the cheaper way to find them again
_KEYS_PER_TAKE, _LOAD_BELOW_KEYS = 50_000, 10_000
_TAKE_SECONDS, _TICK_SECONDS, _WATCH_SECONDS, _COMPACT_SECONDS, _RETRY_SECONDS = 0.04, 0.5, 2, 10, 600
_CHECKPOINT_SECONDS, _CHECKPOINT_SECONDS_IN_S3 = 2, 10
_DRAIN_SECONDS = 10  # how long the writes in flight may take once the follower is stopping


class TablesChangedError(IncompleteError):
    """Something that the follower was set up from has changed, so it has to be set up again."""


@dataclass(frozen=True)
class Direction:
    """What differs between following the source and following the target."""

    backwards: bool
    applier: Callable[[Worker, FollowedTable, bool], Applier]  # for a table's statics if the flag is set, or its rows
    schema_change: Callable[[], str | None]  # blocks, and says what has changed since the tables were planned


@dataclass(frozen=True)
class _NoUnits:
    """The job of an assignment that exists only for its rate limit and its callbacks."""

    plan: TablePlan

    def start(self, worker: Worker) -> NoReturn:
        raise AssertionError("the follower has no work units")


class Follower:
    """Use it within `running`. Its public methods are for other threads, and raise whatever has ended the follower."""

    def __init__(
        self,
        transfer: Transfer,
        gate: Gate,
        feed: Feed,
        tables: Sequence[FollowedTable],
        direction: Direction,
        events: EventStream,
    ) -> None:
        self.transfer, self.gate, self.direction = transfer, gate, direction
        self.store = FollowStore(transfer.journal, backwards=direction.backwards)
        self.tables = {table.name: table for table in tables}
        self.changed: str | None = None  # why the follower has to be set up again
        self.pending_hints: list[str] = []  # as the feed last saw them
        self._feed, self._announcer = feed, Announcer(events, transfer.playbook)
        self._position: Position | None = None
        self._saved_position: Position | None = None
        self._complete_until, self._feed_problems = 0.0, list[str]()
        earlier = read_follow_status(transfer.journal)
        self._delay = FeedDelay(earlier.feed_delay_seconds if earlier else 0)
        self._query_seconds = 0.0
        self._refusals: dict[str, str] = {}  # why the gate no longer lets a table be written to
        self._loops: dict[str, list[QueueLoops]] = defaultdict(list)
        self._outputs: dict[tuple[str, str], list[pa.Table]] = defaultdict(list)
        self._loaded: list[Path] = []
        self._resumed_from: dict[str, float] = {}  # by table, a time before which no change is left to be reported
        self._used: Counts = Counter()
        self._saving, self._stopping = asyncio.Lock(), asyncio.Event()
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._ended: Future[None] = Future()

    @contextmanager
    def running(self, *, compacts: bool = True) -> Iterator[Follower]:
        """Follow for the length of the block, and save a checkpoint at its end. Compacting can delay that end."""

        def run() -> None:
            try:
                self._ended.set_result(uvloop.run(self._run(compacts)))
            except BaseException as error:
                self._ended.set_exception(error)
                if not self._started.done():
                    self._started.set_exception(error)

        thread = threading.Thread(target=run, name="follower", daemon=True)
        thread.start()
        loop = self._started.result()
        try:
            yield self
        finally:
            with suppress(RuntimeError):  # The loop has already ended.
                loop.call_soon_threadsafe(self._stopping.set)
            thread.join()
            with self.store.rewriting:
                pass
        self._ended.result()

    def progress(self, names: Iterable[str] | None = None) -> FollowProgress:
        return self.call(lambda: self._progress(self.tables if names is None else names))

    def take_usage(self) -> Counts:
        """Return the rows read and the units used since the last call."""

        def take() -> Counts:
            used, self._used = self._used, Counter()
            return used

        return self.call(take)

    def checkpoint(self) -> None:
        self._wait_for(self._checkpoint())

    def release(self, names: Collection[str]) -> None:
        """Stop writing to these tables, and save a checkpoint. Their keys are still collected."""
        self._wait_for(self._stop_writing(names, "it is being cut over"))
        self.checkpoint()

    def drop(self, names: Collection[str]) -> None:
        """Forget tables that have been released and handed over."""

        def forget() -> None:
            for name in names:
                del self.tables[name]

        self.call(forget)

    def call(self, function: Callable[[], T]) -> T:
        """Run a function in the follower's thread, which alone may touch its tables."""

        async def run() -> T:
            return function()

        return self._wait_for(run())

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        with suppress(RuntimeError, CancelledError) if self._ended.done() else suppress(CancelledError):
            outcome = asyncio.run_coroutine_threadsafe(work, self._started.result())
            while not (outcome.done() or self._ended.done()):
                with suppress(TimeoutError):
                    outcome.exception(_TICK_SECONDS)
            if outcome.done():
                return outcome.result()
        work.close()
        self._ended.result()
        raise AssertionError("the follower was used after it had been stopped")

    async def _run(self, compacts: bool) -> None:
        playbook = self.transfer.playbook
        coordinator = Coordinator(self.transfer.journal, FOLLOW, list(self._assignments()), playbook)
        ours, theirs = [await RpcConnection.over(end) for end in socket.socketpair()]
        WorkerConnection(coordinator).attach(theirs)
        worker = Worker(ours, WorkerConfig.of(playbook))
        self._resume(worker)
        loops = [each for table in self._loops.values() for each in table]
        with ThreadPoolExecutor(1) as feed_thread:
            calls: list[Coroutine[Any, Any, None]] = [
                *(ours.serve(), theirs.serve(), self._read_feed(feed_thread)),
                _every(_TICK_SECONDS, lambda: self._tick(coordinator, worker)),
                _every(_TICK_SECONDS, lambda: self._watch_latency(coordinator)),
                _every(_WATCH_SECONDS, self._watch_clusters),
                _every(_CHECKPOINT_SECONDS_IN_S3 if self._is_in_s3 else _CHECKPOINT_SECONDS, self._checkpoint, 10),
                _every(_RETRY_SECONDS, self._retry_failures),
                *([_every(_COMPACT_SECONDS, self._compact)] if compacts else []),
                *(call for each in loops for call in (each.write_forever(), each.check_forever())),
            ]
            tasks = [asyncio.create_task(call) for call in calls]
            self._started.set_result(asyncio.get_running_loop())
            stopping = asyncio.create_task(self._stopping.wait())
            try:
                done, _ = await asyncio.wait([*tasks, stopping], return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                await self._finish()
            finally:
                for each in (*tasks, stopping):
                    each.cancel()
                worker.close()
                for each_loop in loops:
                    each_loop.applier.close()

    async def _finish(self) -> None:
        last = self._progress(self.tables)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._stop_writing(self.tables, "`follow` has stopped")
        await self._checkpoint(last)
        await self._saving.acquire()  # Nothing else may be saved from here on.
        with self.transfer.journal.transaction():
            for name, loops in self._loops.items():
                with self.transfer.journal.editing(name) as record:
                    record.writing = any(each.is_writing or each.settled_at > clock.now() for each in loops)

    @property
    def _is_in_s3(self) -> bool:
        return self.transfer.journal.workspace.mirror is not None

    def _assignments(self) -> Iterator[JobAssignment]:
        """A write that the feed asked for relies on the gate's last look, which is seconds old at most."""
        for table in (each for each in self.tables.values() if each.permit):
            _, asks_gate = self.gate.assignment(FOLLOW_REPAIR, table.pair, _NoUnits(table.pair.plan))

            def turn_ttl_on(what: str, assignment: JobAssignment = asks_gate) -> None:
                assert assignment.on_request
                assignment.on_request(what)
                self.changed = f"TTL has been turned on for {assignment.task.table}"

            def before_change(saving: bool, table: FollowedTable = table) -> None:
                if saving:
                    self.gate.confirm(table.pair, saving)
                elif refusal := self._refusals.get(table.name):
                    raise InputError(refusal)

            yield (asks_gate := replace(asks_gate, on_request=turn_ttl_on))
            yield replace(asks_gate, task=asks_gate.task._replace(kind=FOLLOW), before_change=before_change)

    def _resume(self, worker: Worker) -> None:
        journal, pending = self.transfer.journal, self.store.pending()
        with journal.transaction():
            for name, table in self.tables.items():
                with journal.editing(name) as record:
                    is_resumed, record.followed = record.followed is not None, table.followed
                    record.writing = record.writing or table.permit is not None
                    record.doubtful |= table.permit is not None and not self.direction.backwards
                since = (record.carried_back_as_of if self.direction.backwards else record.current_as_of) or 0
                table.backlog.extend(self.store.backlog(name, since := since or table.followed.since))
                self._resumed_from[name] = since
                for static, queue in table.queues.items():
                    queue.add_stored(pending.get((name, static), []) if is_resumed else [], since)
                    if table.permit:
                        applier = self.direction.applier(worker, table, static)
                        settled_at = self.transfer.settled_at(table.pair)
                        self._loops[name].append(QueueLoops(table, queue, applier, self._add_receipt, settled_at))
        journal.persist()

    def _add_receipt(self, table: FollowedTable, receipt: Receipt) -> None:
        table.counts.update(receipt.counts)
        self._used.update(receipt.counts)
        for kind, rows in receipt.outputs:
            self._outputs[table.name, kind].append(rows)

    async def _read_feed(self, thread: ThreadPoolExecutor) -> None:
        def take(saved: Position | None) -> Changes:
            if saved is not None:
                self._feed.acknowledge(saved)
            return self._feed.take(_TAKE_SECONDS, _KEYS_PER_TAKE)

        while True:
            began, saved, self._saved_position = time.monotonic(), self._saved_position, None
            changes = await asyncio.wrap_future(thread.submit(take, saved))
            self._add_changes(changes)
            await self._balance_memory()
            if sum(map(len, changes.tables.values())) < _KEYS_PER_TAKE // 2:
                await asyncio.sleep(began + _TAKE_SECONDS - time.monotonic())

    def _add_changes(self, changes: Changes) -> None:
        for table in self.tables.values():
            if own := changes.tables.get(table.listens_to):
                table.add(own, self._complete_until or self._resumed_from[table.name])
        for gap in changes.gaps:
            names = [each.name for each in self.tables.values() if gap.tables is None or each.listens_to in gap.tables]
            # A table that is new to the readers begins with a gap of its own, which its first scan covers anyway.
            if gap.tables is not None and all(self.tables[name].awaits_first_scan for name in names):
                for name in names:
                    self.tables[name].add_gap(None)
            else:
                self._add_gap(names, gap.cause)
        self._position, self._feed_problems = changes.position, changes.problems
        self.pending_hints = changes.pending_hints
        self._complete_until = max(self._complete_until, changes.complete_until)
        if not changes.problems:
            self._delay.add(self._complete_until)

    def _add_gap(self, names: list[str], cause: str) -> None:
        for name in names:
            self.tables[name].add_gap(cause)
        if names:
            self._announcer.gap(names, cause)

    async def _balance_memory(self) -> None:
        """Move waiting keys to disk when there are too many, and back when a table has room for them."""
        tables = list(self.tables.values())
        if sum(each.in_memory for each in tables) > _MOST_KEYS_IN_MEMORY:
            async with self._saving:
                await self._move_to_disk(max(tables, key=lambda each: each.in_memory))
        for table in tables:
            is_working = table.permit and not (table.idle_because or table.errors)
            if table.backlog and is_working and table.in_memory < _LOAD_BELOW_KEYS:
                file = table.backlog[0]
                for (_, static), entries in (await in_background(partial(self.store.read, [file.path]))).items():
                    if queue := table.queues.get(static):
                        queue.add_stored(entries, file.since)
                self._loaded.append(table.backlog.popleft().path)

    async def _move_to_disk(self, table: FollowedTable) -> None:
        for static, queue in table.queues.items():
            entries, since = queue.take_waiting()
            table.backlog.append(being_written := BacklogFile(Path(), sum(len(each.items) for each in entries), since))
            files = await in_background(partial(self.store.add_to_backlog, table.name, static, entries, since))
            table.backlog.remove(being_written)
            table.backlog.extend(files)
        if sum(file.keys for file in table.backlog if file.since < math.inf) > _MOST_KEYS_ON_DISK:
            self._add_gap([table.name], f"Over {_MOST_KEYS_ON_DISK:,} changed keys of {table.name} were waiting.")
            self._loaded += [file.path for file in table.backlog]
            table.backlog.clear()

    async def _checkpoint(self, before_stopping: FollowProgress | None = None) -> None:
        async with self._saving:
            now = self._progress(self.tables)
            entries = {
                (name, static): queue.entries()
                for name, table in self.tables.items()
                for static, queue in table.queues.items()
            }
            shown = before_stopping or now
            idle = {each.name: each.idle_because for each in shown.tables}
            tables = [replace(each, idle_because=idle[each.name]) for each in now.tables]
            checkpoint = Checkpoint(self._position, entries, self._outputs, self._loaded, tables, shown.status())
            self._outputs, self._loaded = defaultdict(list), []
            await in_background(partial(self.store.save, checkpoint))
            self._saved_position = checkpoint.position

    async def _stop_writing(self, names: Collection[str], why: str) -> None:
        for name in names:
            self.tables[name].idle_because = self.tables[name].idle_because or why
        while any(each.is_writing for name in names for each in self._loops.get(name, ())):
            await asyncio.sleep(0.01)

    async def _tick(self, coordinator: Coordinator, worker: Worker) -> None:
        if warning := clock.step_warning():
            raise IncompleteError(warning)
        control = live.read_control(self.transfer.journal.folder)
        coordinator.limits.set_write_budget(control.write_units, None)
        coordinator.limits.set_source_limits(control)
        coordinator.limits.set_paused(control.paused)
        if not self._stopping.is_set():
            self._announcer.update(
                self._progress(self.tables), coordinator.limits.held_by, +worker.waits, worker.outage
            )

    async def _watch_latency(self, coordinator: Coordinator) -> None:
        if coordinator.limits.has_latency_limit and self.tables:
            await coordinator.limits.watch_latency(self.gate.source.cluster_info)

    async def _watch_clusters(self) -> None:
        began = time.monotonic()
        try:
            self._refusals = await in_background(self.gate.refusals)
            self._query_seconds = time.monotonic() - began
            change = next(iter(self._refusals.values()), None) or await in_background(self.direction.schema_change)
        except MigrateError as error:
            self._refusals = dict.fromkeys(self.tables, str(error))  # The gate cannot look, so nothing is written.
        else:
            self.changed = self.changed or change

    async def _retry_failures(self) -> None:
        for table in self.tables.values():
            for queue in table.queues.values():
                queue.retry_failures()

    async def _compact(self) -> None:
        for name in list(self.tables):
            if not self._stopping.is_set():
                await in_background(partial(self.store.compact, name))

    def _progress(self, names: Iterable[str]) -> FollowProgress:
        tables = [self.tables[name].progress(self._complete_until) for name in names]
        return FollowProgress(
            clock.now(),
            tables,
            self._complete_until,
            self._feed_problems,
            self._delay.seconds,
            max((each.drain_seconds for table in tables for each in self._loops.get(table.name, ())), default=0),
            self._query_seconds,
            self.direction.backwards,
            list(self.transfer.not_ready),
        )


async def _every(seconds: float, call: Callable[[], Awaitable[None]], rest: float = 0) -> None:
    """Repeat a call. After each, wait at least `rest` times as long as it took."""
    while True:
        began = time.monotonic()
        await call()
        await asyncio.sleep(max(seconds, rest * (time.monotonic() - began)))
