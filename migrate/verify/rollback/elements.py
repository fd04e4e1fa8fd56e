"""The elements of collections and user types in a rollback: when each expires, and which nobody has touched.

An element that expires on the target must not be taken for one that the application has removed. Keyspaces cannot
report that expiry, and under the `ttl` transform the original's element outlives it.
"""

from collections.abc import Sequence
from dataclasses import replace

from migrate.cql.batch import NEVER, TablePart
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.row_states import RowState, element_hashes


def with_known_expiries(
    part: TablePart, before: RowState, on_source: RowState, on_target: RowState, timed: Sequence[bool], now: float
) -> RowState:
    """Return the target's state as it is to be stored, with the expiries on record in place of guessed ones.

    `before` is the target's last stored state. Elements are listed unless they are the source's and expire together.
    """
    assert on_target.cells is not None and on_source.cells is not None
    expiries, elements = list(on_target.expiries), dict(on_target.elements)
    for at, column in enumerate(part.values):
        if not (column.type.is_multi_cell and on_target.cells[at]):
            continue
        held = _timed_elements(part, at, on_target, on_target.value[at])
        if not timed[at]:
            on_record = on_source if before.exists and before.expiries[at] is None else before
            members = on_source.value[at] if on_source.exists else on_target.value[at]
            known = dict(_timed_elements(part, at, on_record, members))
            # An element that has outlived its recorded expiry was written again.
            held = [
                (each, known[each] if known.get(each, 0) > now - TOLERANCE_SECONDS else guess) for each, guess in held
            ]
        expiries[at] = max(until for _, until in held)
        if on_target.cells[at] != on_source.cells[at] or any(until != expiries[at] for _, until in held):
            elements[at] = held
    state = replace(on_target, expiries=expiries, elements=elements)
    if any(cell and not is_timed for cell, is_timed in zip(on_target.cells, timed, strict=True)):
        state.row_expiry = max(each or NEVER for cell, each in zip(on_target.cells, expiries, strict=True) if cell)
    return state


def untouched_elements(
    part: TablePart, at: int, value: bytes | None, before: RowState, on_target: RowState, timed: bool, now: float
) -> list[bool]:
    """Say of each element of the original's `value` whether the application has left it alone on the target.

    That includes those that have expired there, or never arrived.
    """
    earlier = dict(_timed_elements(part, at, before, value))
    held = dict(_timed_elements(part, at, on_target, on_target.value[at])) if on_target.exists else {}

    def is_untouched(element: int) -> bool:
        if element in held:
            return not timed or abs(held[element] - earlier.get(element, 0)) <= TOLERANCE_SECONDS
        return earlier.get(element, 0) <= now + TOLERANCE_SECONDS

    return [is_untouched(each) for each in element_hashes(part, at, value)]


def _timed_elements(part: TablePart, at: int, state: RowState, value: bytes | None) -> list[tuple[int, int]]:
    """Return each element's hash and expiry. A state that does not list its elements had those of `value`."""
    if at in state.elements:
        return state.elements[at]
    if value is None or (state.cells is not None and not state.cells[at]):
        return []
    return [(each, state.expiries[at] or NEVER) for each in element_hashes(part, at, value)]
