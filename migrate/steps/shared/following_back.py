"""Setting up a `Follower` of the target, which both `follow --reverse` and `cutover --reverse --within` run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from migrate import clock
from migrate.aws.policy import protects
from migrate.engines.api import Worker
from migrate.errors import InputError
from migrate.feeds.streams import StreamFeed, turn_own_streams_off
from migrate.follow.follower import Direction, Follower
from migrate.follow.queue import ChangeQueue
from migrate.follow.reverse_applier import ReverseApplier
from migrate.follow.store import FollowStore
from migrate.follow.tables import FollowedTable
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import Transfer
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event
from migrate.state.table_record import Followed
from migrate.steps.context import Migration
from migrate.steps.shared.following import forget_interrupted
from migrate.steps.shared.schema_watch import SchemaWatch
from migrate.target.catalog import table_states
from migrate.verify.rollback.state_index import StateIndex, remove_state_index


@contextmanager
def open_reverse_follower(rollback: Migration, transfer: Transfer, *, compacts: bool = True) -> Iterator[Follower]:
    """Follows the streams of the transfer's tables, apart from lookups, which the source's own indexes stand for."""
    journal, store, playbook = transfer.journal, FollowStore(transfer.journal, backwards=True), transfer.playbook
    if not transfer.target.capabilities.managed:
        raise InputError("Only Amazon Keyspaces has change streams to follow. Use `sync --reverse`, which scans.")
    if not (pairs := [pair for pair in transfer.pairs if not pair.plan.lookup]):
        raise InputError("Lookup tables have nothing to carry back. Name the tables that they are made from.")
    forget_interrupted(store, pairs)
    with ExitStack() as stack:
        gate = stack.enter_context(
            closing(
                Gate(transfer, rollback.source, "sync --reverse --once", Event.CARRY_BACK, saved_as="follow --reverse")
            )
        )
        permits = gate.admit({pair.name: PlannedChanges(1, overwrites=1, deleting=True) for pair in pairs})
        protected = pairs if protects(playbook) else []
        lasting = {pair.plan.target.name: playbook.protection(pair.plan.short_name).stream for pair in protected}
        targets = [pair.plan.target for pair in pairs]
        feed = StreamFeed(transfer.target, targets, store.position, lasting=lasting, notify=rollback.notify)
        stack.callback(feed.close, finished=False)
        tables = []
        for pair in pairs:
            store.tidy(pair.name)
            queues = {part.static: ChangeQueue() for part in pair.target.parts}
            followed = journal.record(pair.name).followed or Followed(clock.now())
            permit, held = permits.get(pair.name), gate.holds.get(pair.name)
            tables.append(FollowedTable(pair, pair.plan.target.name, queues, followed, permit, held, backwards=True))
            index = stack.enter_context(closing(StateIndex(journal, pair.name)))
            index.update(rollback.notify)
            stack.callback(index.seal)

        def applier(worker: Worker, table: FollowedTable, static: bool) -> ReverseApplier:
            assert table.permit
            return ReverseApplier(worker, journal, table.pair, table.permit, table.queues[static], static=static)

        watch = SchemaWatch(rollback)
        direction = Direction(True, applier, lambda: _ttl_change(transfer, tables) or watch.change())
        with Follower(transfer, gate, feed, tables, direction, rollback.events).running(compacts=compacts) as follower:
            yield follower


def _ttl_change(transfer: Transfer, tables: Sequence[FollowedTable]) -> str | None:
    """Expiries are not read from a table without TTL, so rows may have gone back without theirs in the last moments."""
    states = table_states(transfer.target, transfer.playbook.target_keyspace)
    for table in tables:
        if (state := states.get(table.listens_to)) and state.ttl_enabled and not table.pair.target.ttl_enabled:
            table.add_gap(cause := f"TTL has been turned on for {table.pair.plan.target.full_name}.")
            return cause
    return None


def stop_streams(rollback: Migration, journal: Journal) -> None:
    """Turns off the streams that `follow --reverse` turned on, and forgets what it has followed."""
    store = FollowStore(journal, backwards=True)
    if (position := store.position) is not None:
        turn_own_streams_off(rollback.target, rollback.playbook.target_keyspace, position, rollback.notify)
        store.forget_all()
        for name in journal.tables():
            remove_state_index(journal, name)


def stop_unneeded_streams(rollback: Migration, journal: Journal) -> None:
    """Does that once the last followed table is back on the source."""
    if not FollowStore(journal, backwards=True).followed_tables():
        stop_streams(rollback, journal)
