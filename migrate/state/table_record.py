"""What the journal stores about one table. The field names are stored keys, so renaming one changes the format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from migrate import clock
from migrate.config.changes import ChangedValue, ChangeKind, find_changes
from migrate.config.choices import Mode, UnknownTtl
from migrate.state.life_cycle import TRANSITIONS, Event, State

_LONGEST_HISTORY = 50


@dataclass(frozen=True)
class Identity:
    """Which table is copied to which, and how. Addresses and logins are no part of it, so they may change.

    Each field that is compared declares the kind of its change, and what a message calls it.
    """

    source_cluster: Annotated[str, ChangeKind.SOURCE, "source cluster"]
    source_data_center: Annotated[str, ChangeKind.SOURCE_LAYOUT, "source data centre"]
    source_table_id: Annotated[str, ChangeKind.SOURCE, "source table id"]
    source_schema: Annotated[str, ChangeKind.SOURCE_LAYOUT, "source schema"]  # a digest
    target_cluster: Annotated[str, ChangeKind.TARGET, "target cluster"]
    target_table: Annotated[str, ChangeKind.TARGET, "target table"]
    target_table_id: Annotated[str, ChangeKind.TARGET, "target table id"]
    transforms: Annotated[str, ChangeKind.TRANSFORMS, "transforms"]  # a digest
    mode: Annotated[Mode, ChangeKind.DATA, "mode"]
    # A cluster restored from a backup has the name and the table ids of the first one, but none of its host ids.
    source_hosts: tuple[str, ...] = ()

    def changes(self, before: Identity) -> list[ChangedValue]:
        """Returns the values that differ from `before`. Nodes may come and go, as long as one of them remains."""
        kinds = {label: kind for kind, label in _COMPARED.values()}
        found = find_changes(before._values(), self._values(), kinds)
        other_nodes = before.source_hosts and self.source_hosts and not {*before.source_hosts} & {*self.source_hosts}
        if other_nodes and before.source_cluster == self.source_cluster:
            now = "one with none of the nodes that it had"
            found.append(ChangedValue("source cluster", before.source_cluster, now, ChangeKind.SOURCE))
        return found

    def _values(self) -> dict[str, object]:
        return {label: getattr(self, name) for name, (_, label) in _COMPARED.items()}


_COMPARED: dict[str, tuple[ChangeKind, str]] = {
    name: get_args(hint)[1:]
    for name, hint in get_type_hints(Identity, include_extras=True).items()
    if get_origin(hint) is Annotated
}


def describe_changes(changes: Iterable[ChangedValue]) -> str:
    """Lists the changes of a table's identity, to follow the table's name in a message."""
    return "; ".join(f"its {change}" for change in changes)


class Transition(NamedTuple):
    at: float
    state: State


@dataclass(frozen=True)
class LastVerification:
    """The outcome of the last verification that covered every row."""

    at: float  # when its scans began
    complete: bool
    missing: int
    extra: int
    different: int
    source_rows: int | None = None
    target_rows: int | None = None
    seconds: float | None = None  # of the command, if it did nothing but verify

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.different


@dataclass(frozen=True)
class OpenScans:
    """The scans of an unfinished verification, with the settings that a later one must share to resume them."""

    began_at: float
    identity: Identity
    sample: float | None
    hidden_expiries: int  # the value of the `Hidden` flags that they read


@dataclass(frozen=True)
class RecordedTransforms:
    """A table's `transforms` as the playbook gave them, with `${NAME}` in place of each secret."""

    entries: list[dict[str, dict[str, Any]]]
    secret_names: list[str]


@dataclass(frozen=True)
class Followed:
    """A feed has named every key of the table that has changed since `since`, and no other command has written to
    it."""

    since: float
    verified_at: float | None = None  # when the last complete scan of both sides began
    gaps: tuple[str, ...] = ()  # why `since` has moved on after that

    @property
    def verified(self) -> bool:
        return self.verified_at is not None and self.verified_at > self.since


@dataclass(frozen=True)
class RecordedColumns:
    """The columns with which a table is being copied."""

    source: dict[str, str]  # the type of each
    target: list[str]
    left: list[str] = field(default_factory=list)  # were copied earlier, and may still hold those values on the target
    drops: dict[str, str] = field(default_factory=dict)  # when the source last dropped a column of each name


class CutOverRows(StrEnum):
    """Where a rollback finds the rows as they were at the cut-over."""

    SNAPSHOT = "snapshot"  # the scan that `cutover` made
    LAST_WRITTEN = "last written"  # no scan was made, so the fingerprints of the last writes are used


@dataclass
class TableRecord:
    state: State = State.CREATED
    history: list[Transition] = field(default_factory=list)
    handovers: int = 0  # times that the application has changed sides; of two records, the higher count is the newer
    identity: Identity | None = None  # recorded with the first write
    transforms: RecordedTransforms | None = None
    columns: RecordedColumns | None = None
    unknown_ttl: UnknownTtl | None = None
    base_table: str | None = None  # of a lookup table: the table whose scan fills it
    began_at: float | None = None  # the first write, where a transform counts expiries from it
    truncations: dict[str, int] | None = None  # the last accepted TRUNCATE times of the live side, by host id
    cut_over_rows: CutOverRows | None = None  # None if the cut-over was made from another directory

    writing: bool = False  # a pass is writing, or was when it died
    doubtful: bool = False  # the target may hold something other than what its fingerprints say was written
    column_returned: bool = False  # a dropped column is back, so the next pass clears values that only the target has
    source_dropped: bool = False  # the source no longer has the table, and that has been announced
    cut_off_at: float = 0  # when writes were last left with an unknown outcome
    handed_back: bool = False  # the application has left the target, and no pass has written there since
    undid_rollback: bool = False  # `undo` has taken some of the target's changes off the source again
    restored: bool = False  # `undo` has put back rows, which the next pass would remove again
    is_queue: bool = False  # the application routinely deletes many of its rows, so that is no alarm
    filled_elsewhere: bool = False  # it held rows that the toolkit has no record of writing

    current_as_of: float | None = None  # the target has every change made on the source before this time
    carried_back_as_of: float | None = None  # the same of the source, during a rollback
    rejected: int | None = None  # rows, by the last pass that tried them all
    problem: str | None = None  # what the last pass could not do
    verified: LastVerification | None = None
    open_scans: OpenScans | None = None
    followed: Followed | None = None

    @property
    def copied(self) -> bool:
        return self.state not in (State.CREATED, State.COPYING)

    @property
    def has_been_live(self) -> bool:
        """Whether the application has ever used the target's table instead of the source's."""
        return self.handovers > 0

    @property
    def since(self) -> float | None:
        return self.history[-1].at if self.history else None

    def advance(self, event: Event) -> None:
        """Applies an event. Raises KeyError if the state does not allow it, so check with `allows` first."""
        state = TRANSITIONS[self.state][event]
        self.handovers += (state is State.CUT_OVER) != (self.state is State.CUT_OVER)
        self.column_returned &= event is not Event.CATCH_UP
        self.enter(state, clock.now())

    def enter(self, state: State, at: float) -> None:
        """Sets the state directly, for a change that has already happened elsewhere. Otherwise use `advance`."""
        if state is not self.state:
            self.state, self.history = state, [*self.history, Transition(at, state)][-_LONGEST_HISTORY:]
