"""What a rollback does with one row, decided from its earlier states and its present state on each side.

Nothing here reads or writes a cluster. All states are in the target's form, that is, after the transforms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from migrate.cql.batch import NEVER, TablePart
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.row_states import UNDONE, RowChange, RowState, SeenOn, change


class Conflict(StrEnum):
    """Why a row is left as it is on the source. The value is what the report says."""

    BOTH = "changed on both sides"
    SOURCE_ONLY = "changed only on the original"
    NEVER_COPIED = "the original has a row here that was never copied"


@dataclass(frozen=True)
class Decision:
    """At most one of `agreed`, `change` and `conflict` is set. With none, neither side has changed the row."""

    agreed: bool = False  # the sides are alike now, so their states can be the starting point of the next pass
    change: RowChange | None = None  # made on the target, and to be carried back to the source
    copied: Sequence[bool] = ()  # for each cell, whether it goes from the source if the target's row has gone
    conflict: Conflict | None = None
    deletes_row: bool = field(default=False, compare=False)  # the target's row was deleted, and cannot have expired
    before: RowState | None = field(default=None, compare=False)  # the target's state from which its changes count


class _StartingPoint(NamedTuple):
    """A state of the source, and the state of the target that corresponded to it."""

    source: RowState
    target: RowState


@dataclass(frozen=True)
class MergeRules:
    """The facts about a table's rows, or its statics, on which a decision depends."""

    part: TablePart
    source_timed: Sequence[bool]  # for each value column, whether the source can tell its expiry
    target_timed: Sequence[bool]
    retimed: bool = False  # a transform sets expiries, so a cell can expire on the target and stay on the source
    filtered: bool = False  # statics are copied only if a filter keeps a row of their partition
    overwrite: bool = False  # the target's row wins a conflict
    exact: bool = False  # both sides can tell every hidden expiry

    def decide(
        self,
        earlier: Sequence[Mapping[str, Any]],
        on_source: RowState,
        on_target: RowState,
        *,
        has_original: bool,
        has_other_key: bool = False,
        now: float,
    ) -> Decision:
        """Decide on one key, of which `earlier` has all the stored states.

        `has_original` says that the source has a row for the key. It can have one even if `on_source` is absent,
        because the transforms may leave that row out, or give it another key, which `has_other_key` says.
        """
        part = self.part
        points, undone = _starting_points(part, earlier)
        before, source_unchanged = self._target_before(points, on_source, now)
        source_unchanged &= not undone
        target_change = change(part, before, on_target, self.target_timed, now, exact=self.exact)
        both_timed = [one and other for one, other in zip(self.source_timed, self.target_timed, strict=True)]
        difference = change(part, on_source, on_target, both_timed, now, exact=self.exact)
        left_out = has_original and not on_source.exists
        agreed = Decision(agreed=True, before=before)

        if source_unchanged and target_change and target_change.columns is not None:
            # If the source's row was never copied, a counter began at zero on the target, or the row is there under
            # another key. Neither can be merged.
            if not (has_original and not before.exists and (part.table.has_counters or has_other_key)):
                return self._carry(target_change, before, now)
            conflict = Conflict.NEVER_COPIED
        elif undone and left_out and (on_target.exists or not has_other_key):
            # The transforms hide what `undo` has put back, so any cell may differ.
            conflict, difference = Conflict.SOURCE_ONLY, RowChange(frozenset(range(len(part.values))))
        elif not difference:
            return agreed
        elif part.static and self.filtered and not (target_change or undone) and (left_out or not before.exists):
            # Statics come and go with their partition's kept rows, so carrying back a row can hide or reveal them.
            return agreed
        elif source_unchanged and not target_change:
            return Decision()
        elif difference := self._in_changed_cells(difference, points[0], target_change, on_source, on_target, now):
            conflict = Conflict.BOTH if target_change else Conflict.SOURCE_ONLY
        else:
            return agreed

        # What the target never had is not a change made there, so it stays on the source even when the target wins.
        had_row = before.exists or undone
        if not (self.overwrite and (on_target.exists or had_row)):
            return Decision(conflict=conflict)
        assert on_target.cells is not None
        columns = frozenset(at for at in difference.columns or () if had_row or on_target.cells[at])
        deleted = target_change.deleted or not (before.exists or on_target.exists)
        replaced = [deleted or at in columns for at in range(len(part.values))]
        return Decision(
            change=replace(difference, columns=columns), copied=replaced, deletes_row=deleted, before=before
        )

    def _carry(self, target_change: RowChange, before: RowState, now: float) -> Decision:
        """A row whose last values had expiries that the target cannot tell may have expired, and not been deleted.

        The cells that had expired before those then stay on the source, where they may outlive their copies.
        """
        assert before.cells is not None
        copied, deleted = [bool(cell) for cell in before.cells], target_change.deleted
        if self.retimed and deleted:
            ends = zip(copied, before.expiries, strict=True)
            lasting = [had and (expiry or NEVER) > now + TOLERANCE_SECONDS for had, expiry in ends]
            deleted = any(lasts and timed for lasts, timed in zip(lasting, self.target_timed, strict=True))
            copied = copied if deleted else lasting
        return Decision(change=target_change, copied=copied, deletes_row=deleted, before=before)

    def _in_changed_cells(
        self,
        difference: RowChange,
        start: _StartingPoint,
        target_change: RowChange,
        on_source: RowState,
        on_target: RowState,
        now: float,
    ) -> RowChange:
        """Leave out of a difference the cells that nobody has changed, where only the transforms differ."""
        was = start.source
        was = replace(was, cells=start.target.cells) if was.cells is None and was.hash == start.target.hash else was
        ours = change(self.part, was, on_source, self.source_timed, now, exact=self.exact).columns
        theirs = target_change.columns
        if ours is None or theirs is None or difference.columns is None:
            return difference
        assert on_source.cells is not None and on_target.cells is not None
        # One write to both sides takes the default TTL of each, and the transform has changed the target's.
        alike = {at for at in theirs if self.retimed and on_source.cells[at] == on_target.cells[at]}
        return replace(difference, columns=difference.columns & ((ours | theirs) - alike))

    def _target_before(
        self, points: Sequence[_StartingPoint], on_source: RowState, now: float
    ) -> tuple[RowState, bool]:
        """Return the state from which the target's changes count, and whether nobody else has changed the source.

        The source may be as it was last seen, or as the write of an interrupted rollback has left it.
        """
        matching = [
            each
            for each in points
            if not change(self.part, each.source, on_source, self.source_timed, now, exact=self.exact)
        ]
        before = (matching[-1] if matching else points[0]).target
        if before.cells is None and before.hash == on_source.hash:
            before = replace(before, cells=on_source.cells)
        if self.exact and matching and before.hash == on_source.hash and None in before.expiries:
            # The expiries of collections were not stored, but the source has not changed.
            known = [ours or theirs for ours, theirs in zip(before.expiries, on_source.expiries, strict=True)]
            before = replace(before, expiries=known, elements=on_source.elements)
        return before, bool(matching)


def _starting_points(part: TablePart, earlier: Sequence[Mapping[str, Any]]) -> tuple[list[_StartingPoint], bool]:
    """Return the last known states of the two sides, followed by each write that has been attempted since.

    The second result says whether the last thing done to the source's row was an `undo`.
    """
    last: dict[SeenOn, Mapping[str, Any]] = {}
    attempts: list[Mapping[str, Any]] = []
    for entry in sorted(earlier, key=lambda each: each["seen_at"] or 0):
        if entry["seen"] == SeenOn.ATTEMPT:
            attempts.append(entry)
        else:
            last |= dict.fromkeys([SeenOn(entry["seen"])] if entry["seen"] else [SeenOn.SOURCE, SeenOn.TARGET], entry)
            attempts.clear()
    source, target = (
        RowState.stored(part, last[side]) if side in last else RowState.absent(part)
        for side in (SeenOn.SOURCE, SeenOn.TARGET)
    )
    attempted = (RowState.stored(part, each) for each in attempts if each["hash"] != UNDONE)
    undone = bool(attempts) and attempts[-1]["hash"] == UNDONE
    return [_StartingPoint(source, target), *(_StartingPoint(state, state) for state in attempted)], undone
