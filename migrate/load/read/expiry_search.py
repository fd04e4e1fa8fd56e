"""Searching over time for the seconds at which the parts of one row expire, by reading it as of those seconds."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from migrate.cql.batch import NEVER
from migrate.cql.cells import Element
from migrate.cql.kernels import Ints

SLACK_SECONDS = 5  # more than the error in an expiry
_REMEMBERED_LOSSES = 32
# A recorded expiry may be a second out, so it is confirmed by a read just before that margin and one at its end.
_BEFORE, _AFTER = -2, 1

ElementsAt = tuple[tuple[Element, ...], ...]  # for each value that is traced, the elements that it has at one second
Losses = list[tuple[int, ElementsAt]]  # each second at which a row loses something, with what is left


class ReadAsOf(Protocol):
    async def __call__(self, second: int, between: tuple[ElementsAt, ElementsAt] | None = None) -> ElementsAt:
        """Read the row as of a second. `between` is what it has before and after, so only the rest need be read."""


class ExpirySearch:
    """Searches the rows of one table, up to the second `end`. All times are on the server's clock."""

    def __init__(self, end: int) -> None:
        self._end = end
        self._recent_losses: deque[int] = deque(maxlen=_REMEMBERED_LOSSES)

    async def losses(
        self, read_as_of: ReadAsOf, start: int, whole: ElementsAt, likely: Sequence[int], recorded: Sequence[int]
    ) -> Losses | None:
        """Find each second after `start` at which part of `whole` expires. Returns None if the row is changing.

        The `likely` seconds are tried early. The `recorded` ones, in order, are the expiries that the row had when it
        was last written. Each that still holds takes two reads, and any other only wastes them.
        """
        checks = sorted({each + step for each in recorded for step in (_BEFORE, _AFTER)})
        checks = checks[bisect_right(checks, start) : bisect_left(checks, self._end)]
        later = [(checks[-1], await read_as_of(checks[-1]))] if checks else []
        if not later or any(later[0][1]):
            later.insert(0, (self._end, await read_as_of(self._end)))
        losses: Losses = []
        searched: list[tuple[int, tuple[ElementsAt, ElementsAt]]] = []
        low, held = start, whole
        while later:
            high, left = later[-1]
            if left != held:
                on_record = _within(recorded, low, high + 1)
                if len(on_record) == 1 and high - low <= _AFTER - _BEFORE:
                    losses.append((on_record[0], left))
                elif high - low == 1:
                    losses.append((high, left))
                    searched.append((high, (held, left)))
                else:
                    second = self._next_second(start, low, high, _within(checks, low, high), likely)
                    later.append((second, await read_as_of(second, (held, left))))
                    continue
            low, held = later.pop()
        if searched and not await _are_expiries(read_as_of, start, whole, searched):
            return None
        self._recent_losses.extend(second for second, _ in searched)
        return losses

    def _next_second(self, start: int, low: int, high: int, checks: Sequence[int], likely: Sequence[int]) -> int:
        """Choose the next second to try between `low` and `high`.

        A table's rows tend to expire near each other, so recent results are worth trying. Failing those, the order of
        magnitude is found first, because most TTLs are far shorter than the time that is left to search.
        """
        seconds = checks or [each for each in likely if low < each < high][:1]
        if not seconds:
            seconds = sorted({each for loss in self._recent_losses for each in (loss - 1, loss) if low < each < high})
        if seconds:
            return seconds[len(seconds) // 2]
        near, far = low - start + 1, high - start
        return start + math.isqrt(near * far) if far > 4 * near else (low + high) // 2


def _within(seconds: Sequence[int], low: int, high: int) -> Sequence[int]:
    """Return those of the sorted seconds that are above `low` and below `high`."""
    return seconds[bisect_right(seconds, low) : bisect_left(seconds, high)]


async def _are_expiries(
    read_as_of: ReadAsOf, start: int, whole: ElementsAt, losses: list[tuple[int, tuple[ElementsAt, ElementsAt]]]
) -> bool:
    """A write or a delete during the search would look like an expiry, so read the start and each loss again."""
    before = await read_as_of(start - SLACK_SECONDS)
    if any(_match(few, many) is None for few, many in zip(whole, before, strict=True)):
        return False
    return all([await read_as_of(second, between) == between[1] for second, between in losses])


def element_expiries(ours: ElementsAt, whole: ElementsAt, losses: Losses, offset: int, lost: int) -> list[Ints] | None:
    """The expiry of each element of each value in `ours`, less `offset`, or None if the losses do not add up.

    `whole` is the row that was traced, which may be a later one. An element that it lacks expires at `lost`.
    """
    found = []
    for place, elements in enumerate(whole):
        expiries = np.full(len(elements), NEVER)
        alive, held = np.arange(len(elements)), elements
        for second, snapshot in losses:
            kept = _match(snapshot[place], held)
            if kept is None:
                return None
            expiries[np.delete(alive, kept)] = second - offset
            alive, held = alive[kept], snapshot[place]
        if ours[place] != elements:
            by_element = dict(zip(elements, expiries.tolist(), strict=True))
            expiries = np.array([by_element.get(element, lost) for element in ours[place]], np.int64)
        found.append(expiries)
    return found


def _match(few: Sequence[Element], many: Sequence[Element]) -> list[int] | None:
    """Where each of `few` stands in `many`, in order, or None.

    Which of two equal list elements went cannot be told, and makes no difference to what a reader sees.
    """
    at = -1
    try:
        return [at := many.index(element, at + 1) for element in few]
    except ValueError:
        return None
