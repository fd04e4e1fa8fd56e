"""Prints the result of `follow`."""

from migrate.plurals import counted
from migrate.report.console import say, table
from migrate.results.follow import FollowResult
from migrate.state.directory import Workspace

_COLUMNS = {"name": "Table", "rows_written": "Changes written", "rows_deleted": "Deleted", "rows_rejected": "Rejected"}


def show_follow(result: FollowResult, _: Workspace) -> None:
    table(list(_COLUMNS.values()), ([each[key] for key in _COLUMNS] for each in result.to_json()["tables"]))
    if result.progress is None:
        say("The application has changed sides, so there is nothing left to follow.", "bold")
        return
    if conflicts := sum(result.conflicts.values()):
        say(f"The original keeps {counted(conflicts)} that changed there. `verify --reverse` lists them.")
    say(
        f"Ready for `cutover{' --reverse' * result.progress.backwards} --within`, with a write freeze of about "
        f"{result.progress.predicted_freeze():.1f} s. Changes go on being collected, but are applied only while "
        "`follow` or that command runs.",
        "bold",
    )
