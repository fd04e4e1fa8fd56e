"""What every feed of changed keys provides.

A packed key is the key's cells in the order of the primary key, each behind its four-byte length, as in a fingerprint.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from migrate.errors import InputError

Position = dict[str, str]  # how far each node or shard has been read, in terms that only its feed understands


class UnreadFeedError(InputError):
    """Some nodes cannot be read. Each line of the message gives a cause and its remedy."""


class Bound(NamedTuple):
    """One end of a slice, as the first few clustering values. With none, the slice is open at that end."""

    values: tuple[bytes | None, ...] = ()
    inclusive: bool = True


class Slice(NamedTuple):
    """Rows of one partition, of which any may have changed. `start` comes first in the table's clustering order."""

    partition: bytes  # packed
    start: Bound = Bound()
    end: Bound = Bound()


@dataclass
class TableChanges:
    """What has changed in one table. A deleted partition is an open slice, and its statics too if the table has any.

    In a table without clustering columns, every change is to a row.
    """

    rows: set[bytes] = field(default_factory=set)  # packed primary keys
    deleted: set[bytes] = field(default_factory=set)  # those of `rows` for which the feed has seen a delete of the row
    statics: set[bytes] = field(default_factory=set)  # packed partition keys
    slices: set[Slice] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.rows) + len(self.statics) + len(self.slices)

    def update(self, other: "TableChanges") -> None:
        self.rows |= other.rows
        self.deleted |= other.deleted
        self.statics |= other.statics
        self.slices |= other.slices


@dataclass(frozen=True)
class Gap:
    """Changes that the feed may have missed, and that only a scan which begins after this report can find."""

    cause: str  # a sentence that names the node or shard
    tables: frozenset[str] | None = None  # None is every table


@dataclass
class Changes:
    """What a feed has seen since it was last asked. Tables go by their names on the side that is being followed."""

    tables: dict[str, TableChanges] = field(default_factory=lambda: defaultdict(TableChanges))
    gaps: list[Gap] = field(default_factory=list)
    position: Position = field(default_factory=dict)  # a feed that is opened here gives everything after these changes
    # Every write that was acknowledged before this time, by `clock.now()`, is in these changes or gaps, or in earlier
    # ones. It stands still while a node that may be taking writes, or a shard, is not being read.
    complete_until: float = 0
    problems: list[str] = field(default_factory=list)  # why `complete_until` stands still, each with its remedy
    pending_hints: list[str] = field(default_factory=list)  # an entry for each node that now holds hints for another
    writes: int = 0  # how many notices were read, with each replica's counted
    # Each notice's packed key, or the start of one, by table and with repeats. Only a commit log gives these.
    notices: list[tuple[str, list[bytes]]] = field(default_factory=list, compare=False)


class Feed(Protocol):
    """A feed of changed keys. One thread uses it.

    Opened without a position, it misses no write that is made after it has opened. Opened at a position, it misses none
    since that position, or reports a gap.
    """

    def take(self, timeout: float, most_keys: int) -> Changes:
        """Wait up to `timeout` seconds for news, and return it. What is beyond about `most_keys` waits at its
        origin."""

    def acknowledge(self, position: Position) -> None:
        """Allow the feed to discard what precedes this position, which the caller has saved."""

    def close(self, *, finished: bool) -> None:
        """Stop reading. Unless the work is `finished`, whatever collects changes for a later run is left running."""
