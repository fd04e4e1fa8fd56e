"""What a rollback does with one row, decided from its earlier states and its present state on each side.

Nothing here reads or writes a cluster. All states are in the target's form, that is, after the transforms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from migrate.cql.batch import TablePart
from migrate.verify.row_states import RowChange, RowState, SeenOn, change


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
    cells_before: Sequence[int] = ()  # a hash of each cell before that change, or 0 where it was null
    conflict: Conflict | None = None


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
    rekeyed: bool = False  # a transform may change keys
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
        now: float,
    ) -> Decision:
        """Decide on one key, of which `earlier` has all the stored states.

        `has_original` says that the source has a row for the key. It can have one even if `on_source` is absent,
        because the transforms may leave that row out.
        """
        part = self.part
        before, source_unchanged = self._target_before(earlier, on_source, now)
        target_change = change(part, before, on_target, self.target_timed, now, exact=self.exact)
        both_timed = [one and other for one, other in zip(self.source_timed, self.target_timed, strict=True)]
        difference = change(part, on_source, on_target, both_timed, now, exact=self.exact)
        left_out = has_original and not on_source.exists

        if source_unchanged and target_change and target_change.columns is not None:
            # If the source's row was never copied, a counter began at zero on the target, or the row is there under
            # another key. Neither can be merged.
            unmergeable = part.table.has_counters or (self.rekeyed and left_out)
            if not (has_original and not before.exists and unmergeable):
                return Decision(change=target_change, cells_before=before.cells or ())
            conflict = Conflict.NEVER_COPIED
        elif not difference:
            return Decision(agreed=True)
        elif part.static and self.filtered and not target_change and (left_out or not before.exists):
            # Statics come and go with their partition's kept rows, so carrying back a row can hide or reveal them.
            return Decision(agreed=True)
        elif target_change:
            conflict = Conflict.BOTH
        elif not source_unchanged:
            conflict = Conflict.SOURCE_ONLY
        else:
            return Decision()

        # What the target never had is not a change made there, so it stays on the source even when the target wins.
        if self.overwrite and (on_target.exists or before.exists):
            assert on_target.cells is not None and on_source.cells is not None
            columns = frozenset(at for at in difference.columns or () if before.exists or on_target.cells[at])
            return Decision(change=replace(difference, columns=columns), cells_before=on_source.cells)
        return Decision(conflict=conflict)

    def _target_before(
        self, earlier: Sequence[Mapping[str, Any]], on_source: RowState, now: float
    ) -> tuple[RowState, bool]:
        """Return the state from which the target's changes count, and whether nobody else has changed the source.

        The source may be as it was last seen, or as the write of an interrupted rollback has left it.
        """
        points = _starting_points(self.part, earlier)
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


def _starting_points(part: TablePart, earlier: Sequence[Mapping[str, Any]]) -> list[_StartingPoint]:
    """Return the last known states of the two sides, followed by each write that has been attempted since."""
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
    attempted = (RowState.stored(part, each) for each in attempts)
    return [_StartingPoint(source, target), *(_StartingPoint(state, state) for state in attempted)]
