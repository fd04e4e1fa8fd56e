"""Turning the follower's progress into events and gauges."""

from collections import Counter

from migrate.config.playbook import Playbook
from migrate.follow.readiness import MOST_LAG_SECONDS, FollowProgress
from migrate.formatting import duration
from migrate.monitoring.events import EventStream
from migrate.plurals import counted, some_of
from migrate.state.live import HELD_BY_BUDGET

_LOSING_SECONDS = 30  # After a start or an outage, keys gather for a while before they become fewer.
_REMEDIES = {
    HELD_BY_BUDGET: "Raise `write_units` in the playbook, or for now with `pace --write-units`.",
    "target write capacity": "The target is throttling. Raise the table's write capacity, or the account's quota.",
    "the read-unit budget": "Raise `read_units` in the playbook.",
    "source_limits": "Raise `source_limits` in the playbook, or for now with `pace`.",
    "a pause": "It is paused. `pace --resume` lets it go on.",
}
_OTHER_REMEDY = (
    "If the clusters have room and this process uses a whole core, follow some tables with another `follow`, with "
    "--table and a --dir of its own."
)


class Announcer:
    def __init__(self, events: EventStream, playbook: Playbook) -> None:
        self._events, self._playbook = events, playbook
        self._held_by: Counter[str] = Counter()  # what the follower has been seen to wait for while it was behind
        self._fewest_pending: int | None = None  # during that time
        self._behind_since: float | None = None
        self._outage: str | None = None  # what has been seen since the oldest waiting change was `_written_until`
        self._written_until = 0.0

    def gap(self, tables: list[str], cause: str) -> None:
        self._events.notice(f"{cause} A scan of {some_of(tables, 10)} will find what was missed.", cause="gap")

    def update(self, progress: FollowProgress, held_by: str | None, waits: Counter[str], outage: str | None) -> None:
        events, status = self._events, progress.status()
        events.set_gauges(
            ready=status.ready,
            lag_seconds=status.lag_seconds,
            predicted_freeze_seconds=status.predicted_freeze_seconds,
            gaps=len(status.gaps),
            pending_keys=status.pending_keys,
        )
        for table in progress.tables:
            if not (table.idle_because or table.in_doubt):
                events.rejected(table.name, len(table.rejected))
            if table.error:
                message = f"{table.name} cannot be followed at the moment, and is tried again."
                events.stalled("table_error", message, table=table.name, detail=self._playbook.conceal(table.error))
            else:
                events.recovered("table_error", f"{table.name} is being followed again.", table=table.name)
        feed_lag = progress.at - progress.complete_until
        if progress.feed_problems and feed_lag > MOST_LAG_SECONDS + progress.feed_delay:
            events.stalled("feed", "Changes are not being read.", detail=" ".join(progress.feed_problems))
        elif not progress.feed_problems:
            events.recovered("feed", "Changes are being read again.")
        self._update_lag(progress, [held_by] if held_by else list(waits), outage)
        if status.ready:
            rejected = sum(len(table.rejected) for table in progress.tables)
            but = f", apart from {counted(rejected, 'rejected row')}" if rejected else ""
            if conflicts := sum(len(table.conflicts) for table in progress.tables):
                but += f", and the original keeps {counted(conflicts)} that changed there"
            events.ready(
                f"Ready to {'roll back' if progress.backwards else 'cut over'}: every row is verified{but}. The write "
                f"freeze should take about {status.predicted_freeze_seconds} s."
            )

    def _update_lag(self, progress: FollowProgress, held_by: list[str], outage: str | None) -> None:
        """Say so when the working tables are behind, through an outage or because their waiting keys keep growing."""
        working = [each for each in progress.tables if not (each.idle_because or each.error)]
        written_until = min((each.written_until for each in working), default=progress.complete_until)
        lag, pending = progress.complete_until - written_until, sum(each.pending for each in working)
        # An outage shows only now and then among timeouts, so it counts until the oldest change has been written.
        self._outage = outage or (self._outage if written_until == self._written_until else None)
        self._written_until = written_until
        if self._outage and lag > MOST_LAG_SECONDS:
            self._events.stalled("outage", f"Changes are waiting, because of {self._outage}. `follow` keeps trying.")
        elif not self._outage:
            self._events.recovered("outage", "`follow` is going on.")
        if self._outage or progress.feed_problems:  # Keys that gather meanwhile say nothing of the follower's speed.
            self._fewest_pending = self._behind_since = None
        if lag < MOST_LAG_SECONDS / 2:
            self._held_by.clear()
            self._fewest_pending = self._behind_since = None
            self._events.recovered("behind", "The other side has caught up.")
            return
        self._held_by.update(held_by)
        self._fewest_pending = min(pending, self._fewest_pending or pending)
        is_losing = lag > MOST_LAG_SECONDS and pending > 1.1 * self._fewest_pending
        self._behind_since = (self._behind_since or progress.at) if is_losing else None
        if self._behind_since and progress.at - self._behind_since >= _LOSING_SECONDS:
            limit = next((why for why, _ in self._held_by.most_common() if why in _REMEDIES), "")
            self._events.stalled(
                "behind",
                f"The application writes faster than its changes are applied: {counted(pending, 'key')} are waiting, "
                f"the oldest for {duration(lag)}. {_REMEDIES.get(limit, _OTHER_REMEDY)}",
            )
