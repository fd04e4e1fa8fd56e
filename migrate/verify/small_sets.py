"""Telling that two small sets of fingerprints are alike without a join, whose fixed cost is most of a tiny table's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from migrate.state import fingerprints, parquet
from migrate.verify.compare import TOLERANCE_SECONDS

MOST_ROWS = 50_000  # in a set that is compared in this way
_EXACT, _LISTS = ["static", "key", "hash", "source_key"], ["expiries", "hidden_expiries"]


def are_alike(one: Sequence[Path], other: Sequence[Path]) -> bool:
    """Whether both sets have the same rows, with the same values and expiries. False only says that a join is due."""
    if not (one and other):
        return not (one or other)
    ours, theirs = _sorted(one), _sorted(other)
    if not ours.select(_EXACT).equals(theirs.select(_EXACT)) or len(ours["key"].unique()) < len(ours):
        return False
    return all(_are_close(ours[name], theirs[name]) for name in ("row_expiry", *_LISTS))


def _sorted(paths: Sequence[Path]) -> pa.Table:
    tables = [fingerprints.SCHEMA.empty_table(), *parquet.read(paths, fingerprints.SCHEMA)]
    return pa.concat_tables(tables).sort_by("key")


def _are_close(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if one.equals(other):
        return True
    ours, theirs = one.combine_chunks(), other.combine_chunks()
    if pa.types.is_list(ours.type):
        if not ours.value_lengths().equals(theirs.value_lengths()):
            return False
        ours, theirs = ours.flatten(), theirs.flatten()
    return bool(np.all(np.abs(ours.fill_null(0).to_numpy() - theirs.fill_null(0).to_numpy()) <= TOLERANCE_SECONDS))
