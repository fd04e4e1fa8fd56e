"""Working out the smallest write that gives a row of the source the changes that were made to its copy."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import product
from types import MappingProxyType

from migrate.cql.batch import NEVER, TablePart
from migrate.cql.canonical import are_equal
from migrate.cql.cells import Element, collection_of, elements_of
from migrate.cql.row import RawRow, empty_row
from migrate.cql.types import CqlType
from migrate.cql.values import join_members, split_cells
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.row_states import is_within

_Timed = tuple[Element, int]  # with its expiry


class ElementFate(Enum):
    """What has become of the copy of one element of a collection or user type."""

    UNCHANGED = auto()
    CHANGED = auto()  # by the application, which may have removed it, or added it on the source alone
    EXPIRED = auto()  # or it never arrived


@dataclass(frozen=True)
class Edit:
    """A write to one row. `row` is the row as it should be afterwards, or as it is now if the edit `deletes` it."""

    row: RawRow
    columns: frozenset[int] = frozenset()  # the positions of the values to write
    deletes: bool = False
    update_only: bool = False  # the row is there, and keeps its own expiry
    guesses_expiry: bool = False  # it writes something whose expiry the target could not tell

    def shows_in(self, part: TablePart, found: RawRow | None, now: float) -> bool:
        """Whether a row that was read back has the edit."""
        if self.deletes:
            return found is None
        found = found or empty_row(part, self.row.key)
        lasting = (at for at in self.columns if min(self.row.expiries[at]) > now + TOLERANCE_SECONDS)
        return all(same_value(part, at, self.row, found) for at in lasting)


def edit_of(
    part: TablePart,
    original: RawRow | None,
    copy: RawRow | None,
    *,
    changed: Collection[int],
    copied: Collection[int],
    unknown: Collection[int],
    now: float,
    key_retimed: bool = False,
    fates: Mapping[int, Sequence[ElementFate]] = MappingProxyType({}),
) -> Edit | None:
    """Return the edit that makes the application's changes in `original`, or None if it needs none.

    `copy` is the target's row with its transforms undone. Either row is None if it does not exist. Among the value
    columns, `changed` are those that the application has changed, `copied` are those in which the target had a value
    before, and `unknown` are those whose expiry the target cannot tell. `key_retimed` says that the application has
    given the key itself another expiry. `fates` has, by column, those of the original's elements.
    """
    if original is None:
        if copy is None:
            return None
        present = frozenset(at for at, value in enumerate(copy.values) if value is not None)
        return Edit(copy, present, guesses_expiry=not present or not present.isdisjoint(unknown))
    if copy is None:
        if not (part.static or _outlives_copy(part, original, copied, fates, now)):
            return Edit(original, deletes=True)
        copy = empty_row(part, original.key)  # cells that were never copied stay, and so does their row
    row = RawRow(original.key, list(original.values), list(original.expiries), original.row_expiry)
    columns, guesses = set(), False
    for at in changed:
        same = same_value(part, at, original, copy)
        if same and (copy.values[at] is None or (at in unknown and max(original.expiries[at]) > now)):
            continue
        if same and _expire_alike(original.expiries[at], copy.expiries[at]):
            continue
        columns.add(at)
        row.take(copy, at)
        if at in unknown and copy.values[at] is not None:
            guesses |= _keep_element_expiries(part, at, original, row)
        if set(fates.get(at, ())) - {ElementFate.CHANGED}:
            _keep_elements(part.values[at].type, at, original, row, fates[at])
    key_retimed &= abs(original.row_expiry - copy.row_expiry) > TOLERANCE_SECONDS
    if not (columns or key_retimed):
        return None
    # A row that was made by UPDATE would vanish with its last cell. The target still has the row, so it gets an INSERT.
    emptied = all(value is None for value in row.values)
    if not part.static and (emptied or key_retimed):
        return Edit(replace(row, row_expiry=copy.row_expiry), frozenset(columns), guesses_expiry=guesses)
    if not part.static and _ends_sooner(original, row, columns):
        end = max(max(row.expiries[at]) for at, value in enumerate(row.values) if value is not None)
        end = end if unknown else copy.row_expiry  # which is a guess if the expiry of any value is
        return Edit(replace(row, row_expiry=end), frozenset(columns), guesses_expiry=guesses)
    return Edit(row, frozenset(columns), update_only=True, guesses_expiry=guesses)


def _outlives_copy(
    part: TablePart, original: RawRow, copied: Collection[int], fates: Mapping[int, Sequence[ElementFate]], now: float
) -> bool:
    """Whether the original has a lasting cell or element that the target did not have when its row went."""
    held = (at for at, value in enumerate(original.values) if value is not None)
    ends = [max(original.expiries[at]) for at in held if at not in copied]
    for at, each in fates.items():
        elements = zip(_timed_elements(part.values[at].type, at, original), each, strict=True)
        ends += [until for (_, until), fate in elements if fate is ElementFate.EXPIRED]
    return max(ends, default=0) > now + TOLERANCE_SECONDS


def _expire_alike(one: list[int], other: list[int]) -> bool:
    """Compare the expiries of two equal values. Each has one, or one for each element."""
    pairs = zip(one, other, strict=True) if len(one) == len(other) else product(one, other)
    return all(abs(ours - theirs) <= TOLERANCE_SECONDS for ours, theirs in pairs)


def _ends_sooner(original: RawRow, row: RawRow, written: Collection[int]) -> bool:
    """Whether the written cells bring the end of the whole row forward, as an INSERT with a TTL does.

    The original's key must then end with them, or it would stay behind as a row of nulls. Keyspaces cannot tell such
    an INSERT from an UPDATE, so only a key that outlived its cells already is taken to be meant to stay.
    """
    if all(min(row.expiries[at]) == NEVER for at in written):
        return False
    before, after = (
        {at: max(each.expiries[at]) for at, value in enumerate(each.values) if value is not None}
        for each in (original, row)
    )
    old_end, new_end = max(before.values(), default=original.row_expiry), max(after.values())
    is_written = any(after.get(at) == new_end for at in written)
    return is_written and new_end + TOLERANCE_SECONDS < old_end and original.row_expiry <= old_end + TOLERANCE_SECONDS


def _keep_element_expiries(part: TablePart, at: int, original: RawRow, row: RawRow) -> bool:
    """Let the elements that the original already has keep their expiries. Returns whether there is any new element."""
    type = part.values[at].type
    if not type.is_multi_cell or original.values[at] is None:
        return True
    known = dict(_timed_elements(type, at, original))
    guess, after = max(row.expiries[at], default=NEVER), elements_of(row.values[at], type)
    row.expiries[at] = [known.get(element, guess) for element in after]
    return any(element not in known for element in after)


def _keep_elements(type: CqlType, at: int, original: RawRow, row: RawRow, fates: Sequence[ElementFate]) -> None:
    """Give `row` the original's elements whose copies have expired, and the original's expiries for unchanged ones."""

    def place(element: Element) -> object:
        return split_cells(element[1])[0] if type.is_collection else element[0]

    own, written = list(zip(_timed_elements(type, at, original), fates, strict=True)), _timed_elements(type, at, row)
    unchanged = dict(pair for pair, fate in own if fate is ElementFate.UNCHANGED)
    merged = [(element, unchanged.get(element, until)) for element, until in written]
    if type.name != "list":
        taken = {place(element) for element, _ in written}
        merged += [pair for pair, fate in own if fate is ElementFate.EXPIRED and place(pair[0]) not in taken]
    elif not is_within(
        (pair[0] for pair, fate in own if fate is not ElementFate.CHANGED), (pair[0] for pair in written)
    ):
        merged = _in_original_order(own, merged)  # unless the application has written the whole list again
    if type.is_collection:
        row.values[at] = collection_of([element for element, _ in merged])
    else:
        merged.sort()
        fields = dict(element for element, _ in merged)
        row.values[at] = join_members([fields.get(number) for number in range(len(type.args))], type)
    row.expiries[at] = [until for _, until in merged]


def _in_original_order(own: list[tuple[_Timed, ElementFate]], written: list[_Timed]) -> list[_Timed]:
    """Put each expired element of a list before the unchanged one that followed it, or else after the last such one."""
    places: dict[Element, list[int]] = defaultdict(list)
    for at, (element, _) in enumerate(written):
        places[element].append(at)
    merged: list[_Timed] = []
    expired: list[_Timed] = []
    done = 0
    for pair, fate in own:
        found = places[pair[0]]
        if fate is ElementFate.EXPIRED:
            expired.append(pair)
        elif fate is ElementFate.UNCHANGED and (first := bisect_left(found, done)) < len(found):
            merged += [*written[done : found[first]], *expired, written[found[first]]]
            expired, done = [], found[first] + 1
    return merged + expired + written[done:]


def _timed_elements(type: CqlType, at: int, row: RawRow) -> list[_Timed]:
    if row.values[at] is None:
        return []
    elements, expiries = elements_of(row.values[at], type), row.expiries[at]
    return list(zip(elements, expiries * len(elements) if len(expiries) == 1 else expiries, strict=True))


def same_value(part: TablePart, at: int, one: RawRow, other: RawRow) -> bool:
    return are_equal(part.values[at], one.values[at], other.values[at])
