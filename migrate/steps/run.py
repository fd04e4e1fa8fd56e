"""`run`: a playbook's steps in order."""

from collections.abc import Callable
from functools import partial

from migrate.config.playbook import Step
from migrate.errors import ExitCode
from migrate.report.run import RunResult, StepResult
from migrate.state.journal import open_journal
from migrate.steps.assess import assess_playbook
from migrate.steps.check import check
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.sample import sample
from migrate.steps.sync import sync
from migrate.steps.verify import verify

Action = Callable[[Migration], StepResult]

_PREPARING: dict[Step, Action] = {Step.ASSESS: assess_playbook, Step.SAMPLE: sample, Step.CHECK: check}
_MOVING: dict[Step, Action] = {Step.CREATE: create, Step.COPY: copy, Step.SYNC: sync, Step.VERIFY: verify}


def run(
    migration: Migration, *, dry_run: bool = False, on_step: Callable[[Step, StepResult], None] = lambda *_: None
) -> RunResult:
    """Goes on past a step that needs attention, unless it is `create`, and stops at one that could not finish.

    After an interrupt, the steps that only look are not repeated. The others know for themselves what is left to do.
    """
    result = RunResult(migration.playbook.steps, dry_run)
    actions = _PREPARING | ({Step.CREATE: partial(create, dry_run=True)} if dry_run else _MOVING)
    if not dry_run and set(result.steps) & _MOVING.keys():
        _ = migration.target  # a wrong target should not come to light only after the assessment
    prepared = {} if dry_run else _prepared(migration)
    for step in result.steps:
        if step in prepared:
            migration.notify(f"{step} was done before the interrupt")
            result.codes[step] = prepared[step]
        elif step in actions:
            result.results[step] = outcome = actions[step](migration)
            result.codes[step] = outcome.exit_code
            on_step(step, outcome)
            if outcome.exit_code > (ExitCode.CLEAN if step is Step.CREATE else ExitCode.NEEDS_ATTENTION):
                return result
            if step in _PREPARING and not dry_run:
                _remember(migration, {each: code for each, code in result.codes.items() if each in _PREPARING})
    if not dry_run:
        _remember(migration, {})
    return result


def _terms(migration: Migration) -> list[dict[str, str]]:
    return [plan.digests() for plan in migration.plans]


def _prepared(migration: Migration) -> dict[Step, int]:
    terms = _terms(migration)
    with open_journal(migration.directory, migration.playbook.keyspace) as journal:
        before, codes = journal.facts().get("run", [None, {}])
    return {Step(step): code for step, code in codes.items()} if before == terms else {}


def _remember(migration: Migration, codes: dict[Step, int]) -> None:
    with open_journal(migration.directory, migration.playbook.keyspace) as journal:
        journal.note(run=[_terms(migration), codes])
