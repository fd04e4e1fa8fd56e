"""Suspects: keys on which the two sides may differ, with what the last look at each one found."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from migrate.state.parquet import versioned

SCHEMA = versioned(
    "differences",
    1,
    [
        ("kind", pa.string()),  # missing, extra or different; null until it has been looked at
        ("primary_key", pa.string()),  # as in a WHERE clause
        ("columns", pa.list_(pa.string())),
        ("static", pa.bool_()),
        ("counted", pa.bool_()),
        ("key", pa.binary()),
        ("rewrite", pa.bool_()),  # an expiry has changed on the source that the target cannot show
        ("source_hash", pa.uint64()),
        ("source_expiry", pa.int64()),
        ("target_hash", pa.uint64()),
        ("target_expiry", pa.int64()),
        ("since", pa.float64()),  # when both sides were first seen as they are
    ],
)


def unseen(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Suspects from tables that have `static`, `key` and perhaps `rewrite`."""
    for table in tables:
        given = {name: table[name] for name in ("static", "key", "rewrite") if name in table.column_names}
        yield pa.table([given.get(field.name, pa.nulls(len(table), field.type)) for field in SCHEMA], schema=SCHEMA)
