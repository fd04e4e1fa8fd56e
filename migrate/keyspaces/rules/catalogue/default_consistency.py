"""Warns of writes that may be left at a default consistency level."""

from collections.abc import Iterator

from migrate.keyspaces import limits
from migrate.keyspaces.rules.application import DefaultLevel
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "default-consistency",
    Severity.WARNING,
    "Writes that are left at the default consistency level fail, unless that level is LOCAL_QUORUM.",
    page="consistency",
    checked="2026-06-02",
    once_per_table=True,
)


@RULE.on(DefaultLevel)
def default(choice: DefaultLevel, _: Context) -> Iterator[Hit]:
    fix = "Make LOCAL_QUORUM the session's default, and set LOCAL_ONE on the reads that can use it."
    if choice.level is None:
        yield Hit("No consistency level was seen for this session. At most drivers' default, every write fails.", fix)
    elif choice.level not in limits.WRITE_LEVELS:
        yield Hit(f"The session's default is {choice.level}, so each write that does not set LOCAL_QUORUM fails.", fix)
