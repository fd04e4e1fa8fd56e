from collections.abc import Iterator

from migrate.cql.schema import Table, UserType
from migrate.cql.types import CqlType
from migrate.keyspaces.rules import fixes, shapes
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "nesting-depth",
    Severity.BLOCKER,
    "Frozen collections, and user types, nest at most 8 deep.",
    page="quotas",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(Table, UserType)
def definition(owner: Table | UserType, context: Context) -> Iterator[Hit]:
    own_level = isinstance(owner, UserType)
    depths = {
        name: max(_frozen_collections(kind), own_level + _user_types(kind)) for name, kind in shapes.members(owner)
    }
    limit = context.quotas.nesting
    if deep := [name for name, depth in depths.items() if depth > limit]:
        advice = "Flatten the type, store it as a blob, or ask AWS Support for deeper nesting."
        message = f"The type of {', '.join(deep)} nests {max(depths.values())} deep, and the limit is {limit}."
        yield Hit(message, fixes.leave_out(owner, deep, advice))


def _frozen_collections(kind: CqlType, inside_frozen: bool = False) -> int:
    frozen = inside_frozen or kind.frozen or kind.name == "tuple"
    below = max((_frozen_collections(arg, frozen) for arg in kind.args), default=0)
    return below + (frozen and (kind.is_collection or kind.name == "tuple"))


def _user_types(kind: CqlType) -> int:
    return (kind.name == "udt") + max(map(_user_types, kind.args), default=0)
