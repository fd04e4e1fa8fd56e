"""Prints the result of `status` and `pace`."""

from migrate.formatting import iso_time
from migrate.plurals import counted
from migrate.report.console import say, table
from migrate.report.progress import describe_progress
from migrate.results.common import step_verdict
from migrate.results.status import StatusResult, TableStatus
from migrate.results.wording import money
from migrate.state.counts import Count
from migrate.state.directory import Workspace
from migrate.state.following import FollowStatus
from migrate.state.spent import Spent
from migrate.verify.compare import KINDS


def show_status(result: StatusResult, workspace: Workspace) -> None:
    for keyspace in result.keyspaces:
        say(
            f"{keyspace.name}: {describe_progress(keyspace.progress) if keyspace.progress else 'nothing is running'}",
            "bold",
        )
        if keyspace.control.write_units:
            say(f"The budget has been set to {keyspace.control.write_units:,} write units a second.")
        for name, value in keyspace.control.source_limits.items():
            say(f"source_limits.{name} has been set to {value:,}.")
        rows = (
            [
                f"  {each.name} (lookup)" if each.base_table else each.name,
                each.record.state,
                each.share_copied,
                each.copy.counts[Count.WRITTEN],
                each.rejected,
                each.record.current_as_of and iso_time(each.record.current_as_of),
                _verified(each),
                each.next_step,
            ]
            for each in keyspace.tables
        )
        table(["Table", "State", "Copied", "Written", "Rejected", "Synced up to", "Last verify", "Next step"], rows)
        _show_histories(keyspace.tables)
        if keyspace.follow:
            _show_follow(keyspace.follow)
        if keyspace.open_freeze:
            say(keyspace.open_freeze, "bold red")
        if keyspace.last_error:
            say(keyspace.last_error, "bold red")
        for stall in keyspace.stalls:
            say(f"Stalled since {stall['time']}: {stall['message']}", "bold red")
        if keyspace.events:
            events = ([each["time"], each["event"], each["message"]] for each in keyspace.events)
            table(["Time", "Event", "Message"], events, "Latest events")
        if keyspace.steps:
            steps = (
                f"{step}: {'to do' if code is None else step_verdict(code)}" for step, code in keyspace.steps.items()
            )
            say(f"Steps of the last run: {'; '.join(steps)}.")
        if keyspace.spent != Spent():
            spent = keyspace.spent
            capacity = f", and {money(spent.capacity_dollars)} on capacity" if spent.capacity_dollars else ""
            replicas = (
                f", and {money(spent.replica_dollars)} on writes in other Regions" if spent.replica_dollars else ""
            )
            say(f"Spent so far: {spent.write_units:,} write and {spent.read_units:,} read units{capacity}{replicas}.")
        for sentence in keyspace.raised_capacity:
            say(sentence)
    for path in result.reports:
        say(f"Report: {workspace.location(path)}")


def _show_follow(status: FollowStatus) -> None:
    lag = "" if status.lag_seconds is None else f", {status.lag_seconds:,.1f} s behind"
    verdict = f"ready for a write freeze of about {status.predicted_freeze_seconds} s" if status.ready else "not ready"
    say(f"Followed{lag}, with {counted(status.pending_keys, 'key')} waiting: {verdict}.", "bold")
    for sentence in (*status.gaps, *status.waiting_for):
        say(f"  {sentence}")


def _show_histories(tables: list[TableStatus]) -> None:
    for each in tables:
        record = each.record
        if history := each.recent_history:
            say(f"{each.name}: {', then '.join(f'{step.state} at {iso_time(step.at)}' for step in history)}.")
        if record.carried_back_as_of:
            say(f"{each.name}: the source has the target's changes up to {iso_time(record.carried_back_as_of)}.")
        if record.problem:
            say(f"{each.name}: {record.problem}")


def _verified(status: TableStatus) -> str | None:
    if status.followed_since_scan_at:
        return f"followed since {status.followed_since_scan_at}"
    if not (last := status.verified):
        return None
    found = [f"{last[kind]:,} {kind}" for kind in KINDS if last[kind]] + ["incomplete"] * (not last["complete"])
    return f"{', '.join(found) or 'clean'} at {iso_time(last['at'])}"
