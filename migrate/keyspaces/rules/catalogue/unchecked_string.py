from collections.abc import Iterator

from migrate.keyspaces.rules.application import UncheckedString
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "unchecked-string",
    Severity.INFO,
    "Some of the application's CQL was not checked, because it is put together only when the program runs.",
    page="cql",
    checked="2026-06-02",
)


@RULE.on(UncheckedString)
def string(string: UncheckedString, _: Context) -> Iterator[Hit]:
    yield Hit(
        string.unseen.value,
        "Check it by hand, or run the application against `keyspaces-migrate rehearse`.",
    )
