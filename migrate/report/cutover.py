"""Prints the result of `cutover`: the verification, and then GO or NO-GO."""

from migrate.plurals import some_of
from migrate.report.console import say, table
from migrate.report.verify import show_verify
from migrate.results.cutover import CutoverResult
from migrate.state.directory import Workspace


def show_cutover(result: CutoverResult, workspace: Workspace) -> None:
    timing, side = result.timing, "source" if result.verification.backwards else "target"
    if not timing or (not timing.followed and result.verification.tables):
        show_verify(result.verification, workspace)
    if timing and timing.steps:
        table(["Seconds", "Step"], ([round(seconds, 2), what] for what, seconds in timing.steps))
    if result.obstacles:
        say("NO-GO:" if not timing or timing.steps else "NO-GO, and no writer was stopped:", "bold red")
        for obstacle in result.obstacles:
            say(f"  {obstacle}")
    elif result.dry_run:
        say("This would have been a GO. Nothing is recorded, and the application stays where it is.", "bold green")
    else:
        action = "The application belongs on" if timing else "Point the application at"
        say(f"GO. {action} the {side} for {some_of(result.tables, 20)}.", "bold green")
        say(f"That is on record, here and on the target, so no command will overwrite these tables on the {side}.")
    if timing and timing.steps and not timing.left_to_do:
        say(f"Writes were stopped for {result.seconds:.1f} s.")
    if result.report:
        say(f"Report: {workspace.location(result.report)}")
