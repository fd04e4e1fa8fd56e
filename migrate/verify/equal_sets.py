"""Telling in one read that sets of fingerprints are alike, which is usual and spares the far dearer join.

Keys and values are compared by a 64-bit sum of each row's hash, which does not depend on the order of the rows.
Expiries may differ by a few seconds, so the rows that have any are sorted and compared one by one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from migrate.cql.canonical import mixed
from migrate.state import fingerprints, parquet
from migrate.state.files import is_shared
from migrate.state.key_hashes import hashes_of
from migrate.verify.compare import TOLERANCE_SECONDS

_MOST_EXPIRING_ROWS = 50_000  # which are held in memory
_EXPIRIES = ["row_expiry", "expiries", "hidden_expiries"]
_COLUMNS = ["static", "key", "hash", *_EXPIRIES]


class _Summary(NamedTuple):
    total: int
    expiring: pa.Table


def are_alike(first: Sequence[Path], *others: Sequence[Path]) -> bool:
    """Whether the sets have the same keys, values and expiries. False only says that a join is due.

    Do not ask this of a table whose transforms change keys, since it does not look for two rows under one key.
    """
    sets = first, *others
    if any(is_shared(path) for paths in sets for path in paths) or len(set(map(_count_rows, sets))) > 1:
        return False
    ours = _summarize(first)
    return ours is not None and all(_agree(ours, _summarize(paths)) for paths in others)


def _count_rows(paths: Sequence[Path]) -> int:
    return sum(parquet.count_rows(path, fingerprints.SCHEMA) for path in paths)


def _summarize(paths: Sequence[Path]) -> _Summary | None:
    """Return None if too many rows expire."""
    total, room, expiring = 0, _MOST_EXPIRING_ROWS, [fingerprints.SCHEMA.empty_table().select(_COLUMNS)]
    for rows in parquet.read(paths, fingerprints.SCHEMA, _COLUMNS):
        keys = mixed(hashes_of(rows["key"]) + rows["static"].to_numpy())
        total += int(mixed(keys + rows["hash"].to_numpy()).sum())
        if any(rows[name].null_count < len(rows) for name in _EXPIRIES):
            expiring.append(rows.filter(np.any([rows[name].is_valid().to_numpy() for name in _EXPIRIES], axis=0)))
            if (room := room - len(expiring[-1])) < 0:
                return None
    return _Summary(total % 2**64, pa.concat_tables(expiring).sort_by([("static", "ascending"), ("key", "ascending")]))


def _agree(ours: _Summary, theirs: _Summary | None) -> bool:
    return (
        theirs is not None
        and ours.total == theirs.total
        and all(ours.expiring[name].equals(theirs.expiring[name]) for name in ("static", "key"))
        and all(_are_close(ours.expiring[name], theirs.expiring[name]) for name in _EXPIRIES)
    )


def _are_close(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if one.equals(other):
        return True
    ours, theirs = one.combine_chunks(), other.combine_chunks()
    if pa.types.is_list(ours.type):
        if not ours.value_lengths().equals(theirs.value_lengths()):
            return False
        ours, theirs = ours.flatten(), theirs.flatten()
    return bool(np.all(np.abs(ours.fill_null(0).to_numpy() - theirs.fill_null(0).to_numpy()) <= TOLERANCE_SECONDS))
