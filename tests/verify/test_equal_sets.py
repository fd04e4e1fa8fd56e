"""The comparison that spares a join must never call differing sets alike."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.cql.batch import NEVER
from migrate.state import fingerprints, parquet
from migrate.verify import equal_sets

# Expiries within 10 s count as equal, so each of these is equal only to those with the same thousands.
SECONDS = st.sampled_from([1000, 1007, 2000, NEVER])
LISTS = st.none() | st.lists(SECONDS, max_size=2)
ROW = st.fixed_dictionaries(
    {"hash": st.integers(1, 2), "row_expiry": st.none() | SECONDS, "expiries": LISTS, "hidden_expiries": LISTS}
)
KEY = st.tuples(st.booleans(), st.sampled_from([b"a", b"b", b"ab", b"c"]))


def are_alike(*sets):
    with TemporaryDirectory() as folder:
        stored = []
        for number, rows in enumerate(sets):
            entries = [{"static": static, "key": key, **row} for (static, key), row in rows.items()]
            Random(number).shuffle(entries)
            stored.append([Path(folder, f"{number}.{half}.parquet") for half in (0, 1)])
            for path, some in zip(stored[-1], (entries[:number], entries[number:]), strict=True):
                parquet.write(path, fingerprints.SCHEMA, [pa.Table.from_pylist(some, fingerprints.SCHEMA)])
        return equal_sets.are_alike(*stored)


def meaning(value):
    if isinstance(value, dict):
        return {name: meaning(each) for name, each in value.items()}
    return list(map(meaning, value)) if isinstance(value, list) else 1000 if value == 1007 else value


@given(st.dictionaries(KEY, ROW, max_size=6), KEY, ROW, st.sets(st.sampled_from(list(fingerprints.SCHEMA.names))))
def test_sets_are_alike_only_if_every_row_is(rows, key, other, fields):
    changed = rows | {key: rows.get(key, other) | {name: other[name] for name in fields & other.keys()}}
    assert are_alike(rows, rows, rows)
    assert are_alike(rows, rows, changed) == are_alike(changed, rows) == (meaning(rows) == meaning(changed))


@pytest.mark.parametrize("other", [(False, b"b"), (True, b"a")])
@pytest.mark.parametrize("one, two", [({"hash": 1}, {"hash": 2}), ({"hash": 1}, {"hash": 1, "row_expiry": 1000})])
def test_rows_that_have_changed_places_differ(other, one, two):
    assert not are_alike({(False, b"a"): one, other: two}, {(False, b"a"): two, other: one})
    assert not are_alike({(False, b"a"): one}, {other: one})


def test_many_expiring_rows_are_left_to_a_join(monkeypatch):
    monkeypatch.setattr(equal_sets, "_MOST_EXPIRING_ROWS", 2)
    rows = {(False, b"%d" % key): {"hash": 1, "row_expiry": 1000} for key in range(3)}
    assert not are_alike(rows, rows)
