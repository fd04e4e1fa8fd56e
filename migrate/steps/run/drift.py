"""Refuses a run that differs from the plan that was approved for it.

A plan records its inputs (settings, endpoints, schemas and prices) and every statement that it would send. `run --plan`
works both out again and compares them.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from migrate.aws.apis import account_number, call_api
from migrate.config.change_plan import ChangePlan, PlannedAction, PlannedMigration
from migrate.config.changes import IGNORED_BY_PLAN, ChangedValue, declared_kinds, find_changes
from migrate.config.playbook import Playbook, TableSettings
from migrate.cql.quoting import quote_name
from migrate.errors import InputError
from migrate.keyspaces.prices import Prices
from migrate.keyspaces.quotas import RECORDS_TABLE
from migrate.plan.loading import FROM_FILE
from migrate.plan.table_plan import TablePlan
from migrate.state.commands import read_run
from migrate.state.directory import Workspace
from migrate.state.journal import read_journal
from migrate.steps.context import Migration
from migrate.steps.run.actions import planned_actions
from migrate.steps.run.resume import ROW_STEPS, uses_target
from migrate.target.actions import Action

_PLAYBOOK, _ENDPOINTS = "playbook", "endpoints"
_ACCOUNT = "account"  # the name of the input that holds the AWS account's number
_MAX_LISTED = 40

_Inputs = Mapping[str, Mapping[str, str]]  # by subject and name


def refuse_drift(plan: ChangePlan, migrations: Sequence[Migration], shared_write_units: int | None = None) -> None:
    """Raises InputError, with a list of the differences, unless these migrations match the plan."""
    approved = {move.keyspace: move for move in plan.moves}
    given = {migration.playbook.keyspace: migration for migration in migrations}
    differences = [f"{name} is in the plan, but no playbook moves it" for name in approved if name not in given]
    if plan.shared_write_units and not (shared_write_units and shared_write_units <= plan.shared_write_units):
        differences.append(str(ChangedValue("--write-units", plan.shared_write_units, shared_write_units)))
    for name, migration in given.items():
        if name not in approved:
            differences.append(f"{name} is not in the plan")
            continue
        inputs = migration.playbook.conceal(plan_inputs(migration))
        differences += _changed_subjects(name, approved[name].held_to, inputs)
        differences += _changed_actions(approved[name], migration, _began_under(plan, migration.workspace, name))
    _refuse(plan, differences, "Nothing was changed.")


@contextmanager
def held_to_schema(plan: ChangePlan, migration: Migration) -> Iterator[None]:
    """Raises InputError if the source's schema is read again within the block, and has changed.

    The migration must have passed `refuse_drift`. Without this, a step would carry the change to the target.
    """
    approved = _schemas(migration.plans)

    def check(plans: Sequence[TablePlan]) -> None:
        differences = _changed_subjects(migration.playbook.keyspace, approved, _schemas(plans))
        _refuse(plan, list(differences), "The run has stopped, and the target was not altered to match.")

    migration.check_plans, unchecked = check, migration.check_plans
    try:
        yield
    finally:
        migration.check_plans = unchecked


def _refuse(plan: ChangePlan, differences: list[str], outcome: str) -> None:
    if differences:
        more = [f"and {len(differences) - _MAX_LISTED} more"] if len(differences) > _MAX_LISTED else []
        listed = "".join(f"  {each}\n" for each in differences[:_MAX_LISTED] + more)
        raise InputError(
            f"This run differs from the plan in {plan.where()}:\n{listed}"
            f"{outcome} Put these back, or make a new plan with --dry-run and have that approved."
        )


def plan_inputs(migration: Migration) -> dict[str, dict[str, str]]:
    """Returns the values that a plan depends on, by subject and name. The plan stores them under `held_to`."""
    return {
        _PLAYBOOK: _settings(migration.playbook),
        "prices": _prices(migration.spending.prices),
        _ENDPOINTS: _endpoints(migration),
        **{plan.name: _table(migration.playbook, plan) for plan in migration.plans},
    }


def actions_of(migration: Migration) -> list[Action]:
    return planned_actions(migration) if uses_target(migration.playbook) else []


def listed_actions(playbook: Playbook, plans: Sequence[TablePlan], actions: Sequence[Action]) -> list[PlannedAction]:
    """Returns the actions as a plan lists them, and adds the S3 requests of any `offload` transform."""
    listed = [
        PlannedAction(step=str(each.step), what=f"{each.subject}: {each.summary}", sends=each.text) for each in actions
    ]
    if step := next((step for step in playbook.steps if step in ROW_STEPS), None):
        listed += [
            PlannedAction(
                step=step.value,
                what=f"{plan.name}: Store each offloaded value, and read it back to verify it",
                sends=f"aws s3 put-object and get-object {json.dumps({'Bucket': bucket})}",
            )
            for plan in plans
            for bucket in sorted(plan.buckets)
        ]
    return listed


def _settings(playbook: Playbook) -> dict[str, str]:
    """Transform options are shown with their variables unexpanded, since any of those may hold a secret."""
    settings = playbook.settings_except(IGNORED_BY_PLAN)
    for name, written in (playbook.origin.written.get("tables") or {}).items():
        if written and written.get("transforms") and name in settings.get("tables", {}):
            settings["tables"][name]["transforms"] = written["transforms"]
    secrets = {f"variable {name}": _slow_hash(value, name) for name, value in playbook.origin.secrets.items()}
    return dict(_flattened(settings)) | secrets


def _prices(prices: Prices) -> dict[str, str]:
    """Prices are an input because the workload file can set them, and lower ones would loosen `max_cost`."""
    return {name: str(getattr(prices, name)) for name in ("million_writes", "million_reads")}


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _endpoints(migration: Migration) -> dict[str, str]:
    sessions = [migration.source, *([migration.target] if uses_target(migration.playbook) else [])]
    inputs: dict[str, str] = {}
    for session in sessions:
        endpoint = session.endpoint
        parts = {"address": endpoint.identity, "user": endpoint.user, "profile": endpoint.profile}
        parts["cluster"] = f"{session.cluster_info.cluster_name} in {session.cluster_info.data_center}"
        if endpoint.uses_sigv4:  # a Region's address is the same for every account
            parts[_ACCOUNT] = call_api(endpoint, "sts", account_number).value
        inputs |= {f"{session.role} {name}": part for name, part in parts.items() if part}
    return inputs


def _schemas(plans: Sequence[TablePlan]) -> dict[str, dict[str, str]]:
    return {plan.name: _schema(plan) | {"default TTL": str(plan.target.default_ttl)} for plan in plans}


def _schema(plan: TablePlan) -> dict[str, str]:
    inputs = {f"column {column.name}": str(column.type) for column in plan.source.columns}
    return inputs | {name: digest for name, digest in plan.digests().items() if name != "transforms"}


def _table(playbook: Playbook, plan: TablePlan) -> dict[str, str]:
    digests, inputs = plan.digests(), _schema(plan)
    if plan.transforms:
        entries = playbook.tables.get(plan.short_name, TableSettings()).transforms
        files = "".join(f" and {entry[FROM_FILE]['file']}" for entry in entries if FROM_FILE in entry)
        inputs[f"the digest of its transforms' options{files}"] = _slow_hash(digests["transforms"], plan.name)
    return inputs


def _slow_hash(text: str, salt: str) -> str:
    """The hash is slow on purpose: the plan is passed around, and the text may be a short secret."""
    return hashlib.scrypt(text.encode(errors="replace"), salt=salt.encode(), n=2**13, r=8, p=1, dklen=8).hex()


def _changed_subjects(keyspace: str, approved: _Inputs, now: _Inputs) -> Iterator[str]:
    for subject in {**approved, **now}:
        if subject not in now:
            yield f"{subject} is in the plan, but would no longer be moved"
        elif subject not in approved:
            yield f"{subject} is not in the plan"
        else:
            label = subject if "." in subject else f"{keyspace}'s {subject}"
            kinds = declared_kinds(Playbook) if subject == _PLAYBOOK else {}
            for change in find_changes(approved[subject], now[subject], kinds):
                if not change.lowers_a_limit and not _is_unknown_account(subject, change):
                    yield f"{label}: {change}"


def _is_unknown_account(subject: str, change: ChangedValue) -> bool:
    """The AWS account is compared only if STS answered both times."""
    return subject == _ENDPOINTS and change.name.endswith(_ACCOUNT) and None in (change.before, change.now)


def _changed_actions(move: PlannedMigration, migration: Migration, begun: bool) -> Iterator[str]:
    """Fewer actions are expected once the run has `begun`. Before that, they mean that someone changed the target."""
    now = [
        migration.playbook.conceal(each.sends)
        for each in listed_actions(migration.playbook, migration.plans, actions_of(migration))
    ]
    # Any playbook for the keyspace may be the one to create the toolkit's own table.
    own_table = f"CREATE TABLE IF NOT EXISTS {quote_name(migration.playbook.target_keyspace)}.{RECORDS_TABLE} "
    approved, needed = (
        dict.fromkeys(_one_line(text) for text in texts if not text.startswith(own_table))
        for texts in ([each.sends for each in move.actions], now)
    )
    yield from (f"the plan does not have: {text}" for text in needed if text not in approved)
    if not begun:
        yield from (f"the plan has, but the run would not send: {text}" for text in approved if text not in needed)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _began_under(plan: ChangePlan, workspace: Workspace, keyspace: str) -> bool:
    if keyspace not in workspace.keyspaces():
        return False
    with read_journal(workspace, keyspace) as journal:
        record = read_run(journal)
    return record is not None and record.plan == plan.digest
