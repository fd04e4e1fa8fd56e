"""The ways to get through a cut-over, with the write freeze of each and a recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from migrate.assess.figure import ZERO, Figure
from migrate.assess.table_estimate import TableEstimate
from migrate.assess.write_freeze import ReadLimits, write_freeze
from migrate.config.choices import Mode
from migrate.keyspaces.freeze import followed_freeze_seconds
from migrate.keyspaces.quotas import Quotas

_SHORT_SECONDS = 30  # A full check that is this quick is simpler than readers on the nodes.
# With Cassandra's default settings, and hooks and a network that take no time.
_FEED_DELAY_SECONDS, _CHECKS_SECONDS = 0.25, 0.5


class RouteName(StrEnum):
    FOLLOW = "follow"
    FREEZE = "freeze"
    DUAL_WRITES = "dual_writes"


@dataclass(frozen=True)
class Route:
    name: RouteName
    freeze_seconds: Figure | None  # None if the route is not open to this source
    note: str  # what the route needs, or why it is not open
    recommended: bool


def routes(estimates: Sequence[TableEstimate], quotas: Quotas, limits: ReadLimits) -> list[Route]:
    """Return every route, or none if the playbook has already chosen dual writes for all its tables."""
    full_check = write_freeze(estimates, quotas, limits)
    if full_check is None or all(each.mode is not Mode.FREEZE for each in estimates):
        return []
    counters = write_freeze([each for each in estimates if each.table.has_counters], quotas, limits)
    following = Figure(followed_freeze_seconds(_FEED_DELAY_SECONDS, 0, _CHECKS_SECONDS))
    found = {
        RouteName.FOLLOW: (
            None if limits.cannot_follow else following,
            limits.cannot_follow
            or "`follow` applies changes from the commit logs. It needs a way to run a command on each node, and your "
            "hooks add their own time.",
        ),
        RouteName.FREEZE: (
            Figure(full_check.seconds.value, at_least=True),
            "Every row is read again while writes are stopped. It needs nothing on the nodes.",
        ),
        RouteName.DUAL_WRITES: (
            Figure(counters.seconds.value, at_least=True) if counters else ZERO,
            "Every writer has to write to both sides, and client-side timestamps are paid for from then on."
            + (" Writes to counters still have to stop." if counters else ""),
        ),
    }
    if not full_check.seconds.at_least and full_check.seconds.value <= _SHORT_SECONDS:
        best = RouteName.FREEZE
    elif not limits.cannot_follow:
        best = RouteName.FOLLOW
    elif counters and counters.seconds == full_check.seconds and not counters.seconds.unknown:
        best = RouteName.FREEZE  # The counters decide its length, so dual writes would not shorten it.
    else:
        best = RouteName.DUAL_WRITES
    return [Route(name, seconds, note, name is best) for name, (seconds, note) in found.items()]
