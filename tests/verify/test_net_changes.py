import pyarrow as pa
import pytest

from migrate.state import parquet, rows
from migrate.state.journal import open_journal
from migrate.state.units import Task
from migrate.verify.net_changes import count_saved_rows, net_change, net_changes


def overwrite(cells, absent=False, **written):
    return {"cells": list(cells.items()), "written": list(written.items()), "absent": absent}


def delete(cells):
    return {"cells": list(cells.items()), "written": None, "absent": False}


FIRST, LATER = {"a": b"1", "b": b"1"}, {"a": b"2", "b": b"1"}


@pytest.mark.parametrize(
    ("entries", "net"),
    [
        ([overwrite(FIRST, a=2), overwrite(LATER, a=3, c=4)], overwrite(FIRST, a=3, c=4)),
        ([overwrite(FIRST, a=2), delete(LATER)], delete(FIRST)),
        ([delete(FIRST), overwrite({}, absent=True, a=5)], overwrite(FIRST, a=5, b=0)),
        ([overwrite({}, absent=True, a=2), overwrite(LATER, b=3)], overwrite({}, absent=True, a=2, b=3)),
        ([overwrite({}, absent=True, a=2), delete(LATER)], None),
    ],
)
def test_a_row_written_many_times_goes_back_to_how_it_first_was(entries, net):
    assert net_change(entries) == net


def test_a_row_that_was_saved_twice_counts_and_comes_back_once(tmp_path):
    saved = [(b"a", overwrite(FIRST, a=2)), (b"b", overwrite(FIRST, b=2)), (b"a", overwrite(LATER, a=3))]
    entries = [{"static": False, "key": key, "read_at": at, **each} for at, (key, each) in enumerate(saved)]
    with open_journal(tmp_path, "ks") as journal:
        path = journal.new_file(task := Task("sync", "ks.t"), rows.OVERWRITTEN)
        parquet.write(path, rows.SCHEMA, [pa.Table.from_pylist(entries, rows.SCHEMA)])
        assert count_saved_rows(journal, task) == 2
        found = [row for table in net_changes(journal, task, rows.OVERWRITTEN) for row in table.to_pylist()]
        assert sorted((row["key"], row["written"]) for row in found) == [(b"a", [("a", 3)]), (b"b", [("b", 2)])]
        assert not sum(map(len, net_changes(journal, task, rows.DELETED)))
