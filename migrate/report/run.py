"""Prints each step of `run` as it ends, and the summary of one or several playbooks."""

from collections.abc import Callable
from typing import Any

from migrate.config.playbook import Step
from migrate.formatting import iso_time
from migrate.report.assess import show_assess
from migrate.report.check import show_check
from migrate.report.console import say
from migrate.report.copy import show_copy
from migrate.report.create import show_create
from migrate.report.follow import show_follow
from migrate.report.protect import show_protect
from migrate.report.sample import show_sample
from migrate.report.sync import show_sync
from migrate.report.verify import show_verify
from migrate.results.common import StepResult
from migrate.results.run import ParallelRunResult, RunResult
from migrate.state.directory import Workspace

_RENDERERS: dict[Step, Callable[[Any, Workspace], None]] = {
    Step.ASSESS: show_assess,
    Step.SAMPLE: show_sample,
    Step.CHECK: show_check,
    Step.CREATE: show_create,
    Step.COPY: show_copy,
    Step.SYNC: show_sync,
    Step.FOLLOW: show_follow,
    Step.VERIFY: show_verify,
    Step.PROTECT: show_protect,
}


def show_step(workspace: Workspace, step: Step, result: StepResult, keyspace: str = "") -> None:
    say(f"== {keyspace}: {step} ==" if keyspace else f"== {step} ==", "bold")
    _RENDERERS[step](result, workspace)
    say()


def show_run(result: RunResult, workspace: Workspace) -> None:
    _show_outcome(result, workspace)
    _show_plan(result, workspace)


def show_runs(result: ParallelRunResult, workspace: Workspace) -> None:
    for run in result.runs:
        say(f"== {run.keyspace} ==", "bold")
        if isinstance(run, RunResult):
            _show_outcome(run, workspace)
        else:
            say("It could not finish.", "bold")
    if isinstance(result.runs[0], RunResult):
        _show_plan(result.runs[0], workspace)


def _show_outcome(result: RunResult, workspace: Workspace) -> None:
    if planned := result.planned:
        for title, lines in (
            ("Cannot be undone", planned.cannot_be_undone),
            ("Load on the source", planned.load_on_the_source),
            ("Cost", planned.cost),
        ):
            if lines:
                say(title, "bold")
                say("".join(f"  {line}\n" for line in lines))
    say("; ".join(f"{step}: {result.verdict(step)}" for step in dict.fromkeys(result.steps)) + ".", "bold")
    if result.already_done:
        when = iso_time(max(result.ended_at.values()))
        say(f"Nothing to do: that run ended at {when} with exit code {result.exit_code:d}. --again repeats it.")
    if result.report:
        say(f"Report: {workspace.location(result.report)}")


def _show_plan(result: RunResult, workspace: Workspace) -> None:
    if result.dry_run:
        say("Nothing was changed on either cluster.", "bold")
        if result.plan:
            say(f"Plan: {workspace.location(result.plan)}")
            say("Once it is approved, give it to the same command with --plan in place of --dry-run.")
