"""The smallest write that gives an original row the changes that were made to its copy."""

from migrate.cql.batch import NEVER
from migrate.verify.row_edits import edit_of
from tests.support.batches import NOW, Expiring, cell, row, table_part

PART = table_part("k int PRIMARY KEY, a int, b int, l list<int>")
STATICS = table_part("k int, c int, s int STATIC, PRIMARY KEY (k, c)", static=True)
A, B, L = EVERY_COLUMN = 0, 1, 2


def edit(original, copy, changed, copied=EVERY_COLUMN, unknown=(), part=PART):
    return edit_of(part, original, copy, changed=changed, copied=copied, unknown=unknown, now=NOW)


def test_only_the_changed_cells_are_written_and_the_original_is_not_touched():
    original = row(0, 1, 2, None)
    found = edit(original, row(0, Expiring(5, 900), 6, None), [A])
    assert (found.columns, found.update_only, found.deletes) == ({A}, True, False)
    assert (found.row.values, found.row.expiries[A]) == ([cell(5), cell(2), None], [NOW + 900])
    assert original == row(0, 1, 2, None)


def test_nothing_is_written_where_the_original_has_the_change_already():
    assert edit(row(0, Expiring(1, 900), None, None), row(0, Expiring(1, 905), None, None), [A, B]) is None
    assert edit(None, None, [A]) is None


def test_a_new_expiry_is_written_even_if_the_value_is_the_same():
    assert edit(row(0, 1, None, None), row(0, Expiring(1, 900), None, None), [A]).columns == {A}


def test_a_new_row_is_inserted_without_its_nulls():
    found = edit(None, row(0, 1, None, None), [A], unknown=[L])
    assert (found.columns, found.update_only, found.guesses_expiry) == ({A}, False, False)


def test_a_new_row_with_an_expiry_that_the_target_cannot_tell_is_a_guess():
    assert edit(None, row(0, 1, None, [2]), [A, L], unknown=[L]).guesses_expiry
    assert edit(None, row(0, None, None, None), []).guesses_expiry


def test_a_deleted_row_is_deleted_only_if_all_its_cells_were_copied():
    assert edit(row(0, 1, 2, None), None, [A, B], copied=[A, B]).deletes
    found = edit(row(0, 1, 2, None), None, [A], copied=[A])
    assert (found.deletes, found.columns, found.row.values) == (False, {A}, [None, cell(2), None])


def test_statics_are_cleared_and_never_deleted_as_a_row():
    found = edit(row(0, 1), None, [0], part=STATICS)
    assert (found.deletes, found.update_only, found.row.values) == (False, True, [None])


def test_a_row_whose_last_cell_is_cleared_is_inserted_so_that_it_stays():
    found = edit(row(0, 1, None, None), row(0, None, None, None, key_seconds=900), [A])
    assert (found.columns, found.update_only, found.row.row_expiry) == ({A}, False, NOW + 900)


def test_a_row_that_is_written_again_with_a_ttl_leaves_no_key_behind():
    copy = row(0, Expiring(5, 900), None, None)
    for original in (row(0, 1, 2, None), row(0, Expiring(1, 5000), None, None), row(0, None, None, None)):
        found = edit(original, copy, [A, B])
        assert (found.update_only, found.row.row_expiry) == (False, NOW + 900)


def test_a_key_keeps_its_expiry_unless_a_written_cell_ends_the_row_sooner():
    copy = row(0, Expiring(5, 900), None, None)
    assert edit(row(0, Expiring(1, 50), None, None), copy, [A]).update_only
    assert edit(row(0, Expiring(5, 900), 2, None), copy, [B]).update_only
    assert edit(row(0, Expiring(1, 5000), None, None, key_seconds=9000), copy, [A]).update_only


def test_old_elements_keep_their_expiries_where_the_target_cannot_tell_them():
    original = row(0, 1, None, Expiring([2, 3], [50, 900]))
    assert edit(original, row(0, 1, None, [2, 3]), [L], unknown=[L]) is None
    shorter, longer = (edit(original, row(0, 1, None, each), [L], unknown=[L]) for each in ([3], [2, 3, 4]))
    assert (shorter.row.expiries[L], shorter.guesses_expiry) == ([NOW + 900], False)
    assert (longer.row.expiries[L], longer.guesses_expiry) == ([NOW + 50, NOW + 900, NEVER], True)


def test_an_edit_shows_in_a_row_that_has_its_values():
    update, delete = edit(row(0, 1, 2, None), row(0, 5, 2, None), [A]), edit(row(0, 1, 2, None), None, [A, B])
    assert [update.shows_in(PART, each, NOW) for each in (row(0, 5, 9, None), row(0, 1, 2, None), None)] == [1, 0, 0]
    assert delete.shows_in(PART, None, NOW) and not delete.shows_in(PART, row(0, 1, 2, None), NOW)
