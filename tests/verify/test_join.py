"""Joins that are too large to make at once."""

import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from migrate.state import fingerprints, parquet, rows
from migrate.verify import join, partitions

VERSION_1 = Path(__file__).parents[1] / "state" / "format_version_1" / "fingerprints.parquet"


@pytest.fixture(params=[(10**6, 1), (300, 2), (100, 3)], ids=["whole", "divided once", "divided twice"])
def reads(request, monkeypatch):
    """Makes the partitions small, and returns how often a join of 1,000 rows may then read each."""
    monkeypatch.setattr(partitions, "_MOST_ROWS", request.param[0])
    monkeypatch.setattr(partitions, "_MOST_AT_ONCE", 4)
    return request.param[1]


def stored(path, entries, schema=fingerprints.SCHEMA):
    """Writes the entries to two files, in small row groups."""
    table, paths = pa.Table.from_pylist(entries, schema), [path.with_suffix(".1"), path.with_suffix(".2")]
    parquet.write(paths[0], schema, [table.slice(0, 333)], 100)
    parquet.write(paths[1], schema, [table.slice(333)], 100)
    return paths


def test_each_key_is_found_once_and_read_a_bounded_number_of_times(tmp_path, monkeypatch, reads):
    sides = {"source": dict.fromkeys(range(1000), 1), "target": dict.fromkeys(range(50, 1050), 1) | {500: 2}}
    read, joined, read_files, create_view = Counter(), [], parquet.read, join.Join._create_view

    def count_reads(paths, schema):
        read.update(keys(map(pq.read_table, paths)))
        return read_files(paths, schema)

    def count_views(self, name, rows, paths):
        joined.append(keys(map(pq.read_table, paths)))
        read.update(joined[-1])
        create_view(self, name, rows, paths)

    monkeypatch.setattr(parquet, "read", count_reads)
    monkeypatch.setattr(join.Join, "_create_view", count_views)
    with join.open_join(tmp_path) as both:
        for name, hashes in sides.items():
            entries = [{"static": False, "key": b"%d" % key, "hash": hash} for key, hash in hashes.items()]
            random.Random(name).shuffle(entries)
            both.register(name, stored(tmp_path / name, entries))
        found = both.suspects(join.differing("source", "target", hidden=True))
        assert keys(found) == [*range(50), 500, *range(1000, 1050)]
        assert read == Counter([*sides["source"], *sides["target"]] * reads)
        assert max(map(len, joined)) < 1.2 * partitions._MOST_ROWS
        assert keys(both.rows(join.rest("source", "target"))) == list(range(50))
        assert both.count_changes("source", "target") == (1000, 50, 1, 50)
    assert not list(tmp_path.glob("join-*"))


def test_rows_of_any_format_and_version_come_through_unchanged(tmp_path, reads):
    entries = [
        {"static": k % 7 == 0, "key": b"%d" % k, "hash": k, "expiries": [k] * (k % 3) or None, "source_key": b"%d" % -k}
        for k in range(1000)
    ]
    saved = [{"static": False, "key": b"%d" % -k, "cells": [("v", b"%d" % k)]} for k in range(0, 1000, 100)]
    paths, blank = [*stored(tmp_path / "new", entries), VERSION_1], dict.fromkeys(fingerprints.SCHEMA.names)
    expected = [blank | each for each in [*entries, *pq.read_table(VERSION_1).to_pylist()]]
    with join.open_join(tmp_path) as both:
        both.register("mixed", paths)
        both.register("saved", saved_paths := stored(tmp_path / "saved", saved, rows.SCHEMA), rows.SCHEMA)
        both.register("whole", saved_paths, rows.SCHEMA, partitioned=False)
        found = [each for table in both.rows("FROM mixed") for each in table.to_pylist()]
        assert sorted(found, key=repr) == sorted(expected, key=repr)
        found = [each for table in both.rows("SELECT static, key, cells FROM saved") for each in table.to_pylist()]
        assert sorted(found, key=repr) == sorted(saved, key=repr)
        by_other_key = both.rows("SELECT m.key FROM mixed m JOIN whole w ON m.source_key = w.key")
        assert keys(by_other_key) == list(range(0, 1000, 100))


@pytest.mark.parametrize("rows", [0, 10**5, 10**7, 256 * 10**6, 257 * 10**6, 10**11])
def test_partitions_stay_small_and_few_are_written_at_once(rows):
    first, second = partitions.partition_counts(rows)
    assert rows <= first * second * 2_000_000 and max(first, second) < 250


def test_a_large_baseline_is_cut_into_files_that_s3_can_take(monkeypatch):
    monkeypatch.setattr(parquet, "_FILE_BYTES", 2000)
    tables = (pa.table({"key": range(first, first + 100)}) for first in range(0, 1000, 100))  # of 800 bytes each
    files = [keys(run) for run in parquet.in_files(tables)]
    assert [key for file in files for key in file] == list(range(1000)) and max(map(len, files)) == 300


def keys(tables):
    return sorted(int(key) for table in tables for key in table["key"].to_pylist())
