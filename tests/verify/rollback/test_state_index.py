import os
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

from migrate.state import parquet
from migrate.state.journal import open_journal
from migrate.state.table_record import CutOverRows
from migrate.state.units import OutputFile
from migrate.verify import row_states
from migrate.verify.rollback.cut_over_rows import states_task
from migrate.verify.rollback.small_files import merge_small_files
from migrate.verify.rollback.state_index import StateIndex
from migrate.verify.row_states import LATER, SNAPSHOT
from tests.support.strategies import pack_cells

TABLE, LARGE = "ks.t", 2**64 - 1
A, B, ELSEWHERE = (pack_cells(cells) for cells in ([b"p", b"a"], [b"p", b"b"], [b"q", b"a"]))


def states(*entries):
    rows = [dict(zip(("key", "hash", "seen", "seen_at"), each, strict=False), static=False) for each in entries]
    return pa.Table.from_pylist(rows, row_states.SCHEMA)


def store(journal, kind, rows):
    path = journal.new_file(states_task(TABLE), kind)
    journal.checkpoint({}, [OutputFile(states_task(TABLE), kind, path, parquet.write(path, row_states.SCHEMA, [rows]))])
    os.utime(path, (0, 0))


@pytest.fixture
def journal(tmp_path):
    with open_journal(tmp_path, "ks") as journal:
        with journal.editing(TABLE) as record:
            record.cut_over_rows = CutOverRows.SNAPSHOT
        store(journal, SNAPSHOT, states((A, LARGE), (B, 3), (ELSEWHERE, 5)))
        yield journal


@contextmanager
def updated(journal):
    with closing(StateIndex(journal, TABLE)) as index:
        index.update()
        yield index


def earlier(index, key):
    return [(each["seen"], each["hash"]) for each in index.chunk(False, [key], 2).entries["earlier"].to_pylist()[0]]


def test_the_index_follows_the_files_after_a_kill_and_after_another_command(journal):
    with updated(journal) as index:
        index.add(states((A, 7, "attempt", 10)))  # The process dies before this is in a file.
    with updated(journal) as index:
        assert earlier(index, A) == [(None, LARGE)]
        index.seal()
    store(journal, LATER, states((B, 0, "source", 20), (B, 0, "target", 20)))
    with updated(journal) as index:
        assert earlier(index, B) == [(None, 3), ("source", 0), ("target", 0)]
        assert {key for keys in index.keys_of_partition(pack_cells([b"p"])) for key in keys} == {A}
        index.add(states((B, 9, "attempt", 30)))
        assert {key for keys in index.keys_of_partition(pack_cells([b"p"])) for key in keys} == {A, B}


def test_merged_files_keep_each_sides_last_state_and_the_attempts_since(journal):
    store(journal, LATER, states((A, 1, "target", 1)))
    for at in range(2, 22):
        store(journal, LATER, states((A, at, "source" if at % 2 == 0 else "attempt", at)))
    merge_small_files(journal, TABLE)
    assert len(journal.kept_files(states_task(TABLE), LATER)) == 1
    with updated(journal) as index:
        assert earlier(index, A) == [(None, LARGE), ("attempt", 21), ("source", 20), ("target", 1)]
