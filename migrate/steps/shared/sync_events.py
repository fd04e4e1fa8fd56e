"""Turns each pass of a continuous `sync` into events and gauges."""

from migrate.formatting import duration
from migrate.monitoring.events import EventStream
from migrate.results.sync import SyncResult
from migrate.state.counts import Count


def announce_pass(events: EventStream, result: SyncResult) -> None:
    """A few rows that were still changing do not take back a `ready`, or a busy table would repeat it endlessly."""
    for table in result.tables:
        if not (table.errors or table.held):
            events.rejected(table.name, table.counts[Count.REJECTED])
        for cause, is_stalled, why in (
            ("pass_failed", bool(table.errors), "its last pass could not finish"),
            ("held", table.held, "its changes are held back until a person confirms them"),
        ):
            if is_stalled:
                events.stalled(cause, f"{table.name} is falling behind, because {why}.", table=table.name)
            else:
                events.recovered(cause, f"{table.name} is being synced again.", table=table.name)
    if result.current:
        events.set_gauges(lag_seconds=result.seconds, predicted_freeze_seconds=result.freeze_seconds)
        rejected = sum(table.counts[Count.REJECTED] for table in result.tables)
        events.ready(
            f"Ready to cut over{'' if result.whole else ' the tables that are being synced'}"
            f"{f', apart from {rejected:,} rejected' if rejected else ''}. "
            f"The write freeze should take about {duration(result.freeze_seconds)}."
        )
    elif result.not_covered or any(table.errors or table.held for table in result.tables):
        events.set_gauges(ready=False, predicted_freeze_seconds=None)
