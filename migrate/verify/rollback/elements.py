"""The elements of collections and user types in a rollback: when each expires, and what has become of its copy.

An element that expires on the target must not be taken for one that the application has removed. Keyspaces cannot
report that expiry, and under the `ttl` transform the original's element outlives it.
"""

from collections import Counter, defaultdict, deque
from dataclasses import replace

from migrate.cql.batch import NEVER, TablePart
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.rollback.decision import Decision, MergeRules
from migrate.verify.row_edits import ElementFate
from migrate.verify.row_states import RowState, element_hashes


def with_known_expiries(
    rules: MergeRules, before: RowState, on_source: RowState, on_target: RowState, now: float
) -> RowState:
    """Return the target's state as it is to be stored, with the expiries on record in place of guessed ones.

    `before` is the target's last stored state.
    """
    part, timed, cells = rules.part, rules.target_timed, on_target.cells
    assert cells is not None and on_source.cells is not None
    expiries, elements, row_expiry = list(on_target.expiries), dict(on_target.elements), on_target.row_expiry
    for at in (at for at, column in enumerate(part.values) if cells[at] and column.type.is_multi_cell):
        held = _elements_in(part, at, on_target, on_target.value[at])
        if not timed[at]:
            on_record = on_source if before.exists and before.expiries[at] is None else before
            members = on_source.value[at] if on_source.exists else on_target.value[at]
            known: dict[int, deque[int]] = defaultdict(deque)  # a list can hold one value several times
            for element, until in _elements_in(part, at, on_record, members):
                if until > now - TOLERANCE_SECONDS:  # one that has outlived its recorded expiry was written again
                    known[element].append(until)
            held = [(each, known[each].popleft() if known[each] else guess) for each, guess in held]
        expiries[at] = max((until for _, until in held), default=NEVER)
        # Elements need no list while they expire together, and the source has just the same ones.
        if (rules.retimed and cells[at] != on_source.cells[at]) or any(until != expiries[at] for _, until in held):
            elements[at] = held
    if any(cell and not is_timed for cell, is_timed in zip(cells, timed, strict=True)):
        row_expiry = max(each or NEVER for cell, each in zip(cells, expiries, strict=True) if cell)
    elif on_target.exists and not any(cells) and rules.retimed and not rules.exact and before.row_expiry > now:
        row_expiry = before.row_expiry
    return replace(on_target, row_expiry=row_expiry, expiries=expiries, elements=elements)


def with_listed_elements(part: TablePart, on_source: RowState, on_target: RowState) -> RowState:
    """Return the source's state as it is to be stored, listing the elements of each value unlike its copy."""
    assert on_source.cells is not None and on_target.cells is not None
    listed = {
        at: _elements_in(part, at, on_source, on_source.value[at])
        for at, column in enumerate(part.values)
        if column.type.is_multi_cell and on_source.cells[at] not in (0, on_target.cells[at])
    }
    return replace(on_source, elements={**on_source.elements, **listed})


def element_fates(
    rules: MergeRules, at: int, value: bytes | None, decision: Decision, on_target: RowState, now: float
) -> list[ElementFate]:
    """Say of each element of the original's `value` what has become of its copy since the sides last agreed."""
    part, before = rules.part, decision.before
    assert before
    on_source = _members(at, decision.source_before, before) if decision.source_before else None
    held = _elements_in(part, at, on_target, on_target.value[at]) if on_target.exists else []
    expiries, left = dict(held), Counter(element for element, _ in held)
    earlier: dict[int, list[int]] = defaultdict(list)
    for element, until in _elements_in(part, at, before, value):
        earlier[element].append(until)

    def fate(element: int) -> ElementFate:
        if on_source is not None and element not in on_source:
            return ElementFate.CHANGED
        until = earlier[element].pop() if earlier[element] else 0
        if until <= now - TOLERANCE_SECONDS or (until <= now + TOLERANCE_SECONDS and not left[element]):
            return ElementFate.EXPIRED
        if not left[element]:
            return ElementFate.CHANGED
        left[element] -= 1
        retimed = rules.target_timed[at] and abs(expiries[element] - until) > TOLERANCE_SECONDS
        return ElementFate.CHANGED if retimed else ElementFate.UNCHANGED

    # From the end, since of the equal values in a list it is usually the first that have expired.
    return [fate(each) for each in element_hashes(part, at, value)[::-1]][::-1]


def _members(at: int, source: RowState, target: RowState) -> set[int] | None:
    """Return the elements that the source had when the sides last agreed, if either's stored state tells."""
    if source.cells is not None and not source.cells[at]:
        return set()
    listed = source.elements.get(at) or target.elements.get(at)
    return {element for element, _ in listed} if listed else None


def _elements_in(part: TablePart, at: int, state: RowState, value: bytes | None) -> list[tuple[int, int]]:
    """Return each element's hash and expiry. A state that does not list its elements had those of `value`."""
    if at in state.elements:
        return state.elements[at]
    if value is None or (state.cells is not None and not state.cells[at]):
        return []
    return [(each, state.expiries[at] or NEVER) for each in element_hashes(part, at, value)]
