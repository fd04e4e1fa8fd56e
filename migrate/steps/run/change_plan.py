"""Writes one playbook's part of a dry run's plan: the actions, what cannot be undone, the source load and the cost.

The plan is meant for whoever approves the change, so it is in sentences and holds no row data or secret.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from migrate.assess.assessment import Assessment
from migrate.assess.figure import total
from migrate.config.change_plan import ApplicationChange, PlannedMigration
from migrate.config.playbook import Playbook, Step
from migrate.keyspaces.rules import Severity
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted
from migrate.results.wording import money, number, period, size
from migrate.steps.context import Migration
from migrate.steps.run.drift import actions_of, listed_actions, plan_inputs
from migrate.steps.run.resume import ROW_STEPS, uses_target
from migrate.target.actions import Action, RefusedObject


def planned_move(migration: Migration, assessment: Assessment, refused: Sequence[RefusedObject]) -> PlannedMigration:
    playbook, actions = migration.playbook, actions_of(migration)
    # By rule and object alone, since a finding's message can hold the key of a row.
    blockers = [f"{each.object}: {each.rule}" for each in assessment.findings if each.severity is Severity.BLOCKER]
    move = PlannedMigration(
        keyspace=playbook.keyspace,
        source=playbook.source.identity,
        target=migration.target_endpoint.identity if uses_target(playbook) else None,
        steps=[step.value for step in playbook.steps],
        blockers=[*dict.fromkeys(blockers), *(f"{each.name} cannot be created: {each.reason}" for each in refused)],
        cannot_be_undone=list(_irreversible(playbook, actions)),
        cost=list(_cost(playbook, assessment, actions)),
        load_on_the_source=list(_source_load(migration, assessment)),
        data=list(_data_to_move(playbook, migration.plans, assessment)),
        application_changes=application_changes(migration.plans),
        actions=listed_actions(migration.playbook, migration.plans, actions),
        held_to=plan_inputs(migration),
    )
    return PlannedMigration.model_validate(playbook.conceal(move.model_dump()) | {"keyspace": playbook.keyspace})


def application_changes(plans: Sequence[TablePlan]) -> list[ApplicationChange]:
    """Returns what the transforms require the application to do differently."""
    return [
        ApplicationChange(table=plan.name, transform=each.transform, change=each.text, cql=each.cql or None)
        for plan in plans
        for each in plan.changes()
    ]


def _irreversible(playbook: Playbook, actions: Sequence[Action]) -> Iterator[str]:
    yield from _grouped((each.subject, f"{each.summary}. {each.permanent}") for each in actions if each.permanent)
    if Step.SYNC in playbook.implied_steps:
        yield "sync overwrites and deletes rows on the target to match the source. It saves those that it deletes."


def _cost(playbook: Playbook, assessment: Assessment, actions: Sequence[Action]) -> Iterator[str]:
    if Step.COPY in playbook.implied_steps:
        units = number(assessment.total("backfill_write_units"))
        yield f"Copy: {money(assessment.one_off.backfill)}, for {units} write units on demand."
    if Step.VERIFY in playbook.implied_steps:
        yield f"Verify: {money(assessment.one_off.verify)} for each full pass."
    yield from _grouped((each.subject, f"{each.summary}. That costs {each.cost}") for each in actions if each.cost)
    yield f"Each month afterwards, on demand: {money(assessment.monthly.on_demand)}."
    if playbook.max_cost:
        yield f"The run pauses once its reads, writes and load capacity have cost {money(playbook.max_cost)}."
    else:
        yield "No max_cost is set, so the run does not pause for its cost."
    yield f"Estimated from a sample, at {assessment.account.price_source}"


def _grouped(sentences: Iterable[tuple[str, str]]) -> list[str]:
    """Returns each distinct sentence once, followed by all the tables that it applies to."""
    subjects = defaultdict(list)
    for subject, sentence in sentences:
        subjects[sentence].append(subject)
    return [
        f"{sentence}. For {'each of ' * (len(names) > 1)}{', '.join(names)}." for sentence, names in subjects.items()
    ]


def _source_load(migration: Migration, assessment: Assessment) -> Iterator[str]:
    playbook, limits = migration.playbook, migration.playbook.source_limits
    scanned = {plan.name for plan in migration.plans if plan.base_table is None}
    capacities = [table.estimate for table in assessment.tables if table.name in scanned]
    rows, stored = total(each.rows for each in capacities), total(each.stored_bytes for each in capacities)
    yield "Only reads, at LOCAL_QUORUM. They can trigger read repair."
    yield f"{counted(len(scanned), 'table')} with about {number(rows)} rows, which take {size(stored)} on the target."
    if scans := [step for step in playbook.steps if step in ROW_STEPS]:
        yield f"{counted(len(scans), 'full scan')}: {', '.join(scans)}."
    expiring = [
        each.table.name for each in capacities if each.table.default_ttl or (each.sample and each.sample.expiring)
    ]
    if expiring and playbook.recover_ttl and migration.source.cluster_info.release >= (4,):
        yield (
            f"Cells expire in {', '.join(expiring)}. Where TTL() cannot tell when, as for a row that is only a key, "
            "finding out takes about 25 more reads of that row at LOCAL_ONE, which the time below leaves out."
        )
    rate = f"{limits.rows_per_second:,} rows a second" if limits.rows_per_second else "no limit on rows a second"
    yield f"At most {counted(limits.concurrent_scans, 'range')} read at one time, and {rate}."
    if Step.COPY in playbook.implied_steps:
        seconds = assessment.copy_scenarios[0].seconds
        if limits.rows_per_second:
            seconds = max(seconds, rows / limits.rows_per_second, key=lambda each: each.value)
        yield f"The copy takes {period(seconds)} or more, going by these limits and the target's."


def _data_to_move(playbook: Playbook, plans: Sequence[TablePlan], assessment: Assessment) -> Iterator[str]:
    capacities = {table.name: table.estimate for table in assessment.tables}
    for plan in plans:
        capacity = capacities[plan.name]
        yield (
            f"{plan.source.full_name} to {plan.target.full_name}, under {plan.mode}: about "
            f"{number(capacity.copied_rows)} rows to copy, in {number(capacity.backfill_write_units)} write units."
        )
    for name, settings in playbook.tables.items():
        if settings.skip:
            yield f"{playbook.keyspace}.{name} is left behind."
