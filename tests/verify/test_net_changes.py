import pytest

from migrate.verify.net_changes import net_change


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
