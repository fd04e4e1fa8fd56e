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
    before: RowState | None = field(default=None, compare=False)  # the target's state from which its changes count
    source_before: RowState | None = field(default=None, compare=False)  # the source's, if its changes are overwritten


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
        points, put_back = _starting_points(part, earlier)
        undone = put_back is not None
        before, source_unchanged = self._target_before(points, on_source, now)
        source_unchanged &= not undone
        target_change = change(part, before, on_target, self.target_timed, now, exact=self.exact)
        both_timed = [one and other for one, other in zip(self.source_timed, self.target_timed, strict=True)]
        difference = change(part, on_source, on_target, both_timed, now, exact=self.exact)
        left_out = has_original and not on_source.exists
        unexpired = before if before.row_expiry >= now - TOLERANCE_SECONDS else RowState.absent(part)
        agreed = Decision(agreed=True, before=unexpired)

        if source_unchanged and target_change and target_change.columns is not None:
            # If the source's row was never copied, a counter began at zero on the target, or the row is there under
            # another key. Neither can be merged.
            if not (has_original and not before.exists and (part.table.has_counters or has_other_key)):
                return Decision(change=target_change, copied=self._copied(unexpired, now), before=unexpired)
            conflict = Conflict.NEVER_COPIED
        elif put_back is not None and left_out and (on_target.exists or not has_other_key):
            # The transforms hide the source's row, so only the record of the `undo` can tell where it differs.
            conflict, difference = Conflict.SOURCE_ONLY, RowChange(put_back.union(target_change.columns or ()))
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
        return Decision(
            change=replace(difference, columns=columns),
            copied=[at in columns for at in range(len(part.values))],
            before=unexpired,
            source_before=points[0].source if points[0].source.exists or not before.exists else None,
        )

    def _copied(self, before: RowState, now: float) -> list[bool]:
        """Mark the cells that go from the source if the target's row has gone.

        A row also goes when its last value is removed or expires. So a cell that may outlive its copy is left out once
        that copy has expired.
        """
        ends = zip(before.cells or (), before.expiries, strict=False)
        return [bool(cell) and not (self.retimed and (end or NEVER) <= now + TOLERANCE_SECONDS) for cell, end in ends]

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


def _starting_points(
    part: TablePart, earlier: Sequence[Mapping[str, Any]]
) -> tuple[list[_StartingPoint], frozenset[int] | None]:
    """Return the last known states of the two sides, followed by each write that has been attempted since.

    If the last thing done to the source's row was an `undo`, the second result has the cells that it put back.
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
    marks = (each["cell_hashes"] for each in attempts if each["hash"] == UNDONE)
    put_back = frozenset(at for cells in marks for at, cell in enumerate(cells[: len(part.values)]) if cell)
    undone = bool(attempts) and attempts[-1]["hash"] == UNDONE
    return [
        _StartingPoint(source, target),
        *(_StartingPoint(state, state) for state in attempted),
    ], put_back if undone else None
