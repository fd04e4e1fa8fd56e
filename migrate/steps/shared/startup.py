"""What every command that reads or writes rows does before it starts, and checks again when it finishes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from migrate import clock
from migrate.capacity.apply import restore_capacity
from migrate.cluster.dropped_columns import column_drops
from migrate.cluster.inventory import inventory
from migrate.cluster.masks import refuse_unmasking
from migrate.cluster.quorum import require_quorum
from migrate.cluster.session import Session
from migrate.config.choices import UnknownTtl
from migrate.cql.quoting import quote_name
from migrate.cql.schema import POINTER
from migrate.engines.engine import Engine, open_engine
from migrate.errors import IncompleteError, InputError
from migrate.formatting import iso_time
from migrate.load import survey
from migrate.load.buckets import Buckets
from migrate.load.side import TableSide
from migrate.load.transfer import TablePair, Transfer
from migrate.plan.adaptation import compares_by_value, obstacles
from migrate.plan.table_plan import TablePlan
from migrate.state.fingerprints import HiddenExpiries
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event
from migrate.state.recorded_columns import columns_dropped_again, with_columns_of
from migrate.state.table_record import describe_changes
from migrate.steps.context import Migration
from migrate.steps.shared.admission import Intent, admit, identity_of, refuse_other_identity, refuse_swapped_sides
from migrate.steps.shared.freeze import end_abandoned_freeze
from migrate.steps.shared.locking import ask_to_step_aside, locked_journal
from migrate.steps.shared.regions import count_other_regions
from migrate.target.catalog import TableState, table_states, target_schema
from migrate.target.mismatches import check_matches
from migrate.target.waiting import wait_active

_ASKING_FOR_A_TURN = Event.CUT_OVER, Event.SYNC, Event.UNDO_CUT_OVER, Event.CARRY_BACK, Event.ROLL_BACK


class AlteredError(IncompleteError):
    """Tables were altered or replaced during a pass. `tables` has a clause for each that says how."""

    def __init__(self, tables: dict[str, str]) -> None:
        name, what = next(iter(tables.items()))
        super().__init__(
            f"Cannot go on with {name}: {what}. It changed during the run, so the result does not count. Run the "
            "command again, which carries the change over or says what to do."
        )
        self.tables = tables


@contextmanager
def open_transfer(migration: Migration, modules: Sequence[str], intent: Intent) -> Iterator[Transfer]:
    """Starts the engine and prepares the tables, for a command that makes a single pass."""
    with start_engine(migration, modules, intent) as engine:
        yield prepare_transfer(migration, engine, intent)


@contextmanager
def start_engine(
    migration: Migration, modules: Sequence[str], intent: Intent, *, looping: bool = False
) -> Iterator[Engine]:
    """Takes the journal and starts the workers. `modules` are those that define the jobs they will run.

    Nothing is created on disk until both clusters have answered. Capacity that a killed copy left raised is restored,
    unless this is a copy, which may need it again. A `looping` command steps aside when another one asks.
    """
    end_abandoned_freeze(migration, intent.event)  # first, since the application is down until then
    with migration.isolating_tables() if intent.isolates else nullcontext():
        playbook, _, _ = migration.playbook, migration.plans, migration.target
        if intent.event in (Event.COPY, Event.SYNC, Event.REPAIR):
            if not migration.isolates_tables:  # Otherwise each table is checked when its changes are carried.
                refuse_unmasking(migration.plans, playbook.acknowledged)
            require_quorum(migration.source, migration.keyspace)
        if not looping and (playbook.only_tables or intent.event in _ASKING_FOR_A_TURN):
            ask_to_step_aside(migration.workspace, playbook.keyspace, migration.notify)
        with (
            locked_journal(migration.workspace, playbook, intent.command, steps_aside=looping) as journal,
            open_engine(playbook, journal, modules, migration.engine_hooks) as engine,
        ):
            if intent.event is not Event.COPY:
                restore_capacity(migration.target, journal, migration.notify)
            yield engine


def prepare_transfer(
    migration: Migration, engine: Engine, intent: Intent, stopped: Mapping[str, str] | None = None
) -> Transfer:
    """Returns the tables that the command may work on now, each checked against what is on record for it.

    The `stopped` tables are left in `not_ready`, with their reasons.
    """
    playbook, target, journal = migration.playbook, migration.target, engine.journal
    admitted = admit(migration.playbook, migration.target, journal, migration.plans, intent, stopped)
    _heed_findings(migration, admitted.plans, intent)
    states = wait_active(target, playbook.target_keyspace, [plan.target.name for plan in admitted.plans])
    pairs = _pairs(migration, journal, admitted.plans, states)
    if intent.event:
        refuse_swapped_sides(migration.source, playbook.keyspace, {pair.name: pair.identity for pair in pairs})
    for pair in pairs:
        refuse_other_identity(journal, pair.name, pair.identity, admitted.on_target, intent)
    check_matches(target, admitted.plans)
    count_other_regions(migration)
    with journal.transaction():
        for pair in pairs:
            with journal.editing(pair.name) as record:
                if record.writing:  # A run that died while writing may have sent more than its receipts say.
                    record.writing, record.doubtful, record.cut_off_at = False, True, clock.now()
    return Transfer(playbook, pairs, engine, target, migration.notify, admitted.not_ready, admitted.elsewhere)


def _heed_findings(migration: Migration, plans: list[TablePlan], intent: Intent) -> None:
    """Refuses writes that the probes have shown to be unsafe on this target, and says what is compared less
    strictly."""
    writes = intent.event in (Event.COPY, Event.SYNC, Event.REPAIR)
    if writes and (found := list(obstacles(plans, migration.target_behaviour))):
        raise InputError("\n".join([*found, "Nothing was written."]))
    if any(map(compares_by_value, plans)):
        migration.notify_once(
            "The target changes the scale of decimals, so they are compared by value: 19.90 equals 19.9"
        )


def recheck_plans(migration: Migration, transfer: Transfer) -> dict[str, TablePlan]:
    """Reads the source's schema again after a pass, and returns the playbook's plans for it by name.

    Raises AlteredError if a table was altered or replaced meanwhile, because the pass then proves nothing about it.
    """
    playbook = migration.playbook
    plans = {
        plan.name: plan
        for plan in migration.plan(inventory(migration.source, playbook.keyspace).keyspaces[playbook.keyspace])
    }
    on_source, on_target = (
        table_states(migration.source, playbook.keyspace),
        table_states(transfer.target, playbook.target_keyspace),
    )
    altered, drops = {}, column_drops(migration.source, playbook.keyspace)
    for pair in transfer.pairs:
        plan = plans.get(pair.name)
        if pair.name in migration.unplanned:
            altered[pair.name] = "the playbook no longer fits it"
        elif plan is None or plan.source.name not in on_source or plan.target.name not in on_target:
            altered[pair.name] = "it was dropped on one side"
        else:
            states = on_source[plan.source.name], on_target[plan.target.name]
            if changes := identity_of(migration.source, migration.target, plan, *states).changes(pair.identity):
                altered[pair.name] = describe_changes(changes)
            elif again := columns_dropped_again(plan, pair.column_drops, drops.get(plan.source.name, {})):
                altered[pair.name] = f"its column {quote_name(again[0])} was dropped and added again"
    if altered:
        raise AlteredError(altered)
    check_matches(transfer.target, [pair.plan for pair in transfer.pairs])
    return plans


def _pairs(
    migration: Migration, journal: Journal, plans: list[TablePlan], states: dict[str, TableState]
) -> list[TablePair]:
    recover, on_source = migration.playbook.recover_ttl, table_states(migration.source, migration.playbook.keyspace)
    if gone := [plan.source.full_name for plan in plans if plan.source.name not in on_source]:
        raise IncompleteError(f"{gone[0]} has been dropped on the source. Its copy on the target is as it was.")
    sources = survey.sides(
        migration.source.cluster_info, [plan.source for plan in plans], is_source=True, recover=recover
    )
    targets = survey.sides(
        migration.target.cluster_info, [plan.target for plan in plans], is_source=False, recover=recover
    )
    buckets = offload_buckets(migration.source, migration.target, plans)
    wider = _sides_with_left_columns(migration, journal, plans)
    drops = column_drops(migration.source, migration.playbook.keyspace)
    began = {
        plan.source.name: _began_at(migration.notify_once, journal, plan) for plan in plans if plan.counts_from_writes
    }

    def with_state(side: TableSide, state: TableState) -> TableSide:
        has_pointers = any(column.stored_as == POINTER for column in side.table.columns)
        timestamps = state.client_timestamps and side.cluster_info.capabilities.managed
        own = replace(buckets, table_id=state.id) if has_pointers else None
        return replace(
            side,
            ttl_enabled=state.ttl_enabled,
            default_ttl=state.default_ttl,
            client_timestamps=timestamps,
            buckets=own,
        )

    return [
        TablePair(
            plan,
            replace(
                with_state(source, on_source[plan.source.name]),
                unknown_ttl=plan.unknown_ttl,
                began_at=began.get(plan.source.name),
                planned=_planned_expiries(plan, source),
            ),
            replace(with_state(target, state), with_left_columns=whole and with_state(whole, state)),
            identity_of(migration.source, migration.target, plan, on_source[plan.source.name], state),
            state.write_units,
            state.capacity.read_units or state.warm_units[0] or None,
            drops.get(plan.source.name, {}),
        )
        for plan, source, target in zip(plans, sources, targets, strict=True)
        for state, whole in [(states[plan.target.name], wider.get(plan.target.name))]
    ]


def _sides_with_left_columns(migration: Migration, journal: Journal, plans: list[TablePlan]) -> dict[str, TableSide]:
    """Returns, by name, the target's tables that have columns which were copied earlier and no longer are."""
    target, playbook = migration.target, migration.playbook
    left = {plan.name: with_columns_of(plan, journal.record(plan.name).columns).left for plan in plans}
    if not any(left.values()) or not (schema := target_schema(target, playbook.target_keyspace)):
        return {}
    tables = [
        replace(plan.target, columns=(*plan.target.columns, *columns))
        for plan in plans
        if (table := schema.tables.get(plan.target.name))
        and (columns := [each for each in table.regulars if each.name in left[plan.name]])
    ]
    sides = survey.sides(target.cluster_info, tables, is_source=False, recover=playbook.recover_ttl)
    return {side.table.name: side for side in sides}


def _planned_expiries(plan: TablePlan, source: TableSide) -> HiddenExpiries:
    """Returns the expiries that TTL() cannot read but that the plan determines, so that they can be compared."""
    if plan.unknown_ttl is UnknownTtl.DEFAULT and not source.recovers_ttl:  # a guess that counts from each read
        return HiddenExpiries.NONE
    if plan.lookup:
        return HiddenExpiries.KEY_ONLY | HiddenExpiries.ROW
    return HiddenExpiries.KEY_ONLY if plan.counts_from_writes else HiddenExpiries.NONE


def offload_buckets(source: Session, target: Session, plans: list[TablePlan]) -> Buckets:
    """Checks the buckets of the `offload` transforms. They use the Region and profile of the side that is Keyspaces."""
    ends = target.endpoint, source.endpoint
    aws = next((end for end in ends if end.region), ends[0])
    buckets = Buckets(frozenset(name for plan in plans for name in plan.buckets), aws.region, aws.profile)
    buckets.check()
    return buckets


def _began_at(notify: Callable[[str], None], journal: Journal, plan: TablePlan) -> float:
    """Returns the time from which the `ttl` transform counts: that of the table's first write, or else now."""
    if began := journal.record(plan.source.full_name).began_at:
        notify(f"{plan.name}: unless `from` or a later write says otherwise, ttl counts from {iso_time(began)}")
    return began or clock.now()
