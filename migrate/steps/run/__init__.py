"""`run`: runs a playbook's steps in order, and resumes from the one that stopped.

`resume.py` decides which steps are left. `dry_run.py` saves a plan, which `actions.py` and `change_plan.py` fill in,
and `drift.py` refuses a run that differs from it. `parallel.py` runs several playbooks at once.
"""

import time
from contextlib import nullcontext, suppress
from pathlib import Path

from migrate.config.change_plan import ChangePlan, load_plan
from migrate.config.playbook import Step
from migrate.engines.stopping import interrupt_on_signals
from migrate.errors import ExitCode, InputError, MigrateError
from migrate.report.html.run_page import Account, render_run
from migrate.results.run import OnStep, RunResult
from migrate.results.throughput import ThroughputHistory
from migrate.state.commands import FinishedStep, RunRecord, save_run
from migrate.state.files import atomic_write, dated_file
from migrate.state.journal import open_journal
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.follow import follow
from migrate.steps.protect import managed_target, protect
from migrate.steps.protect.tables import names_of
from migrate.steps.run.change_plan import application_changes
from migrate.steps.run.drift import held_to_schema, refuse_drift
from migrate.steps.run.dry_run import StepFunctions, dry_runs, read_only_steps
from migrate.steps.run.resume import mark_done, resume, uses_target
from migrate.steps.shared.feeds import follow_settings
from migrate.steps.shared.unknown_ttl import missing_ttl_choices
from migrate.steps.status import keyspace_status
from migrate.steps.sync import sync
from migrate.steps.verify import verify

_WRITING_STEPS: StepFunctions = {
    Step.CREATE: create,
    Step.COPY: copy,
    Step.SYNC: sync,
    Step.FOLLOW: follow,
    Step.VERIFY: verify,
    Step.PROTECT: lambda migration: protect(migration, only=names_of(migration.plans)),  # the tables of the plan
}


@interrupt_on_signals()
def run(
    migration: Migration,
    *,
    dry_run: bool = False,
    again: bool = False,
    plan: Path | None = None,
    on_step: OnStep = lambda *_: None,
) -> RunResult:
    """Runs the steps that are not done yet, or with `again` all of them.

    It stops at a step that cannot finish, and at `check` or `create` if that needs attention. `plan` is the file that a
    dry run saves, and that a real run must then match.
    """
    approved = load_plan(plan) if plan and not dry_run else None
    check_before_running(migration)
    if dry_run:
        return dry_runs([migration], plan, lambda step, result, _: on_step(step, result))[0]
    if approved:
        refuse_drift(approved, [migration])
    return run_steps(migration, again, approved, on_step, alone=True)


def check_before_running(migration: Migration) -> None:
    """Raises now for any mistake that a later step would meet, before a table or a file has been created."""
    playbook = migration.playbook
    _ = migration.spending.prices, migration.plans
    if uses_target(playbook):
        _ = migration.target
    if Step.PROTECT in playbook.steps:
        playbook.require("protect")
        managed_target(migration)
    if Step.FOLLOW in playbook.steps:
        follow_settings(playbook)
    if {Step.COPY, Step.SYNC} & set(playbook.implied_steps) and (
        questions := missing_ttl_choices(migration.playbook, migration.source, migration.plans)
    ):
        raise InputError("\n".join([*questions, "Nothing was created or copied."]))


def run_steps(migration: Migration, again: bool, plan: ChangePlan | None, on_step: OnStep, alone: bool) -> RunResult:
    """Runs the steps and writes the report, even if one fails. `alone` is false when several playbooks run at once."""
    playbook = migration.playbook
    with open_journal(migration.workspace, playbook.keyspace) as journal:
        record = resume(migration, journal, again)
    result = RunResult(playbook.keyspace, playbook.steps, plan=plan.origin.path if plan else None)
    for step, done in zip(playbook.steps, record.done, strict=True):
        if done:
            result.add_earlier(step, done)
    if record.finished:
        if record.report and (migration.directory / record.report).exists():
            result.report = migration.directory / record.report
        return result

    if plan:
        record.plan = plan.digest
    result.report = dated_file(migration.directory / "reports", playbook.keyspace, "html")
    record.report = str(result.report.relative_to(migration.directory))
    _save(migration, record)
    throughput = ThroughputHistory()
    migration.watchers.append(throughput)
    try:
        actions = read_only_steps(migration.directory, playbook.keyspace, alone) | _WRITING_STEPS
        with held_to_schema(plan, migration) if plan else nullcontext():
            _run_remaining_steps(migration, record, result, actions, on_step)
    except BaseException as error:
        with suppress(MigrateError):  # a full disk must not hide what ended the run
            _write_report(migration, result, throughput, error)
            migration.notify(f"Report: {migration.workspace.location(result.report)}")
        raise
    finally:
        migration.watchers.remove(throughput)
    _write_report(migration, result, throughput, None)
    return result


def _run_remaining_steps(
    migration: Migration, record: RunRecord, result: RunResult, actions: StepFunctions, on_step: OnStep
) -> None:
    for index, step in enumerate(result.steps):
        if record.done[index]:
            migration.notify(f"{step} was done by an earlier run")
            continue
        result.begin(step)
        if result.plan:
            migration.forget_schema()  # so that a change since the last step is refused before this one begins
        outcome = actions[step](migration)
        result.add(step, outcome)
        stops = outcome.exit_code > (ExitCode.CLEAN if step in (Step.CHECK, Step.CREATE) else ExitCode.NEEDS_ATTENTION)
        if not stops:
            mark_done(migration, record, index, FinishedStep(int(outcome.exit_code), time.time()))
            _save(migration, record)
        on_step(step, outcome)
        if stops:
            return


def _save(migration: Migration, record: RunRecord) -> None:
    with open_journal(migration.workspace, migration.playbook.keyspace) as journal:
        save_run(journal, record)


def _write_report(
    migration: Migration, result: RunResult, throughput: ThroughputHistory, error: BaseException | None
) -> None:
    assert result.report
    playbook = migration.playbook
    status = keyspace_status(migration.workspace, playbook.keyspace, migration.plans)
    target = migration.target_endpoint.identity if uses_target(playbook) else None
    prices, changes = migration.spending.prices, application_changes(migration.plans)
    account = Account(playbook, target, result, error, status, throughput, prices, changes)
    with atomic_write(result.report) as file:
        file.write(render_run(account).encode(errors="replace"))
