"""The Prometheus metrics of a running command. Their labels hold only names of keyspaces and tables, and fixed
words."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from migrate import clock
from migrate.errors import MigrateError
from migrate.monitoring.events import EventKind, EventStream, MigrationEvent
from migrate.monitoring.hook_queue import HOOK_FAILED
from migrate.monitoring.pass_watcher import PassWatcher
from migrate.state.counts import Count
from migrate.state.directory import Workspace, state_folder
from migrate.state.files import JOURNAL
from migrate.state.journal import read_journal
from migrate.state.live import read_control
from migrate.state.units import COPY, Task

PREFIX = "keyspaces_migrate_"
_JOURNAL_SECONDS = 2  # however often it is scraped, the journal is read no more often than this

# By name, the help text and the labels besides `keyspace`. A name that ends in _total is a counter.
METRICS: dict[str, tuple[str, ...]] = {
    "start_time_seconds": ("When the command started, in Unix time.", "command"),
    "stalled": ("1 while anything is stalled.",),
    "stall": ("1 for each stall that has not ended.", "cause", "table"),
    "paused": ("1 while `pace --pause` holds the command.",),
    "events_total": ("Events since the command started.", "event"),
    "hook_failures_total": ("Hooks of events that failed or were killed.",),
    "rows_read_total": ("Rows read from either side.",),
    "write_units_total": ("Write units spent.",),
    "read_units_total": ("Read units spent.",),
    "throttles_total": ("Writes that were throttled.",),
    "pass_done_ratio": ("How much of the current pass is done, from 0 to 1.",),
    "pass_remaining_seconds": ("The estimated time until the current pass ends.",),
    "ready": ("1 when a cut-over can begin.",),
    "lag_seconds": ("The target has every change that is older than this.",),
    "predicted_freeze_seconds": ("How long the write freeze should take.",),
    "gaps": ("Gaps in the feed of changes that a scan has yet to cover.",),
    "pending_keys": ("Changed keys that are waiting to be written.",),
    "table_state": ("1 for the state that the table is in.", "table", "state"),
    "table_copied_ratio": ("How much of the table has been copied, from 0 to 1.", "table"),
    "table_rows_copied": ("Rows that the copy has written, over all runs.", "table"),
    "table_rows_rejected": ("Rows that the target could not hold.", "table"),
    "table_differences": ("Rows that differed at the last full verification.", "table"),
}


class Sample(NamedTuple):
    name: str
    value: float | None  # None leaves the sample out
    labels: tuple[str, ...] = ()


class KeyspaceMetrics:
    """Measures one keyspace's migration. It is a listener, in order to count events."""

    def __init__(self, events: EventStream, passes: PassWatcher, workspace: Workspace) -> None:
        self.events, self._passes, self._workspace = events, passes, workspace
        self._folder = state_folder(workspace.path, events.keyspace)
        self._started_at = clock.now()
        self._counts: Counter[str] = Counter()
        self._table_samples: list[Sample] = []
        self._journal_due = 0.0
        self._journal_lock = threading.Lock()

    def __call__(self, event: MigrationEvent) -> None:
        self._counts[event.kind] += 1
        self._counts[HOOK_FAILED] += event.cause == HOOK_FAILED

    def samples(self) -> Iterator[Sample]:
        stalls, progress = self.events.stalls, self._passes.progress
        yield Sample("start_time_seconds", self._started_at, (self.events.command,))
        yield Sample("stalled", bool(stalls))
        yield from (Sample("stall", 1, (cause, table or "")) for cause, table in stalls)
        yield Sample("paused", read_control(self._folder).paused)
        yield from (Sample("events_total", self._counts[kind], (str(kind),)) for kind in EventKind)
        yield Sample("hook_failures_total", self._counts[HOOK_FAILED])
        for name, total in self._passes.totals.items():
            yield Sample("rows_read_total" if name == "rows" else f"{name}_total", total)
        if progress and progress.units:
            yield Sample("pass_done_ratio", progress.share)
            yield Sample("pass_remaining_seconds", progress.seconds_left)
        for name, value in self.events.gauges.items():
            yield Sample(name, value if isinstance(value, int | float) else None)
        with self._journal_lock, suppress(MigrateError, sqlite3.Error):  # The command itself reports a bad journal.
            if time.monotonic() >= self._journal_due and (self._folder / JOURNAL).exists():
                self._table_samples = list(self._read_tables())
                self._journal_due = time.monotonic() + _JOURNAL_SECONDS
        yield from self._table_samples

    def _read_tables(self) -> Iterator[Sample]:
        with read_journal(self._workspace, self.events.keyspace) as journal:
            for name in journal.tables():
                record, copy = journal.record(name), journal.tally(Task(COPY, name))
                is_recounted = record.copied and record.rejected is not None
                yield Sample("table_state", 1, (name, str(record.state)))
                yield Sample("table_copied_ratio", 1 if record.copied else copy.share if copy.units else 0, (name,))
                yield Sample("table_rows_copied", copy.counts[Count.WRITTEN], (name,))
                yield Sample(
                    "table_rows_rejected", record.rejected if is_recounted else copy.counts[Count.REJECTED], (name,)
                )
                yield Sample("table_differences", record.verified.differences if record.verified else None, (name,))


class MigrationCollector(Collector):
    """Collects the metrics of every keyspace that the command moves."""

    def __init__(self) -> None:
        self.keyspaces: list[KeyspaceMetrics] = []

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                PREFIX + name, text, labels=["keyspace", *labels]
            )
            for name, (text, *labels) in METRICS.items()
        }
        for keyspace in tuple(self.keyspaces):
            for name, value, labels in keyspace.samples():
                if value is not None:
                    families[name].add_metric([keyspace.events.keyspace, *labels], float(value))
        return iter(families.values())
