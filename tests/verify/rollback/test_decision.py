"""What a rollback does with a row, given its state at the cut-over and on each side now."""

import pytest

from migrate.verify.rollback.decision import Conflict, Decision, MergeRules
from migrate.verify.row_states import RowChange, RowState, SeenOn, entries, snapshot, states_of
from tests.support.batches import NOW, batch, row, table_part

PART = table_part("k int PRIMARY KEY, a int, b int")
A, B = 0, 1
OLD, NEW, OTHER = row(0, 1, 2), row(0, 5, 2), row(0, 1, 6)


def state(of_row):
    return states_of(batch(PART, of_row))[0] if of_row else RowState.absent(PART)


def decide(at_cut_over, source, target, *later, has_other_key=False, **rules):
    """`later` are pairs of where a row was seen since the cut-over, and that row."""
    earlier = snapshot(batch(PART, at_cut_over), None).to_pylist() if at_cut_over else []
    for second, (seen, each) in enumerate(later):
        earlier += entries(False, [(b"key", None, seen, state(each))], NOW + second).to_pylist()
    rules = MergeRules(PART, [True, True], [True, True], **rules)
    return rules.decide(
        earlier,
        state(source),
        state(target),
        has_original=bool(source) or has_other_key,
        has_other_key=has_other_key,
        now=NOW,
    )


@pytest.mark.parametrize(
    ("at_cut_over", "target", "expected"),
    [
        (OLD, NEW, RowChange(frozenset({A}))),
        (OLD, None, RowChange(frozenset({A, B}), deleted=True)),
        (None, NEW, RowChange(frozenset({A, B}), added=True)),
    ],
)
def test_a_change_on_the_target_alone_is_carried_back(at_cut_over, target, expected):
    decision = decide(at_cut_over, at_cut_over, target)
    assert (decision.change, decision.conflict, decision.agreed) == (expected, None, False)


@pytest.mark.parametrize(
    ("at_cut_over", "source", "target", "conflict"),
    [
        (OLD, OTHER, NEW, Conflict.BOTH),
        (OLD, OTHER, None, Conflict.BOTH),
        (OLD, None, NEW, Conflict.BOTH),
        (None, OTHER, NEW, Conflict.BOTH),
        (None, OTHER, None, Conflict.SOURCE_ONLY),
        (OLD, None, OLD, Conflict.SOURCE_ONLY),
        (OLD, OTHER, OLD, Conflict.SOURCE_ONLY),
    ],
)
def test_a_change_on_the_source_is_never_overwritten_by_default(at_cut_over, source, target, conflict):
    assert decide(at_cut_over, source, target) == Decision(conflict=conflict)


@pytest.mark.parametrize("both", [NEW, None])
def test_sides_that_have_changed_alike_agree(both):
    assert decide(OLD, both, both) == Decision(agreed=True)


def test_with_overwrite_the_target_wins_but_a_row_that_it_never_had_stays():
    assert decide(OLD, OTHER, NEW, overwrite=True).change == RowChange(frozenset({A, B}))
    assert decide(None, OTHER, None, overwrite=True) == Decision(conflict=Conflict.SOURCE_ONLY)


def test_the_write_of_an_interrupted_pass_is_not_taken_for_a_change_on_the_source():
    newest = row(0, 7, 2)
    assert decide(OLD, NEW, newest).conflict is Conflict.BOTH
    for source in (OLD, NEW):  # the write may or may not have arrived
        assert decide(OLD, source, newest, (SeenOn.ATTEMPT, NEW)).change == RowChange(frozenset({A}))


def test_changes_count_from_the_last_pass_at_which_the_sides_agreed():
    agreed = (SeenOn.SOURCE, NEW), (SeenOn.TARGET, NEW)
    assert decide(OLD, NEW, OLD, *agreed).change == RowChange(frozenset({A}))
    assert decide(OLD, OLD, NEW, *agreed).conflict is Conflict.SOURCE_ONLY


def test_a_row_that_the_target_rejected_is_not_deleted_from_the_source():
    assert decide(OLD, OLD, None, (SeenOn.TARGET, None)) == Decision()


def test_a_new_row_does_not_replace_one_that_the_transforms_give_another_key():
    assert decide(None, None, NEW, has_other_key=True) == Decision(conflict=Conflict.NEVER_COPIED)
