"""The gate, which every write to a table has to pass.

A pass first works out what it would change, and asks the gate. The gate checks both clusters again, and either holds
the table back or gives a `Permit`, without which no job can get a writer. Before each set of deletes or overwrites, the
writer has the gate `confirm` that nothing has changed since, and saves the rows for `undo`.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from migrate import clock
from migrate.cluster.session import Session
from migrate.cluster.truncation import truncations, was_truncated
from migrate.config.choices import Mode
from migrate.engines.api import Job, JobAssignment
from migrate.errors import InputError
from migrate.keyspaces import limits
from migrate.load.transfer import TablePair, Transfer
from migrate.load.write.guarded_writer import Permit
from migrate.plurals import counted
from migrate.state.created import was_created
from migrate.state.journal import read_journal
from migrate.state.life_cycle import Event, State
from migrate.state.recorded_transforms import keep_playbook, recorded_transforms
from migrate.state.saved_passes import SavedPass
from migrate.state.table_record import TableRecord
from migrate.state.units import Receipt, Task
from migrate.target.catalog import table_states
from migrate.target.ddl import enable_ttl
from migrate.target.handover import ByTableId, publish
from migrate.target.records import TargetRecords

_MOST_EXTRA = 0.01  # The share of a table that may be deleted without --yes, if no record shows who wrote those rows.
_NEARLY_ALL, _HALF = 0.9, 0.5
_QUEUE_SHARE = 0.1  # A table is taken for a queue once a pass deletes this share of it, and inserts this share of that.
_FEWEST_TO_HOLD = 100  # Where the cluster reports truncations, fewer deletes than this never hold a table back.
_RECHECK_SECONDS = 1


@dataclass(frozen=True)
class PlannedChanges:
    """What a pass would change in one table, on the side that it writes to."""

    rows: int = 0  # the number of rows that the side holds now
    inserts: int = 0
    overwrites: int = 0
    deletes: int = 0
    deleting: bool = False  # whether the pass means to carry out the deletes
    whole: bool = False  # whether it compared every row


@dataclass(frozen=True)
class _ClusterFacts:
    """The table ids of both clusters at one moment, and the truncations of the side that is read."""

    source_ids: dict[str, str]
    target_ids: dict[str, str]
    truncations: dict[str, dict[str, int]]
    at: float


class Gate:
    """Decides which tables one pass may write to. Create it before the pass begins to scan.

    `command` is what the user should run again with `--yes` to overrule it. Each permit causes `event` in its table's
    life cycle. For a rollback's event, `backwards` is true and the gate guards the source. If the pass is `undoable`,
    `undo` lists it and can put back the rows that it saved. It does so under `saved_as`, if that is given.
    """

    def __init__(
        self,
        transfer: Transfer,
        source: Session,
        command: str,
        event: Event,
        *,
        yes: bool = False,
        undoable: bool = True,
        saved_as: str | None = None,
    ) -> None:
        self.source, self._event, self.backwards = source, event, event is Event.CARRY_BACK
        self._undoable, self._saved_as = undoable, saved_as or command
        self.holds: dict[str, str] = {}  # why a table was not written to, by its name
        self._transfer, self._journal, self._command, self._yes = transfer, transfer.journal, command, yes
        self._pairs = {pair.name: pair for pair in transfer.pairs}
        self._records = TargetRecords(transfer.target, transfer.playbook.target_keyspace)
        self._on_target = self._records.read()
        self._first = self._latest = self._read_clusters()
        self._id, self._began = uuid.uuid4().hex[:12], clock.now()
        self._empty_undo_entries: dict[str, SavedPass] = {}
        self._maybe_in_use: dict[str, str] = {}
        self._permitted: set[str] = set()
        self._reading = threading.Lock()

    def why_keep_extra(self, pair: TablePair, extra: int, rows: int) -> str | None:
        """Return why rows that only the target has must not be deleted, or None. They may be someone else's."""
        if other := self._other_source(pair):
            return f"extra rows were kept, because {other} is copied into the same table"
        if extra > _MOST_EXTRA * rows and not self._yes:
            return (
                f"{counted(extra, 'extra row')} kept: that is over 1% of the table. If they should go, run "
                f"`{self._with_yes(pair)}`, which saves them first"
            )
        return None

    def suspect_in_use(self, name: str, cause: str) -> None:
        """Hold back a table that the application may still be using on the target, whatever the pass finds."""
        self._maybe_in_use[name] = cause

    def admit(self, planned: Mapping[str, PlannedChanges]) -> dict[str, Permit]:
        """Return a permit for each table that may be changed as planned. `holds` gets the reason for each other one."""
        if any(each.inserts or each.overwrites or each.deletes for each in planned.values()):
            self._latest = self._read_clusters()
        permits = {}
        with self._journal.transaction():
            for name, changes in planned.items():
                pair = self._pairs[name]
                with self._journal.editing(name) as record:
                    if why := self._change_meanwhile(pair) or self._why_hold(pair, record, changes):
                        self.holds[name] = why
                    else:
                        permits[name] = self._permit(pair, record, changes)
        if not self.backwards:
            if permits:
                keep_playbook(self._transfer.playbook, self._journal.folder)
            publish(
                self._journal, self._records, self._on_target, {name: self._pairs[name].identity for name in permits}
            )
        return permits

    def assignment(
        self, kind: str, pair: TablePair, job: Job, on_receipt: Callable[[Receipt], None] | None = None
    ) -> tuple[TablePair, JobAssignment]:
        """Wrap a job that writes for `Transfer.write`, so that each of its changes is confirmed by this gate."""

        def turn_ttl_on(_: str) -> None:
            self._transfer.notify(
                f"{pair.name} has expiring cells: turning TTL on for the target table, which cannot be undone"
            )
            enable_ttl(
                *((self.source, pair.plan.source) if self.backwards else (self._transfer.target, pair.plan.target))
            )

        side, capacity = (pair.source, None) if self.backwards else (pair.target, pair.capacity)
        usual = limits.NEW_TABLE_WRITE_UNITS if side.cluster_info.capabilities.limited else math.inf
        rate = min(filter(None, (self._transfer.playbook.write_units, capacity)), default=usual)
        host = Task(kind, pair.plan.base_table) if pair.plan.base_table else None
        return pair, JobAssignment(
            Task(kind, pair.name),
            job,
            rate,
            turn_ttl_on,
            on_receipt,
            lambda saving: self.confirm(pair, saving),
            base_task=host,
        )

    def adopt(self, pair: TablePair) -> None:
        """Record that the table is a whole copy of this source under these transforms, whatever it was before."""
        with self._journal.editing(pair.name) as record:
            record.advance(Event.FINISH_COPY)
            record.identity, record.base_table, record.unknown_ttl = (
                pair.identity,
                pair.plan.base_table,
                pair.plan.unknown_ttl,
            )
            record.transforms = recorded_transforms(self._transfer.playbook, pair.plan, self._journal.folder)
        publish(self._journal, self._records, self._on_target, {pair.name: pair.identity})

    def confirm(self, pair: TablePair, saving: bool) -> None:
        """Raise an InputError if the table may no longer be changed. `saving` says that rows are about to be saved.

        This runs in a thread, after a worker has read some rows and before it changes them. A cut-over is recorded
        before the application's first write, so a worker that has seen such a write is sure to be stopped here.
        """
        if saving:
            self._empty_undo_entries.pop(pair.name, None)
        on_target = self._records.read(pair.plan.target.name)
        with self._reading:
            if time.monotonic() - self._latest.at > _RECHECK_SECONDS:
                self._latest = self._read_clusters()
        if why := self._refusal(pair, on_target):
            raise InputError(why)

    def refusals(self) -> dict[str, str]:
        """Look at both clusters now, and return what `confirm` would raise for each table that has had a permit."""
        on_target = self._records.read()
        with self._reading:
            self._latest = self._read_clusters()
        return {name: why for name in list(self._permitted) if (why := self._refusal(self._pairs[name], on_target))}

    def _refusal(self, pair: TablePair, on_target: ByTableId) -> str | None:
        records = on_target.get(pair.identity.target_table_id, [])
        if records and any(each.state is State.CUT_OVER for each in records) != self.backwards:
            done = "rolled back" if self.backwards else "cut over"
            return f"{pair.name} has just been {done} from another directory, so nothing more was written."
        return (why := self._change_meanwhile(pair)) and f"{pair.name}: {why}."

    def close(self) -> None:
        """Forget the entries for `undo` under which nothing was saved."""
        with self._journal.transaction():
            while self._empty_undo_entries:
                self._journal.forget_saved_pass(self._empty_undo_entries.popitem()[1])

    def _read_clusters(self) -> _ClusterFacts:
        playbook, target = self._transfer.playbook, self._transfer.target
        ids = [
            {name: state.id for name, state in table_states(session, keyspace).items()}
            for session, keyspace in ((self.source, playbook.keyspace), (target, playbook.target_keyspace))
        ]
        return _ClusterFacts(
            ids[0], ids[1], truncations(target if self.backwards else self.source) or {}, time.monotonic()
        )

    def _truncations(self, view: _ClusterFacts, pair: TablePair) -> dict[str, int] | None:
        return view.truncations.get(pair.identity.target_table_id if self.backwards else pair.identity.source_table_id)

    def _change_meanwhile(self, pair: TablePair) -> str | None:
        """Return a reason to stop if the table was dropped, replaced or truncated since the gate was created."""
        first, latest, plan = self._first, self._latest, pair.plan
        replaced = latest.source_ids.get(plan.source.name) != first.source_ids.get(plan.source.name)
        if replaced or latest.target_ids.get(plan.target.name) != pair.identity.target_table_id:
            return "it was dropped or replaced on one side during the pass, so nothing more was written"
        if (before := self._truncations(first, pair)) and was_truncated(before, self._truncations(latest, pair) or {}):
            return f"it was truncated on the {self._read_side} during the pass, so nothing more was written"
        return None

    def _why_hold(self, pair: TablePair, record: TableRecord, changes: PlannedChanges) -> str | None:
        """Return the reason why these changes need `--yes`, or None if they look ordinary."""
        loses_data = changes.deletes or changes.overwrites
        if self._yes:
            return None
        if pair.name in self._maybe_in_use:
            cause = self._maybe_in_use[pair.name]
        elif loses_data and self._was_truncated(pair, record):
            cause = f"it was truncated on the {self._read_side}, so the other side may hold the only copy of its rows"
        elif loses_data and record.restored:
            cause = "this would take away rows that `undo` has put back"
        elif self._would_empty(pair, record, changes):
            cause = f"{changes.deletes:,} of its {counted(changes.rows)} are gone from the {self._read_side}"
        elif changes.rows and (loses_data or changes.inserts) and not self._is_known_copy(pair, record):
            cause = (
                f"nothing shows that {pair.plan.target.full_name} is a copy of it, and an application may be using it"
            )
        else:
            return None
        return (
            f"nothing was written, because {cause}. If the {self._read_side} is right as it is, run "
            f"`{self._with_yes(pair)}`, which saves what it removes for `undo`"
        )

    def _with_yes(self, pair: TablePair) -> str:
        """The command to advise. It names the table, so that its --yes covers no other."""
        return f"{self._command} --yes --table {quote(pair.plan.short_name)}"

    def _was_truncated(self, pair: TablePair, record: TableRecord) -> bool:
        now = self._truncations(self._first, pair)
        return record.truncations is not None and now is not None and was_truncated(record.truncations, now)

    def _would_empty(self, pair: TablePair, record: TableRecord, changes: PlannedChanges) -> bool:
        """Whether the pass would delete nearly every row, which suggests an accident on the side that is read.

        A table that is used as a queue loses most of its rows too, but it gains new ones or has done the same before.
        """
        sees_truncation = record.truncations is not None and self._truncations(self._first, pair) is not None
        return (
            changes.deleting
            and changes.deletes >= max(_NEARLY_ALL * changes.rows, _FEWEST_TO_HOLD if sees_truncation else 2)
            and changes.inserts < (_QUEUE_SHARE if sees_truncation else _HALF) * changes.deletes
            and not (record.is_queue and sees_truncation)
        )

    def _is_known_copy(self, pair: TablePair, record: TableRecord) -> bool:
        """Whether the journal or the target has a record that the toolkit created or filled this table."""
        table_id = pair.identity.target_table_id
        if record.identity or any(each.table == pair.name for each in self._on_target.get(table_id, [])):
            return True
        return was_created(self._journal.directory, pair.plan.target, table_id) and not self._other_source(pair)

    def _permit(self, pair: TablePair, record: TableRecord, changes: PlannedChanges) -> Permit:
        """Record in the journal that the table is about to be written to, and return its permit."""
        on_target = [each for each in self._on_target.get(pair.identity.target_table_id, []) if each.table == pair.name]
        record.advance(self._event)
        if record.identity is None:
            record.identity, record.base_table = pair.identity, pair.plan.base_table
            record.filled_elsewhere = changes.rows > 0 and not on_target
            record.truncations = self._truncations(self._first, pair)
        if not self.backwards and not pair.identity.changes(record.identity):
            record.identity = pair.identity  # with the hosts of today
            record.transforms = recorded_transforms(self._transfer.playbook, pair.plan, self._journal.folder)
            record.unknown_ttl = record.unknown_ttl or pair.plan.unknown_ttl
        record.began_at = record.began_at or pair.source.began_at
        record.handed_back &= not changes.whole
        truncated = self._was_truncated(pair, record)
        if changes.whole and (changes.deleting or not changes.deletes):
            record.truncations, record.restored = self._truncations(self._first, pair), False
            is_queue = changes.inserts >= _QUEUE_SHARE * changes.deletes >= _QUEUE_SHARE**2 * changes.rows > 0
            record.is_queue |= is_queue and not truncated
        used = record.has_been_live or record.filled_elsewhere or pair.plan.mode is not Mode.FREEZE
        saved = SavedPass(
            self._id,
            self._saved_as,
            self._began,
            pair.name,
            pair.identity,
            self.backwards,
            self.backwards or not (used and pair.target.ttl_enabled),
        )
        if self._undoable and pair.name not in self._permitted:
            self._permitted.add(pair.name)
            self._journal.add_saved_pass(saved)
            self._empty_undo_entries[pair.name] = saved
        saves_overwritten = used or self._yes or record.column_returned
        return Permit(saved.task, saves_overwritten=saves_overwritten, may_delete=changes.deleting)

    def _other_source(self, pair: TablePair) -> str | None:
        """Return the name of another source table that is copied into the same table of the target, if any."""
        table_id = pair.identity.target_table_id
        if self.backwards:
            return None
        others = (each.table for each in self._on_target.get(table_id, []) if each.table != pair.name)
        return next(others, None) or self._copied_from_elsewhere.get(table_id)

    @cached_property
    def _copied_from_elsewhere(self) -> dict[str, str]:
        """The tables in the journals of the directory's other keyspaces, by the id of each one's target table."""
        workspace, tables = self._journal.workspace, {}
        for keyspace in set(workspace.keyspaces()) - {self._journal.keyspace}:
            with read_journal(workspace, keyspace) as journal:
                for table in journal.tables():
                    if identity := journal.record(table).identity:
                        tables[identity.target_table_id] = table
        return tables

    @property
    def _read_side(self) -> str:
        return "target" if self.backwards else "source"
