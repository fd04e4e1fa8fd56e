"""Reading changed keys on the source, and working out what the target should then hold."""

from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from migrate.cql.batch import Batch, TablePart
from migrate.cql.cells import Cells
from migrate.cql.kernels import Ints
from migrate.follow.key_index import KeyIndex, KeyPair
from migrate.load.read.by_key import KeyReader
from migrate.load.read.statics import apply_plan
from migrate.load.unknown_expiry import require_ttl_choice
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Counts
from migrate.state.fingerprints import fingerprints

T = TypeVar("T")


@dataclass(frozen=True)
class Expected:
    """What the target should hold for some keys of the source, according to one read."""

    original: Batch  # the source's rows
    original_keys: list[bytes]  # the key that was asked for, for each of those
    failed: dict[int, str]  # why a transform failed, by row of `original`
    batch: Batch  # the transformed rows, of which no two have the same key
    origins: Ints  # for each row of `batch`, its row in `original`
    keys: list[bytes]  # for each row of `batch`, its key on the target
    owners: list[bytes]  # for each row of `batch`, its key on the source
    fingerprints: pa.Table  # of `batch`
    absent: list[KeyPair]  # the rows that the target may have, and should not
    outdated: list[KeyPair]  # the index's pairs that no longer hold
    merged: dict[bytes, str]  # source keys whose rows have the same key on the target as another's, with a description


class SourceRows:
    """Reads one part of a source table for one plan. `index` is given if the plan changes keys."""

    def __init__(self, plan: TablePlan, reader: KeyReader, part: TablePart, index: KeyIndex | None) -> None:
        self._plan, self._reader, self._part, self._index = plan, reader, part, index

    async def read(self, keys: list[bytes], counts: Counts) -> Expected:
        """Other source rows that may have one of the same keys on the target are read too, since they decide on it."""
        while True:
            expected = await self._read(keys, counts)
            if not self._index:
                return expected
            shared = self._index.of_target_keys([*expected.keys, *(key for _, key in expected.absent)])
            if not (others := {owner for owner, _ in shared}.difference(keys)):
                return expected
            keys = [*keys, *others]

    async def _read(self, keys: list[bytes], counts: Counts) -> Expected:
        plan, reader = self._plan, self._reader.reader
        found = await self._reader.find(self._part.static, unpacked(keys, len(self._part.keys)))
        counts.update(found.counts)
        require_ttl_choice(reader.side, found.counts)
        batch, origins, failed = await apply_plan(plan, reader, found.batch)
        original_keys = picked(keys, found.places)
        owners = picked(original_keys, origins)
        merged: dict[bytes, str] = {}
        if self._index:
            on_target = packed(batch)
            pairs = set(zip(owners, on_target, strict=True))
            outdated = [pair for pair in self._index.of_source_keys(keys) if pair not in pairs]
            if len(held := set(on_target)) < len(on_target):
                kept, merged = self._first_of_each(on_target, owners)
                batch, origins = batch[np.array(kept)], origins[kept]
                owners, on_target = [owners[row] for row in kept], [on_target[row] for row in kept]
            absent = [pair for pair in outdated if pair[1] not in held]
        else:
            on_target, outdated = owners, []
            absent = [(key, key) for key in set(keys).difference(owners)] if len(owners) < len(keys) else []
        keys_on_source = pa.array(owners, pa.binary()) if self._index else None
        prints = fingerprints(batch, reader.side.known_hidden_expiries, keys_on_source)
        return Expected(
            found.batch, original_keys, failed, batch, origins, on_target, owners, prints, absent, outdated, merged
        )

    def _first_of_each(self, on_target: list[bytes], owners: list[bytes]) -> tuple[list[int], dict[bytes, str]]:
        first: dict[bytes, int] = {}
        merged = {}
        for row in sorted(range(len(owners)), key=owners.__getitem__):
            if owners[other := first.setdefault(on_target[row], row)] != owners[row]:
                both = " and ".join(describe(self._part, owners[each]) for each in (other, row))
                merged[owners[row]] = f"the transforms merge the source's rows {both}"
        return sorted(first.values()), merged


def picked(items: list[T], rows: Ints) -> list[T]:
    """Return the items at these positions. If that is all of them in order, it is the same list."""
    return items if np.array_equal(rows, np.arange(len(items))) else [items[row] for row in rows.tolist()]


def packed(batch: Batch) -> list[bytes]:
    return cast(list[bytes], batch.keys.pack().tolist())


def unpacked(keys: list[bytes], width: int) -> Cells:
    return Cells.of(keys).fields(width)


def describe(part: TablePart, key: bytes) -> str:
    return part.describe(unpacked([key], len(part.keys)).row(0))
