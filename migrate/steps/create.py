"""`create`: creates the keyspace, its types and its tables on the target, and waits until each is ready."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from migrate.assess.planned import without_replaced
from migrate.aws.quotas import account_quotas
from migrate.capacity.apply import pending_restores, restore_if_idle, send_billed_changes
from migrate.capacity.plan import PLACEHOLDER_CAPACITY, prewarm_actions, service_settings_of
from migrate.capacity.table_settings import existing_table, new_table
from migrate.cluster.session import Session
from migrate.config.playbook import Step
from migrate.config.service_settings import MOST_TAGS, ON_DEMAND, ServiceSettings
from migrate.cql.schema import Keyspace, UserType
from migrate.errors import InputError
from migrate.keyspaces.multi_region import check_regions, gets_ttl_by_default, refuse_own_keys, regions_at_creation
from migrate.keyspaces.rewrite import DroppedFeature, dropped, type_ddl, types_in_order
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted
from migrate.results.create import CreateResult
from migrate.state.created import record_created, was_created
from migrate.state.journal import open_journal
from migrate.state.life_cycle import State
from migrate.steps.context import Migration
from migrate.steps.shared.regions import add_regions, regions_are_due
from migrate.steps.shared.unfollowed_changes import reset_advice
from migrate.target.actions import CqlAction, RefusedObject, dollars
from migrate.target.catalog import DELETING, TableState, table_states, target_schema
from migrate.target.ddl import send_keyspace, send_tables, send_types
from migrate.target.definitions import keyspace_statement, type_statement
from migrate.target.mismatches import check_matches, same_fields
from migrate.target.records import TargetRecords
from migrate.target.refusals import refusals, refused_objects
from migrate.target.regions import billed_prices, keyspace_regions, region_additions, wait_for_regions
from migrate.target.schema_changes import Alterations, plan_alterations, send_alterations
from migrate.target.waiting import DDL_SECONDS, list_names, wait_active


@dataclass
class CreatePlan:
    """What `create` would send, in order, and what it must leave out."""

    refused: list[RefusedObject]
    keyspace: CqlAction | None = None
    altered: list[Alterations] = field(default_factory=list)  # for tables whose source has changed since their creation
    types: list[list[CqlAction]] = field(default_factory=list)  # in batches, each of which depends only on earlier ones
    tables: list[CqlAction] = field(default_factory=list)
    changes: list[CqlAction] = field(default_factory=list)  # of settings, once the tables exist
    regions: list[CqlAction] = field(default_factory=list)  # those to add now, after all the above
    regions_after_copy: list[CqlAction] = field(default_factory=list)
    existing: list[str] = field(default_factory=list)
    dropped: list[DroppedFeature] = field(default_factory=list)
    states: dict[str, TableState] = field(default_factory=dict)  # of the tables as they will be, by name

    @property
    def alterations(self) -> list[CqlAction]:
        return list(dict.fromkeys(statement for each in self.altered for statement in each.statements))

    @property
    def statements(self) -> list[CqlAction]:
        types = dict.fromkeys([*self.alterations, *(each for batch in self.types for each in batch)])
        return [*filter(None, [self.keyspace]), *types, *self.tables, *self.changes, *self.regions]


def create(
    migration: Migration,
    *,
    dry_run: bool = False,
    deadline: float = DDL_SECONDS,
    only: Sequence[TablePlan] | None = None,
) -> CreateResult:
    """Creates what is missing and can be created, for all the playbook's tables or `only` some.

    `deadline` is how many seconds any one object may take.
    """
    plans, target, keyspace = list(only or migration.plans), migration.target, migration.playbook.target_keyspace
    restores = pending_restores(target, migration.workspace, migration.playbook.keyspace)
    if not dry_run:
        restore_if_idle(target, migration.workspace, migration.playbook.keyspace, migration.notify)
        wait_active(target, keyspace, _existing_tables(target, keyspace, plans), deadline)
    plan = plan_create(migration, only)
    if once := dollars(plan.changes, "once"):
        migration.spending.afford(once)
    refused = plan.refused + ([] if dry_run else _create_objects(migration, plan, deadline))
    refused_names = {each.name for each in refused}
    changes = [each for each in plan.changes if each.subject not in refused_names]
    refused_settings = [] if dry_run else _change_settings(migration, changes, deadline)
    # A table that is missing a setting could not be given TTL once it has another Region.
    if migration.playbook.regions and target.capabilities.managed and not dry_run and not refused_settings:
        add_regions(migration, plan.regions)
    return CreateResult(
        keyspace,
        dry_run,
        [*restores.values(), *plan.statements],
        created=[each.subject for each in plan.tables if each.subject not in refused_names],
        existing=plan.existing,
        refused=refused,
        refused_settings=refused_settings,
        dropped=plan.dropped,
        changes={each.target.full_name: found for each in plans if (found := each.changes())},
    )


def plan_create(migration: Migration, only: Sequence[TablePlan] | None = None) -> CreatePlan:
    """Works out what is missing on the target, without changing anything."""
    playbook, target, keyspace = migration.playbook, migration.target, migration.playbook.target_keyspace
    chosen = list(only or migration.plans)
    result = CreatePlan(refused_objects(target, chosen))
    refused_names = {each.name for each in result.refused}
    if keyspace in refused_names:
        return result
    regions, prices = _existing_regions(migration), billed_prices(target, playbook)
    plans = [plan for plan in chosen if plan.target.full_name not in refused_names]
    plans = [replace(plan, multi_region=True) for plan in plans] if regions else plans
    present = _existing_tables(target, keyspace, chosen)
    live = _cut_over_tables(target, keyspace, present)  # The application owns these, so their settings are left alone.
    plans, in_use = (
        [each for each in plans if each.target.name not in live],
        [each for each in plans if each.target.name in live],
    )
    found, own = target_schema(target, keyspace), _own_tables(migration, present)
    if found and own:
        changeable = [plan for plan in plans if plan.target.name in own or plan.target.name not in present]
        stopped = _plan_alterations(migration, changeable, found, result)
        plans = [plan for plan in plans if plan.name not in stopped]
    existing = [plan for plan in plans if plan.target.name in present]
    new = [plan for plan in plans if plan.target.name not in present]
    altered = {each.table.name for each in result.altered}
    check_matches(target, [plan for plan in existing if plan.target.name not in altered])

    is_whole = not (playbook.only_tables or only)
    unused_types, dropped_types = _unused_types(migration.keyspace, target) if is_whole else ([], [])
    types = types_in_order([plan.target for plan in new], keyspace, unused_types)
    batches = _missing_types(types, found, are_checked=bool(own))
    result.keyspace = (
        None if found else keyspace_statement(target, keyspace, playbook.tags, regions_at_creation(playbook))
    )
    if playbook.regions and not regions_are_due(migration):
        result.regions_after_copy = region_additions(target, keyspace, playbook.regions, Step.COPY)
    elif found or not regions_at_creation(playbook):
        result.regions = region_additions(target, keyspace, playbook.regions, Step.CREATE)
    result.types = [[type_statement(each) for each in batch] for batch in batches]
    result.existing = [plan.target.full_name for plan in (*existing, *in_use)]
    result.states |= {name: present[name] for name in live}
    result.dropped = _dropped(migration, chosen) + dropped_types

    wanted = _wanted_settings(migration, plans, present)
    quotas = account_quotas(target.endpoint) if any(each.prewarm for each in wanted.values()) else None
    for plan in plans:
        name, asked = plan.target.name, wanted[plan.name]
        if plan.multi_region and not (regions and name in present):
            by_default = gets_ttl_by_default(playbook, plan.target, plan.source.name, plan.short_name)
            asked = asked.model_copy(
                update={"enable_ttl": asked.enable_ttl or (by_default and target.capabilities.managed)}
            )
        if name in present:
            changes, state = existing_table(target, plan.target, asked, present[name], prices)
            result.changes += changes
        else:
            statement, state = new_table(target, plan, asked, prices)
            result.tables.append(statement)
        result.states[name] = state
        result.changes += prewarm_actions(plan, Step.CREATE, asked.prewarm, state, quotas, prices)
    return result


def _existing_regions(migration: Migration) -> tuple[str, ...]:
    """Returns the Regions of the target's keyspace, if it has several. Refuses what rules out those of the playbook."""
    playbook, target = migration.playbook, migration.target
    if not target.capabilities.managed:
        return ()
    check_regions(playbook, target.endpoint.region)
    regions = keyspace_regions(target, playbook.target_keyspace)
    if regions or playbook.regions:
        refuse_own_keys(playbook)
    states = table_states(target, playbook.target_keyspace) if playbook.regions else {}
    if encrypted := [name for name, state in states.items() if state.encryption_key]:
        raise InputError(
            f"{playbook.where('regions')}: {list_names(playbook.target_keyspace, encrypted)} has a customer managed "
            "key, which a multi-Region table cannot have. Change it to an AWS owned key, or remove regions."
        )
    return regions


def _own_tables(migration: Migration, present: Mapping[str, TableState]) -> set[str]:
    """Returns the names of the target's tables that this directory has created, or has filled."""
    recorded = migration.recorded()
    filled = {record.identity.target_table_id for record in recorded.records.values() if record.identity}
    return {
        plan.target.name
        for plan in migration.plans
        if (state := present.get(plan.target.name))
        and (state.id in filled or was_created(migration.directory, plan.target, state.id))
    }


def _plan_alterations(migration: Migration, plans: list[TablePlan], found: Keyspace, result: CreatePlan) -> set[str]:
    """Adds to `result` what the source's changes call for. Returns the names of the plans that no change can fit."""
    stopped = set()
    for plan in plans:
        alterations = plan_alterations(migration.target, plan.target, found)
        if alterations.obstacles:
            advice = reset_advice(migration, plan, found, alterations.outdated_types).text
            reason = f"{'; and '.join(alterations.obstacles)}."
            result.refused.append(RefusedObject(plan.target.full_name, reason, f"{advice} Then run `copy`."))
            stopped.add(plan.name)
        elif alterations.of_table or alterations.of_types:
            result.altered.append(alterations)
    return stopped


def _alter_tables(migration: Migration, altered: list[Alterations], deadline: float) -> list[RefusedObject]:
    """Each table is planned again, because an earlier one may have seen to the types that they share."""
    target, refused = migration.target, []
    for table in (each.table for each in altered):
        found = target_schema(target, table.keyspace) or Keyspace(table.keyspace)
        alterations = plan_alterations(target, table, found)
        for each in alterations.statements:
            migration.notify(f"{each.subject}: {each.summary}")
        if why := send_alterations(target, alterations, deadline):
            remedy = "Let the target's login make that change (`check` prints the IAM policy), or make it yourself."
            refused.append(RefusedObject(table.full_name, why, remedy))
    return refused


def _cut_over_tables(target: Session, keyspace: str, present: Mapping[str, TableState]) -> set[str]:
    on_target = TargetRecords(target, keyspace).read() if present else {}
    return {
        name
        for name, state in present.items()
        if any(each.state is State.CUT_OVER for each in on_target.get(state.id, []))
    }


def _existing_tables(target: Session, keyspace: str, plans: list[TablePlan]) -> dict[str, TableState]:
    names = {plan.target.name for plan in plans}
    states = table_states(target, keyspace)
    return {name: state for name, state in states.items() if name in names and state.status != DELETING}


def _wanted_settings(
    migration: Migration, plans: list[TablePlan], present: Mapping[str, TableState]
) -> dict[str, ServiceSettings]:
    """Returns the service settings that `create` should apply to each table, by the name of its plan."""
    playbook = migration.playbook
    wanted = {plan.name: service_settings_of(playbook, plan) for plan in plans}
    if not migration.target.capabilities.managed:
        asked = sorted(
            {key for each in wanted.values() for key in each.asked} | ({"regions"} if playbook.regions else set())
        )
        if (
            asked and not migration.source.capabilities.managed
        ):  # Nobody expects them in a move from Keyspaces to Cassandra.
            migration.notify(f"Left out, because the target is not Amazon Keyspaces: {', '.join(asked)}")
        return dict.fromkeys(wanted, ServiceSettings())
    recorded = migration.recorded()
    for plan in plans:
        asked_for = wanted[plan.name]
        if len(asked_for.tags) > MOST_TAGS:
            raise InputError(
                f"{playbook.where('tables', plan.short_name, 'tags')}: {plan.target.full_name} would have "
                f"{len(asked_for.tags)} tags, and the limit is {MOST_TAGS}. Remove some."
            )
        if not (state := present.get(plan.target.name)) or recorded.record(plan.name).copied:
            continue
        if asked_for.load_capacity:
            wanted[plan.name] = asked_for.model_copy(update={"capacity": None})  # `copy` sets it when it ends.
        elif state.capacity == PLACEHOLDER_CAPACITY and was_created(migration.directory, plan.target, state.id):
            # It was made for a load_capacity that the playbook no longer has.
            wanted[plan.name] = asked_for.model_copy(update={"capacity": asked_for.capacity or ON_DEMAND})
    return wanted


def _create_objects(migration: Migration, plan: CreatePlan, deadline: float) -> list[RefusedObject]:
    target, refused = migration.target, _alter_tables(migration, plan.altered, deadline)
    tables = {each.target.name: each.target for each in migration.plans}

    def record(name: str, table_id: str) -> None:
        record_created(migration.directory, target.endpoint.identity, tables[name], table_id)

    if plan.keyspace:
        migration.notify(f"Creating the keyspace {plan.keyspace.subject}")
        send_keyspace(target, plan.keyspace, deadline)
        if regions_at_creation(migration.playbook) and target.capabilities.managed:
            wait_for_regions(target, plan.keyspace.subject, migration.notify)
    for batch in plan.types:
        migration.notify(f"Creating types: {', '.join(each.name for each in batch)}")
        refused += send_types(target, batch, deadline)
    if plan.tables:
        migration.notify(f"Creating {counted(len(plan.tables), 'table')} in {plan.tables[0].keyspace}")
    return refused + send_tables(target, plan.tables, record, deadline)


def _change_settings(migration: Migration, changes: list[CqlAction], deadline: float) -> list[str]:
    """Takes the journal's lock if there is a cost to record, unless it is held already, as it is by `reset`."""
    workspace, keyspace = migration.workspace, migration.playbook.keyspace
    locks = dollars(changes, "once") and not workspace.is_running(keyspace)
    with open_journal(workspace, keyspace) if locks else nullcontext():
        return send_billed_changes(migration.target, changes, deadline, migration.notify, migration.spending.charge)


def _unused_types(source: Keyspace, target: Session) -> tuple[list[UserType], list[DroppedFeature]]:
    """Splits the types that no table uses into those to create and those that the target would refuse."""
    used = {each.name for batch in types_in_order(source.tables.values(), source.name) for each in batch}
    kept, left = [], []
    for unused in (each for each in source.types.values() if each.name not in used):
        needed = (each for batch in types_in_order([], source.name, [unused]) for each in batch)
        if findings := [finding for each in needed for finding in refusals(target, each)]:
            left.append(DroppedFeature(unused.full_name, "type that no table uses", findings[0].message))
        else:
            kept.append(unused)
    return kept, left


def _missing_types(batches: list[list[UserType]], found: Keyspace | None, *, are_checked: bool) -> list[list[UserType]]:
    """Returns the types to create. One that exists must have the same fields in order, as cells are copied as bytes.

    `are_checked` says that the types which the tables need have been compared already.
    """
    existing = found.types if found else {}
    for wanted in () if are_checked else (each for batch in batches for each in batch):
        if (other := existing.get(wanted.name)) and not same_fields(wanted, other):
            raise InputError(
                f"The type {wanted.full_name} exists on the target with other fields. Drop it there, or choose "
                f"another --target-keyspace. It should be:\n{type_ddl(wanted)}"
            )
    return [missing for batch in batches if (missing := [each for each in batch if each.name not in existing])]


def _dropped(migration: Migration, plans: Sequence[TablePlan]) -> list[DroppedFeature]:
    """Returns what the planned tables have on the source and cannot have on the target, such as indexes."""
    source = without_replaced(migration.keyspace, migration.plans)
    names = {plan.source.name for plan in plans}
    kept = replace(
        source,
        tables={name: table for name, table in source.tables.items() if name in names},
        indexes={name: each for name, each in source.indexes.items() if each.table in names},
        views={name: each for name, each in source.views.items() if each.table in names},
        triggers={name: each for name, each in source.triggers.items() if each.table in names},
    )
    if migration.source.capabilities.managed:  # Keyspaces shows replication and storage options that have no effect.
        kept = replace(
            kept, replication={}, tables={name: replace(each, options={}) for name, each in kept.tables.items()}
        )
    return dropped(kept)
