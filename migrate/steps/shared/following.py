"""Setting up a `Follower` of the source, which both `follow` and `cutover --within` run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from migrate import clock
from migrate.config.choices import Mode
from migrate.engines.api import Worker
from migrate.follow.applier import ForwardApplier
from migrate.follow.follower import Direction, Follower
from migrate.follow.key_index import has_index, remove_index
from migrate.follow.queue import ChangeQueue
from migrate.follow.store import FollowStore
from migrate.follow.tables import FollowedTable
from migrate.load.gate import PlannedChanges
from migrate.load.transfer import TablePair, Transfer
from migrate.state.following import read_freeze
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event
from migrate.state.table_record import Followed
from migrate.steps.context import Migration
from migrate.steps.shared.feeds import open_feed
from migrate.steps.shared.schema_watch import SchemaWatch
from migrate.steps.shared.writing import open_gate

NOT_COPIED, NOT_INDEXED = "its copy is not finished", "its keys are being indexed"


@contextmanager
def open_follower(migration: Migration, transfer: Transfer, *, compacts: bool = True) -> Iterator[Follower]:
    """Follows the transfer's tables that are in `freeze` mode. One that is not copied yet only collects its keys."""
    journal, store = transfer.journal, FollowStore(transfer.journal)
    pairs = [pair for pair in transfer.pairs if pair.plan.mode is Mode.FREEZE]
    copied = [pair for pair in pairs if journal.record(pair.name).copied]
    watch = SchemaWatch(migration)
    forget_interrupted(store, pairs)
    _forget_unlogged_changes(store, pairs, watch)
    gate = open_gate(migration, replace(transfer, pairs=copied), "sync --once", Event.SYNC, saved_as="follow")
    with closing(gate):
        permits = gate.admit({pair.name: PlannedChanges(1, overwrites=1, deleting=True) for pair in copied})
        feed = open_feed(migration, journal, {pair.plan.source.name for pair in pairs}, store.position)
        try:
            tables = [_followed_table(journal, pair) for pair in pairs]
            for table in tables:
                store.tidy(table.name)
                if why := gate.holds.get(table.name) or _why_not_yet(journal, table):
                    table.idle_because = why
                else:
                    table.permit = permits[table.name]

            def applier(worker: Worker, table: FollowedTable, static: bool) -> ForwardApplier:
                assert table.permit
                return ForwardApplier(worker, journal, table.pair, table.permit, table.queues[static], static=static)

            direction = Direction(False, applier, watch.change)
            with Follower(transfer, gate, feed, tables, direction, migration.events).running(
                compacts=compacts
            ) as follower:
                yield follower
        finally:
            feed.close(finished=(finished := not (store.followed_tables() or read_freeze(journal))))
            if finished:
                store.forget_all()


def forget_interrupted(store: FollowStore, pairs: list[TablePair]) -> None:
    """A table's keys count only if the feed has been read for it without a break, and it is still the same table."""
    journal, identities = store.journal, {pair.name: pair.identity for pair in pairs}
    for name in {*store.followed_tables(), *identities}:
        record = journal.record(name)
        if name not in identities:
            is_current = record.followed is None
        else:
            is_changed = record.identity and identities[name].changes(record.identity)
            is_current = bool(record.followed and store.position is not None and not is_changed)
        if not is_current:
            store.forget(name)


def _forget_unlogged_changes(store: FollowStore, pairs: list[TablePair], watch: SchemaWatch) -> None:
    """A column that is dropped and added again loses its values, which no commit log shows."""
    for pair in pairs:
        columns = store.journal.record(pair.name).columns
        if columns and columns.drops != watch.drops.get(pair.plan.source.name, {}):
            store.forget(pair.name)


def _followed_table(journal: Journal, pair: TablePair) -> FollowedTable:
    plan = pair.plan
    parts = [True] * bool(plan.from_statics or plan.target.statics) + [False] * (not plan.from_statics)
    followed = journal.record(pair.name).followed or Followed(clock.now())
    return FollowedTable(pair, plan.source.name, {static: ChangeQueue() for static in parts}, followed)


def _why_not_yet(journal: Journal, table: FollowedTable) -> str | None:
    if not journal.record(table.name).copied:
        remove_index(journal, table.name)
        return NOT_COPIED
    if table.pair.plan.rekeyed and not has_index(journal, table.name):
        table.followed = replace(table.followed, verified_at=None)
        return NOT_INDEXED
    return None
