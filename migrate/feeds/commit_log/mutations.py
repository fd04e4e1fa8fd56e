"""Turns entries of the commit log into the keys that they change."""

from collections.abc import Mapping

import numpy as np

from migrate.cql.values import split_cells
from migrate.cql.vint import unpack_unsigned
from migrate.feeds.api import Bound, Changes, Gap, Slice, TableChanges
from migrate.feeds.commit_log import mutation_kernel as kinds
from migrate.feeds.commit_log.layouts import Layout, Layouts
from migrate.feeds.commit_log.mutation_kernel import (
    ENTRY_COUNT,
    NEXT_ENTRY,
    STATE_SLOTS,
    column_hash,
    find_keys,
    table_hash,
)

# A mutation with more rows or longer keys than these allow is reported as its whole partition.
_MOST_RECORDS = 2**16
_KEY_BYTES = 2**22
# By Cassandra's number for a kind of bound, whether the slice that it ends or starts includes it. A boundary does both.
_ENDS = {0: False, 2: False, 5: True, 6: True}
_STARTS = {1: True, 2: True, 5: False, 7: False}


class MutationParser:
    """Knows one version of the schema. `followed` has the ids of the tables whose changes are wanted, by name."""

    def __init__(self, layouts: Layouts, followed: Mapping[str, bytes]) -> None:
        self.layouts = layouts
        self.followed = followed
        self._tables = list(layouts.values())
        self._wanted = [index for index, table_id in enumerate(layouts) if table_id in followed.values()]
        names = [(table_hash(table_id), index) for index, table_id in enumerate(layouts)]
        for table_id, layout in layouts.items():
            names += [(column_hash(table_id, name), size) for name, size in layout.columns.items()]
        self._names = np.array(sorted(names), np.int64).reshape(-1, 2)
        widest = max((len(layout.clustering) for layout in self._tables), default=0)
        self._shapes = np.zeros((len(layouts), 2 + widest), np.int64)
        for shape, layout in zip(self._shapes, self._tables, strict=True):
            shape[: 2 + len(layout.clustering)] = layout.partition_columns, len(layout.clustering), *layout.clustering
        self._state = np.zeros(STATE_SLOTS, np.int64)
        self._keys = np.empty(_KEY_BYTES, np.uint8)
        self._records = np.empty((_MOST_RECORDS, 4), np.int64)

    def parse(self, entries: bytes, changes: Changes) -> list[bytes]:
        """Add the keys and the count of these entries to `changes`. Return the mutations that could not be parsed."""
        data, state, unparsed = np.frombuffer(entries, np.uint8), self._state, []
        state[NEXT_ENTRY] = state[ENTRY_COUNT] = 0
        while state[NEXT_ENTRY] < len(data):
            count = find_keys(data, self._names, self._shapes, self._keys, self._records, state)
            records = self._records[:count]
            present = set(records[:, 1].tolist())
            if -1 in present:
                unparsed += [entries[start:end] for start, end in records[records[:, 1] == -1, 2:].tolist()]
            for index in present.intersection(self._wanted):
                own, layout = records[records[:, 1] == index], self._tables[index]
                packed = self._keys[: own[-1, 3]].tobytes()
                keys = [packed[start:end] for start, end in zip(own[:, 2].tolist(), own[:, 3].tolist(), strict=True)]
                changes.notices.append((layout.name, keys))
                if own[:, 0].any() or (layout.single_row and layout.clustering):
                    _add_records(layout, own[:, 0].tolist(), keys, changes.tables[layout.name])
                else:
                    changes.tables[layout.name].rows.update(keys)
        changes.writes += int(state[ENTRY_COUNT])
        return unparsed

    def add_whole_partition(self, mutation: bytes, changes: Changes) -> None:
        """For a mutation that cannot be parsed, report its partition in every table that it may have an update for.

        Each update starts with its table's id and the partition key, which is the same for all of them.
        """
        try:
            start = unpack_unsigned(mutation, 0)[1] + 16
            length, key_start = unpack_unsigned(mutation, start)
        except ValueError:
            start = key_start = length = len(mutation)
        sized_key, key = mutation[start : key_start + length], mutation[key_start : key_start + length]
        for name, table_id in self.followed.items():
            if table_id + sized_key not in mutation and mutation[1:17] != table_id:
                continue
            layout = self.layouts.get(table_id)
            if layout and len(key) == length and (partition := _packed_partition(key, layout.partition_columns)):
                _add_partition(layout, partition, changes.tables[name])
            else:
                changes.gaps.append(Gap(f"The key of a write to {name} cannot be read.", frozenset({name})))


def load_parser() -> None:
    """Load the kernel now, which takes seconds the first time, so that it does not hold up a feed that is running."""
    MutationParser({}, {}).parse(b"\0", Changes())


def _add_records(layout: Layout, record_kinds: list[int], keys: list[bytes], changes: TableChanges) -> None:
    start = Bound()
    for kind, key in zip(record_kinds, keys, strict=True):
        if layout.single_row:
            row = _split(key, layout.partition_columns)[0] if layout.clustering else key
            changes.rows.add(row)
            if kind == kinds.DELETED_PARTITION or (kind == kinds.DELETED_ROW and not layout.clustering):
                changes.deleted.add(row)
        elif kind in (kinds.ROW, kinds.DELETED_ROW):
            changes.rows.add(key)
            if kind == kinds.DELETED_ROW:
                changes.deleted.add(key)
        elif kind == kinds.STATICS:
            changes.statics.add(key)
        elif kind == kinds.DELETED_PARTITION:
            _add_partition(layout, key, changes)
        else:
            partition, values = _split(key, layout.partition_columns)
            bound = kind - kinds.MARKER
            if bound in _ENDS:
                changes.slices.add(Slice(partition, start, Bound(values, _ENDS[bound] or not values)))
            elif bound not in _STARTS:
                changes.slices.add(Slice(partition))
            start = Bound(values, _STARTS[bound] or not values) if bound in _STARTS else Bound()


def _add_partition(layout: Layout, partition: bytes, changes: TableChanges) -> None:
    if layout.single_row:
        changes.rows.add(partition)
        return
    changes.slices.add(Slice(partition))
    if layout.has_statics:
        changes.statics.add(partition)


def _split(key: bytes, partition_columns: int) -> tuple[bytes, tuple[bytes | None, ...]]:
    """Return the packed partition key, and the values after it."""
    cells = split_cells(key)
    length = sum(4 + len(cell or b"") for cell in cells[:partition_columns])
    return key[:length], tuple(cells[partition_columns:])


def _packed_partition(key: bytes, columns: int) -> bytes | None:
    """In a key of several columns, each value has a two-byte length before it and a zero byte after it."""
    if columns == 1:
        return len(key).to_bytes(4) + key
    packed, at = b"", 0
    for _ in range(columns):
        end = at + 2 + int.from_bytes(key[at : at + 2])
        packed += b"\0\0" + key[at:end]
        at = end + 1
    return packed if at == len(key) else None
