"""Prints the result of `demo`."""

from migrate.errors import ExitCode
from migrate.plurals import counted
from migrate.report.console import say, table
from migrate.report.cutover import show_cutover
from migrate.results.demo import DemoResult
from migrate.state.directory import Workspace


def show_demo(result: DemoResult, workspace: Workspace) -> None:
    if result.cutover:
        say("== cutover ==", "bold")
        show_cutover(result.cutover.result, workspace)
        say()
    say("== demo ==", "bold")
    table(
        ["Table", "Seeded", "Over 1 MB", "Rejected", "On the target", "Differences", "As expected"],
        (
            [t.name, t.seeded, t.oversized, t.rejected, t.stored, t.differences, "yes" if t.as_expected else "NO"]
            for t in result.tables
        ),
    )
    if result.exit_code == ExitCode.CLEAN and (moved := result.cutover):
        arrived = counted(sum(each.seeded - each.oversized for each in result.tables))
        say(f"All as expected: {arrived} arrived and match, and the one oversized row was rejected.", "bold green")
        say(
            f"The application placed {moved.orders_on_source:,} orders on Cassandra, stopped for "
            f"{moved.result.seconds:.1f} s, and placed {moved.orders_on_target:,} more on the target, which has them "
            "all.",
            "bold green",
        )
    else:
        say("The demo did not end as expected.", "bold red")
    say("The target was the local rehearsal target, a model of Amazon Keyspaces. Nothing was sent to AWS.")
    say(f"Report: {workspace.location(result.report)}")
    say(f"Samples, rejected rows and differences: {workspace.location(result.directory)}")
