from collections.abc import Iterator

from migrate.keyspaces import limits
from migrate.keyspaces.rules.application import DriverLevel
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "driver-consistency",
    Severity.BLOCKER,
    "Requests fail because the application sets a consistency level that Keyspaces does not support for them.",
    page="consistency",
    checked="2026-06-02",
)


@RULE.on(DriverLevel)
def level(choice: DriverLevel, _: Context) -> Iterator[Hit]:
    fix = "Use LOCAL_QUORUM. Reads may also use LOCAL_ONE, at half the cost."
    if choice.level not in limits.READ_LEVELS:
        yield Hit(f"The consistency level {choice.level} is not supported.", fix)
    elif choice.is_default and choice.level not in limits.WRITE_LEVELS:
        yield Hit(f"The consistency level {choice.level} is the session's default, and every write fails at it.", fix)
    elif choice.for_writes and choice.level not in limits.WRITE_LEVELS:
        yield Hit(f"The consistency level {choice.level} is not supported for writes.", fix)
