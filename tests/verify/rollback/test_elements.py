"""A list whose copy has expired, in whole or in part, and was then changed by the application."""

import pytest

from migrate.verify.rollback.decision import Decision, MergeRules
from migrate.verify.rollback.elements import element_fates, with_known_expiries
from migrate.verify.row_edits import edit_of
from migrate.verify.row_states import states_of
from tests.support.batches import NOW, Expiring, batch, cell, row, table_part

PART = table_part("k int PRIMARY KEY, l list<int>")
RULES = MergeRules(PART, [True], [False], retimed=True)
GONE, SOON, LATER = -100, 5, 1000


def state(of_row):
    return states_of(batch(PART, of_row))[0]


@pytest.mark.parametrize(
    ("original", "seconds", "on_target", "expected"),
    [
        ([1, 1, 2], GONE, [1], [1, 1, 2, 1]),
        ([1, 2], GONE, [1, 2, 3], [1, 2, 3]),
        ([1, 2], SOON, [3, 1, 2], [3, 1, 2]),
        ([1, 2], [GONE, SOON], [2, 3], [1, 2, 3]),
        ([1, 1], [GONE, LATER], [1, 2], [1, 1, 2]),
        ([1, 1, 2], LATER, [1, 2], [1, 2]),
        ([1, 2, 3], [GONE, LATER, LATER], [3], [1, 3]),
        ([0, 1, 2, 3], [LATER, GONE, GONE, LATER], [0, 3, 4], [0, 1, 2, 3, 4]),
        ([9, 2], [LATER, GONE], [0, 9, 3], [0, 9, 2, 3]),
    ],
)
def test_the_original_keeps_what_has_only_expired(original, seconds, on_target, expected):
    before, copy = state(row(0, Expiring(original, seconds))), row(0, on_target)
    fates = element_fates(RULES, 0, cell(original), Decision(before=before), state(copy), NOW)
    edit = edit_of(PART, row(0, original), copy, changed=[0], copied=[0], unknown=[0], now=NOW, fates={0: fates})
    assert edit.row.values == [cell(expected)]


def test_a_value_that_is_appended_again_does_not_take_the_recorded_expiry():
    before = state(row(0, Expiring([1], LATER)))
    stored = with_known_expiries(RULES, before, state(row(0, [1])), state(row(0, Expiring([1, 1], 2 * LATER))), NOW)
    assert [until - NOW for _, until in stored.elements[0]] == [LATER, 2 * LATER]


def test_a_row_that_is_only_a_key_keeps_its_recorded_expiry():
    before, key = state(row(0, None, key_seconds=LATER)), state(row(0, None))
    assert with_known_expiries(RULES, before, key, key, NOW).row_expiry == NOW + LATER
