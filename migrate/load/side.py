"""`TableSide`, which describes one table on one cluster to the code that reads or writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from migrate.cluster.info import ClusterInfo
from migrate.cluster.node_clocks import ClockOffset
from migrate.config.choices import UnknownTtl
from migrate.cql.batch import Batch, TablePart
from migrate.cql.cells import any_in_row
from migrate.cql.kernels import Bools
from migrate.cql.schema import Table
from migrate.load.buckets import Buckets
from migrate.state.fingerprints import HiddenExpiries


@dataclass(frozen=True)
class TableSide:
    """The source's or the target's side of a table: where it is, and which of its expiries can be read there.

    An expiry that `TTL()` cannot read is called hidden. `migrate.load.read.ttl_recovery` finds those where it can.
    """

    cluster_info: ClusterInfo
    table: Table
    is_source: bool
    unreadable: frozenset[str] = frozenset()  # columns on which the cluster refuses TTL()
    clock_offset: float | None = None  # the cluster's clock minus ours; None if hidden expiries are not recovered
    unknown_ttl: UnknownTtl | None = None
    why_hidden: str = ""  # tells the user why hidden expiries are not recovered
    ttl_enabled: bool = True
    has_ttl_function: bool = True  # False if the cluster refuses TTL() on a table that has TTL off
    default_ttl: int | None = None  # as the cluster reported it when the run began; None if it was not asked
    client_timestamps: bool = False
    buckets: Buckets | None = None  # where the table has pointers to offloaded values
    began_at: float | None = None  # the start of the copy, where a plan counts expiries from it
    planned: HiddenExpiries = (
        HiddenExpiries.NONE
    )  # hidden expiries that the plan gives, and that are the same at each read
    replicated: bool = True  # whether a row may have several replicas
    node_clocks: Mapping[str, ClockOffset] = field(default_factory=dict)  # as they were when the run began
    # The same table with the columns that are no longer copied, if it has any. Their values exist nowhere else.
    with_left_columns: "TableSide | None" = None

    @property
    def parts(self) -> tuple[TablePart, ...]:
        """The table's statics, if it has any, and then its rows.

        They are written in that order, because Keyspaces times out writes to statics that overlap writes to their rows.
        """
        return (
            (TablePart(self.table, static=True), TablePart(self.table))
            if self.table.statics
            else (TablePart(self.table),)
        )

    @property
    def label(self) -> str:
        return f"{self.table.full_name} on the {'source' if self.is_source else 'target'}"

    @property
    def recovers_ttl(self) -> bool:
        """Whether hidden expiries are found, by reading rows as of future times."""
        return self.clock_offset is not None

    def without_ttl_recovery(self) -> "TableSide":
        """Return the same side without those expensive reads."""
        return replace(self, clock_offset=None)

    def knows_expiry_of(self, column: str) -> bool:
        return self.recovers_ttl or column not in self.unreadable

    def hides_expiries(self, batch: Batch) -> Bools:
        """Mark the rows that are only a key, or have a value on which the cluster refuses TTL()."""
        hidden = [at for at, column in enumerate(batch.part.values) if column.name in self.unreadable]
        return any_in_row(batch.values[:, hidden].present) | batch.key_only if hidden else batch.key_only

    @property
    def known_hidden_expiries(self) -> HiddenExpiries:
        """The kinds of hidden expiry that reads of this side give exactly."""
        if self.recovers_ttl:
            return self.planned | HiddenExpiries.ELEMENTS | HiddenExpiries.KEY_ONLY | HiddenExpiries.ROW
        return self.planned | (HiddenExpiries.NONE if self.unreadable else HiddenExpiries.ELEMENTS)
