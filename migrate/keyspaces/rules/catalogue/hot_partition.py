from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import ceil

from migrate.cql.schema import Column, Kind, Table
from migrate.cql.types import CqlType
from migrate.keyspaces import limits
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity
from migrate.keyspaces.usage import BusiestKey

RULE = Rule(
    "hot-partition",
    Severity.WARNING,
    "A partition serves 1,000 write units and 3,000 read units a second, whatever the table's capacity.",
    page="bp-partition-key-design",
    checked="2026-06-02",
)

_LOAD_PER_BUCKET = 0.5  # of the limit, since traffic comes in bursts and two buckets can share a storage partition


@RULE.on(BusiestKey)
def busiest(busiest: BusiestKey, _: Context) -> Iterator[Hit]:
    side, units, limit = max(
        ("write", busiest.write_units, limits.PARTITION_WRITE_UNITS),
        ("read", busiest.read_units, limits.PARTITION_READ_UNITS),
        key=lambda each: each[1] / each[2],
    )
    if units > limit:
        buckets = ceil(units / limit / _LOAD_PER_BUCKET)
        who = f"By its write times, the key {busiest.key} likely takes" if busiest.key else "Its hottest key takes"
        yield Hit(
            f"{who} {units:,.0f} {side} units a second, and a partition serves {limit:,}. "
            f"Spread it over {buckets:,} buckets.",
            _bucketed(busiest.table, buckets, side),
            about=busiest.table,
        )


def _bucketed(table: Table, buckets: int, side: str) -> str:
    taken = {column.name for column in table.columns}
    name = next(name for number in count() if (name := f"bucket{number or ''}") not in taken)
    if table.clustering_key:
        keys = ", ".join(column.name for column in table.clustering_key)
        advice = f"Set {name} to a hash of {keys}, modulo {buckets}. To read a whole partition, query each bucket."
    elif side == "write":
        advice = f"Write to a random {name} from 0 to {buckets - 1}. To read, query each bucket and merge the rows."
    else:
        advice = f"Cache the row, or write it to each {name} from 0 to {buckets - 1} and read any one of them."
    if table.statics:
        advice += " Each bucket has its own static values, so move those to a table of their own."
    width = len(table.partition_key)
    columns = (*table.columns[:width], Column(name, CqlType("int"), Kind.PARTITION), *table.columns[width:])
    bucketed = replace(table, name=f"{table.name}_bucketed", columns=columns)
    return fixes.new_table(f"{advice} The application fills this table; `copy` does not.", bucketed)
