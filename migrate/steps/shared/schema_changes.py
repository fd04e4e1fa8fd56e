"""Carries changes of the source's schema to the target, before a command writes rows.

The target's table is altered, and the table's new identity goes on record. Its old fingerprints no longer compare, so
the table is also marked as doubtful: the next pass scans both sides, and writes only the rows that differ. Only a table
that this directory has created or filled is altered, and never one that the application uses on the target.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from migrate.cluster.dropped_columns import column_drops
from migrate.cluster.masks import refuse_masks, refuse_unmasking
from migrate.config.changes import ChangeKind
from migrate.config.choices import Mode
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Keyspace
from migrate.engines.engine import Engine
from migrate.errors import IncompleteError, InputError, MigrateError
from migrate.load.transfer import Transfer
from migrate.load.unknown_expiry import why_ttl_choice_is_needed
from migrate.plan import adaptation
from migrate.plan.table_plan import TablePlan
from migrate.state.created import was_created
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event, State, allows
from migrate.state.recorded_columns import columns_dropped_again, with_columns_of
from migrate.state.recorded_transforms import recorded_transforms
from migrate.state.table_record import Identity
from migrate.steps.context import Migration
from migrate.steps.shared.added_transforms import only_adds
from migrate.steps.shared.admission import Intent, identity_of, refuse_swapped_sides
from migrate.steps.shared.startup import offload_buckets, prepare_transfer, start_engine
from migrate.steps.shared.unfollowed_changes import UnfollowedChangeError, needs_reset, refuse_unfit_table, reset_advice
from migrate.target.catalog import DELETING, table_states, target_schema
from migrate.target.default_ttl import FixedDefaultTtlError, fix_default_ttls
from migrate.target.handover import own_record, publish
from migrate.target.records import TargetRecords
from migrate.target.schema_changes import plan_alterations, send_alterations

_CAUSE = "schema_change"
# The journal's list of the source's tables whose copy is the user's to start. `sync` copies any other by itself.
_FIRST_TABLES = "first_tables"


@dataclass
class CarriedChanges:
    """What is left to do once the target has been altered."""

    stopped: dict[str, MigrateError] = field(default_factory=dict)  # why each of these tables cannot go on
    to_copy: list[str] = field(default_factory=list)  # the tables that are new, or were reset after a change


@contextmanager
def open_changed_transfer(migration: Migration, modules: Sequence[str], intent: Intent) -> Iterator[Transfer]:
    """Does what `open_transfer` does, after carrying any change of the schema."""
    with start_engine(migration, modules, intent) as engine:
        carry_schema_changes(migration, engine.journal, intent)
        yield prepare_transfer(migration, engine, intent)


def carry_schema_changes(migration: Migration, journal: Journal, intent: Intent) -> CarriedChanges:
    """Alters the target to fit `migration.plans`, and announces each change.

    If the intent `isolates` tables, the target also gets the new tables, and a change that cannot be followed stops
    only its table. Otherwise that is raised.
    """
    return _Carrier(migration, journal, intent).run()


def prepare_changed_transfer(migration: Migration, engine: Engine, intent: Intent, changes: CarriedChanges) -> Transfer:
    """Calls `prepare_transfer` with the stopped tables in `not_ready`, and announces which have stopped or go on.

    A new column may need a choice of `unknown_ttl`, so a table that lacks one is stopped too.
    """
    stopped, events, conceal = changes.stopped, migration.events, migration.playbook.conceal
    transfer = prepare_transfer(migration, engine, intent, {name: conceal(str(why)) for name, why in stopped.items()})
    questions = {
        pair.name: question
        for pair in transfer.pairs
        if pair.plan.mode is not Mode.AGE_OUT and (question := why_ttl_choice_is_needed(pair.source))
    }
    if questions and migration.isolates_tables:
        stopped |= {name: InputError(question) for name, question in questions.items()}
        pairs = [pair for pair in transfer.pairs if pair.name not in questions]
        transfer = replace(transfer, pairs=pairs, not_ready={**transfer.not_ready, **questions})
    for name, error in stopped.items():
        with engine.journal.editing(name) as record:
            record.problem, record.followed = conceal(str(error)), None
            if allows(record.state, Event.FALL_BEHIND):
                record.advance(Event.FALL_BEHIND)
    if stopped and not transfer.pairs and not intent.looping:
        raise next(iter(stopped.values()))
    for name, error in stopped.items():
        if isinstance(error, UnfollowedChangeError):
            events.stalled(_CAUSE, conceal(str(error)), table=name)
        else:
            events.stalled(_CAUSE, f"{name} has stopped.", table=name, detail=conceal(str(error)))
    for cause, name_or_none in events.stalls:
        if cause == _CAUSE and name_or_none not in stopped:
            events.recovered(_CAUSE, f"{name_or_none} is no longer stopped.", table=name_or_none)
    return transfer


class _Carrier:
    def __init__(self, migration: Migration, journal: Journal, intent: Intent) -> None:
        self._migration, self._journal, self._intent = migration, journal, intent
        self._playbook = playbook = migration.playbook
        self._plans = migration.plans
        self._on_source = table_states(migration.source, playbook.keyspace)
        states = table_states(migration.target, playbook.target_keyspace)
        self._on_target = {name: state for name, state in states.items() if state.status != DELETING}
        self._records = TargetRecords(migration.target, playbook.target_keyspace)
        self._published = self._records.read()
        self._drops = column_drops(migration.source, playbook.keyspace)
        self._result = CarriedChanges(dict(migration.unplanned))

    def run(self) -> CarriedChanges:
        migration = self._migration
        identities = {plan.name: each for plan in self._plans if (each := self._identity(plan))}
        refuse_swapped_sides(migration.source, self._playbook.keyspace, identities)
        if not self._is_same_migration():
            self._check_access(self._plans)
            return self._result  # `prepare_transfer` says what is wrong.
        self._note_first_tables()
        self._note_dropped_tables()
        missing = []
        for plan in self._plans:
            if self._is_left_alone(plan):
                continue
            with self._isolating(plan):
                self._check_access([plan])
                if plan.name in identities:
                    self._carry(plan, identities[plan.name])
                elif self._may_create(plan):
                    self._alter(plan)
                    missing.append(plan)
        self._create(missing)
        self._result.to_copy = [
            plan.name for plan in self._plans if self._is_new(plan) and plan.name not in self._result.stopped
        ]
        return self._result

    @contextmanager
    def _isolating(self, *plans: TablePlan) -> Iterator[None]:
        try:
            yield
        except MigrateError as error:
            if isinstance(error, UnfollowedChangeError):  # Once these are reset, they are copied like new tables.
                first = set(self._journal.facts()[_FIRST_TABLES]) - set(error.tables_to_reset)
                self._journal.set_facts(**{_FIRST_TABLES: sorted(first)})
            if not self._migration.isolates_tables:
                raise
            self._result.stopped |= dict.fromkeys((plan.name for plan in plans), error)

    def _check_access(self, plans: list[TablePlan]) -> None:
        """Makes the checks that `start_engine` leaves out when tables are isolated, since a new column may fail one."""
        migration = self._migration
        if migration.isolates_tables:
            refuse_masks(migration.source, plans)
            refuse_unmasking(plans, self._playbook.acknowledged)
            for obstacle in adaptation.obstacles(plans, migration.target_behaviour):
                raise InputError(obstacle)

    @cached_property
    def _existing(self) -> Keyspace:
        name = self._playbook.target_keyspace
        return target_schema(self._migration.target, name) or Keyspace(name)

    def _identity(self, plan: TablePlan) -> Identity | None:
        source, target = self._on_source.get(plan.source.name), self._on_target.get(plan.target.name)
        if source and target:
            return identity_of(self._migration.source, self._migration.target, plan, source, target)
        return None

    def _is_same_migration(self) -> bool:
        """Whether these are the clusters that the journal is about, and the source is still live for some table."""
        source, ids = self._migration.source, {state.id for state in self._on_target.values()}
        hosts = () if source.capabilities.managed else tuple(node.host_id for node in source.members)
        records = [self._journal.record(name) for name in self._journal.tables()]
        copies = [each.identity for each in records if each.identity]
        return not copies or any(
            each.target_table_id in ids
            and not replace(each, source_cluster=source.cluster_info.cluster_name, source_hosts=hosts).changes(each)
            for each in copies
        )

    def _is_left_alone(self, plan: TablePlan) -> bool:
        record, state = self._journal.record(plan.name), self._on_target.get(plan.target.name)
        on_target = self._published.get(state.id, []) if state else []
        if any(each is State.CUT_OVER for each in (record.state, *(each.state for each in on_target))):
            return True
        return self._intent.event is Event.SYNC and not (record.copied or self._is_new(plan))

    def _is_new(self, plan: TablePlan) -> bool:
        """Whether the table came after the first ones, and neither this nor another directory has copied it."""
        record, state = self._journal.record(plan.name), self._on_target.get(plan.target.name)
        elsewhere = state and self._published.get(state.id) and not record.identity
        is_later = plan.source.name not in self._journal.facts()[_FIRST_TABLES]
        return is_later and not (record.copied or elsewhere)

    def _may_create(self, plan: TablePlan) -> bool:
        """`follow` creates any table that has never been copied, and `sync` only a new one.

        Once every table is cut over, nothing shows that the source is still in use.
        """
        journal = self._journal
        states = {record.state for record in map(journal.record, journal.tables()) if record.identity}
        is_over = states == {State.CUT_OVER} and self._is_new(plan)
        is_absent = plan.source.name in self._on_source and not journal.record(plan.name).identity
        return self._intent.isolates and is_absent and not is_over

    def _carry(self, plan: TablePlan, identity: Identity) -> None:
        record = self._journal.record(plan.name)
        theirs = own_record(self._published, plan.name, identity.target_table_id)
        if not record.identity:
            if not theirs and was_created(self._migration.directory, plan.target, identity.target_table_id):
                self._alter(plan)
            self._record_columns(plan)
            return
        befores = [record.identity, *([theirs.identity] if theirs else [])]
        # Any other change is for `prepare_transfer` to refuse.
        if any(_differs_in_more_than_schema(identity, before) for before in befores):
            return
        if any(before.source_table_id != identity.source_table_id for before in befores):
            if self._intent.isolates:
                raise self._needs_reset(plan, ["it was dropped and created again on the source"])
            return
        columns = record.columns.source if record.columns else None
        transforms = [before.transforms for before in befores if before.transforms != identity.transforms]
        adds = all(only_adds(each, identity.transforms, plan.source, columns) for each in transforms)
        is_repair = self._intent.event is Event.REPAIR  # which puts the new identity on record when it has finished
        if transforms and not (self._intent.yes if is_repair else adds):
            return
        if transforms:
            offload_buckets(self._migration.source, self._migration.target, [plan])
        self._alter(plan, rewrites=any(before.source_schema != identity.source_schema for before in befores))
        self._note_returned_columns(plan)
        if is_repair:
            return
        if any(map(identity.changes, befores)):
            self._adopt(plan, identity, "Its transforms have" if transforms else "Its schema has")
        self._record_columns(plan)
        has_other_default = self._on_target[plan.target.name].default_ttl != plan.target.default_ttl
        if has_other_default and self._intent.isolates and not record.handed_back:
            try:
                fix_default_ttls(self._migration.target, [plan], lambda line: self._announce(plan, f"{line}."))
            except FixedDefaultTtlError:
                obstacle = "its default TTL has changed, and the target refused that for a multi-Region table"
                raise self._needs_reset(plan, [obstacle]) from None

    def _note_returned_columns(self, plan: TablePlan) -> None:
        """After an accident on the source, the values that the next pass clears are the only copy."""
        record = self._journal.record(plan.name)
        if not (before := record.columns) or record.column_returned:
            return
        returned = columns_dropped_again(plan, before.drops, self._drops.get(plan.source.name, {}))
        returned += [column.name for column in plan.target.columns if column.name in before.left]
        if returned:
            with self._journal.editing(plan.name) as record:
                record.column_returned = True
            self._announce(
                plan,
                f"{plan.name}: The column {quote_name(returned[0])} was dropped, and is back. The values that only the "
                "target still has are saved for `undo`, and then cleared.",
            )

    def _alter(self, plan: TablePlan, *, rewrites: bool = False) -> None:
        """Alters the table and its types. `rewrites` says that the source's columns are not those on record."""
        target, existing = self._migration.target, self._existing
        alterations = plan_alterations(target, plan.target, existing)
        obstacles = [*alterations.obstacles, *(self._dropped_statics(plan) if rewrites else ())]
        if obstacles or alterations.statements:
            refuse_unfit_table(target, plan)
        if obstacles:
            raise self._needs_reset(plan, obstacles, alterations.outdated_types)
        if plan.target.name not in existing.tables:
            alterations.new_types.clear()  # These are created with the table.
        if not alterations.statements:
            return
        self._look_again(plan)
        del self._existing
        for each in alterations.statements:
            self._announce(plan, f"{each.subject}: {each.summary}, to match the source and the playbook.")
        if refusal := send_alterations(target, alterations):
            raise IncompleteError(
                f"The target refused a change that {plan.name} needs: {refusal.rstrip('.')}. Let the target's login "
                "make it (`check` prints the IAM policy), or run that statement yourself. It is then picked up."
            )

    def _dropped_statics(self, plan: TablePlan) -> Iterator[str]:
        """The values of a static column would keep a partition visible on the target after its last row has gone."""
        columns, planned = self._journal.record(plan.name).columns, {each.name for each in plan.target.columns}
        for column in self._existing.tables[plan.target.name].statics:
            if columns and column.name in columns.target and column.name not in planned:
                yield (
                    f"its static column {quote_name(column.name)} was dropped, and the values that the target keeps "
                    "would make empty partitions show as rows"
                )

    def _needs_reset(
        self, plan: TablePlan, obstacles: list[str], types: set[str] | None = None
    ) -> UnfollowedChangeError:
        types = types or plan_alterations(self._migration.target, plan.target, self._existing).outdated_types
        return needs_reset(plan, obstacles, reset_advice(self._migration, plan, self._existing, types))

    def _look_again(self, plan: TablePlan) -> None:
        """Has every row of the table compared with the target again."""
        with self._journal.editing(plan.name) as record:
            if record.identity:
                record.doubtful, record.followed, record.verified, record.open_scans = True, None, None, None
            if allows(record.state, Event.FALL_BEHIND):
                record.advance(Event.FALL_BEHIND)

    def _adopt(self, plan: TablePlan, identity: Identity, subject: str) -> None:
        journal = self._journal
        with journal.transaction():
            self._look_again(plan)
            with journal.editing(plan.name) as record:
                record.identity = identity
                record.transforms = recorded_transforms(self._playbook, plan, journal.folder)
        publish(journal, self._records, self._published, {plan.name: identity})
        who = "Both sides are compared, and only" if self._intent.isolates else "After the copy, run `sync`, so that"
        self._announce(plan, f"{plan.name}: {subject} changed. {who} the rows that differ are written.")

    def _record_columns(self, plan: TablePlan) -> None:
        record, drops = self._journal.record(plan.name), self._drops.get(plan.source.name, {})
        before = record.columns if record.identity else None
        now = replace(with_columns_of(plan, before), drops=drops)
        if before:
            kept = {column.name for column in self._existing.tables[plan.target.name].columns}
            expires = self._on_target[plan.target.name].ttl_enabled and not plan.target.has_counters
            expiry = " One that would outlast its row is saved for `undo`, and cleared." * expires
            for name in sorted(kept.intersection(now.left).difference(before.left)):
                self._announce(
                    plan,
                    f"{plan.target.full_name}: The column {quote_name(name)} is no longer copied. It stays on the "
                    f"target, with the values that it has.{expiry}",
                )
            if before.drops != drops:  # No commit log names the rows that lose their values in this way.
                self._look_again(plan)
        with self._journal.editing(plan.name) as record:
            record.columns = now

    def _note_first_tables(self) -> None:
        """Until a copy has begun, every table of the source is one of the first."""
        journal, tables = self._journal, self._migration.keyspace.tables
        known = journal.facts().get(_FIRST_TABLES)
        has_begun = any(journal.record(name).identity for name in journal.tables())
        if known is None or not (has_begun or self._intent.event is Event.SYNC):
            journal.set_facts(**{_FIRST_TABLES: sorted({*tables, *(known or ())})})

    def _note_dropped_tables(self) -> None:
        journal, tables = self._journal, self._migration.keyspace.tables
        for name in journal.tables():
            record = journal.record(name)
            is_gone = (record.base_table or name).partition(".")[2] not in tables
            if not record.identity or record.state is State.CUT_OVER or is_gone == record.source_dropped:
                continue
            if is_gone:
                self._migration.events.notice(
                    f"{name} was dropped on the source. Its copy, {record.identity.target_table}, stays as it is.",
                    table=name,
                    cause=_CAUSE,
                )
            with journal.editing(name) as record:
                record.source_dropped = is_gone

    def _create(self, plans: list[TablePlan]) -> None:
        """Creates the tables of the first start together, and later ones apart, since the target may refuse one."""
        for group in [[plan] for plan in plans] if self._migration.isolates_tables else filter(None, [plans]):
            with self._isolating(*group):
                from migrate.steps.create import create  # only here, since it brings all the rules with it

                result = create(self._migration, only=group)
                for refused in result.refused:
                    raise InputError(f"{refused.name} cannot be created. {refused.reason} {refused.remedy}")
                for plan in group:
                    self._announce(plan, f"{plan.target.full_name}: The table has been created on the target.")
                    self._record_columns(plan)
                for each in result.dropped if self._migration.isolates_tables else ():
                    self._announce(group[0], f"{each.object}: Left behind: {each.what} ({each.why}).")
                for line in result.refused_settings:
                    self._migration.notify(line)

    def _announce(self, plan: TablePlan, message: str) -> None:
        self._migration.events.notice(self._playbook.conceal(message), table=plan.name, cause=_CAUSE)


def _differs_in_more_than_schema(now: Identity, before: Identity) -> bool:
    same_table = replace(before, source_table_id=now.source_table_id, source_schema=now.source_schema)
    return any(change.kind is not ChangeKind.TRANSFORMS for change in now.changes(same_table))
