"""Questions that several rules ask about a table, a type or a statement."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from migrate.cql import statements as s
from migrate.cql.schema import Column, Table, UserType
from migrate.cql.terms import FunctionCall, Relation, Term, columns_in
from migrate.cql.types import CqlType
from migrate.keyspaces.nearest_supported import supported, with_frozen

AGGREGATES = frozenset({"avg", "count", "max", "min", "sum"})
# The functions whose result differs each time that a statement runs.
GENERATORS = frozenset({"now", "uuid", "currenttimeuuid", "currenttimestamp", "currenttime", "currentdate"})
INEQUALITIES = frozenset({"<", "<=", ">", ">="})
OPERATORS = frozenset({"=", "IN", "CONTAINS", "CONTAINS KEY", *INEQUALITIES})  # those in the service's grammar
_TEXT = CqlType("text")


def members(owner: Table | UserType) -> tuple[tuple[str, CqlType], ...]:
    """The name and type of each column or field."""
    return (
        owner.fields if isinstance(owner, UserType) else tuple((column.name, column.type) for column in owner.columns)
    )


def members_holding(owner: Table | UserType, kinds: Collection[str]) -> dict[str, CqlType]:
    """The columns or fields that hold one of these kinds of value, however deep inside."""
    return {name: kind for name, kind in members(owner) if not kind.names.isdisjoint(kinds)}


def depth(kind: CqlType, in_type: bool = False) -> int:
    """Return how deeply a type nests, as the quota counts it.

    Frozen collections and user types are counted separately, and the larger count applies. Pass `in_type` for a field,
    which is already inside one user type.
    """
    return max(_frozen_collections(kind), in_type + _user_types(kind))


def _frozen_collections(kind: CqlType, inside_frozen: bool = False) -> int:
    frozen = inside_frozen or kind.frozen or kind.name == "tuple"
    below = max((_frozen_collections(arg, frozen) for arg in kind.args), default=0)
    return below + (frozen and (kind.is_collection or kind.name == "tuple"))


def _user_types(kind: CqlType) -> int:
    return (kind.name == "udt") + max(map(_user_types, kind.args), default=0)


def accepted_type(column: Column, nesting: int) -> CqlType:
    """Return the type to cast a column to.

    Every rule uses this, so two findings on one column suggest the same cast.
    """
    shape = with_frozen(_castable(column, _as_text(supported(column.type), "duration")), required=column.is_key)
    return as_texts(column) if depth(shape) > nesting else shape


def as_texts(column: Column) -> CqlType:
    """Return `text`, or for a collection that is not frozen, a collection with `text` for its complex elements.

    It stays a collection so that elements can still be added, expire and be indexed one by one.
    """
    kind = column.type
    if not (kind.is_collection and kind.is_multi_cell):
        return _TEXT
    return replace(kind, args=tuple(arg if _is_plain(arg) else _TEXT for arg in kind.args))


def _is_plain(kind: CqlType) -> bool:
    return not kind.args and kind == supported(kind) and kind.name != "duration"


def without_varints(column: Column) -> CqlType:
    """Return the type to cast a column to so that each varint in it becomes text."""
    return _castable(column, _as_text(column.type, "varint"))


def _as_text(kind: CqlType, scalar: str) -> CqlType:
    if scalar not in kind.names:
        return kind
    return replace(kind, args=tuple(_as_text(arg, scalar) for arg in kind.args)) if kind.args else _TEXT


def _castable(column: Column, shape: CqlType) -> CqlType:
    """Return `shape` if `cast` can convert to it, and text otherwise.

    `cast` cannot define a new user type, and refuses a conversion that could make two keys equal.
    """
    if column.is_key and shape.args and shape.names & {"set", "map", "decimal", "blob"}:
        return _TEXT
    before, after = ([part for part in each.walk() if part.name == "udt"] for each in (column.type, shape))
    return shape if all(old.names == new.names for old, new in zip(before, after, strict=True)) else as_texts(column)


def is_compressible(column: Column) -> bool:
    return column.type.name in ("text", "ascii", "blob") and not column.stored_as


def listed(typed: Mapping[str, CqlType]) -> str:
    return ", ".join(f"{name} ({kind})" for name, kind in typed.items())


def user_types(table: Table) -> set[str]:
    """Every user type that the table refers to, directly or through another."""
    return {part.label for column in table.columns for part in column.type.walk() if part.name == "udt"}


def options_set(statement: s.Statement) -> s.Options:
    """Return the options in a statement's WITH clause."""
    match statement:
        case s.CreateTable(properties=s.Properties(options)) | s.AlterTable(change=s.SetOptions(options)):
            return options
        case s.CreateKeyspace(options=options) | s.AlterKeyspace(options=options) | s.RestoreTable(options=options):
            return options
    return {}


def nested(value: Any, *keys: str) -> Any:
    """Return `value[key][key]...`, or None if a key is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def whole_number(text: object) -> int | None:
    digits = str(text).removeprefix("-")
    return int(str(text)) if digits.isascii() and digits.isdigit() and len(digits) < 100 else None


def all_terms(statement: s.Statement) -> Iterator[Term]:
    return (part for term in statement.terms() for part in term.walk())


def calls(statement: s.Statement) -> list[FunctionCall]:
    return [term for term in all_terms(statement) if isinstance(term, FunctionCall)]


def restricted(where: tuple[Relation, ...], operators: Collection[str] = ("=", "IN")) -> set[str]:
    """The columns that the clause restricts with one of these operators."""
    return {name for part in where if part.operator in operators and not part.is_token for name in part.columns}


def beyond_key(statement: s.Select, table: Table) -> set[str]:
    """Return the columns that the query filters on and that the primary key cannot serve."""
    searched = {name for relation in statement.where if not relation.is_token for name in relation.columns}
    searched |= {order.column for order in statement.order_by if order.nearest_to}
    exact, ranged = restricted(statement.where), restricted(statement.where, INEQUALITIES)
    served = {column.name for column in table.partition_key}
    if not served <= exact:
        return searched
    for column in table.clustering_key:
        if column.name in exact | ranged:
            served.add(column.name)
        if column.name not in exact:
            break
    return searched - served


def is_range_delete(statement: s.Write, table: Table | None) -> bool:
    """Whether a DELETE can remove several rows.

    Without the table, the delete of a whole partition is not recognised.
    """
    if not isinstance(statement, s.Delete) or statement.targets:
        return False
    if table is None:
        return bool(restricted(statement.where, INEQUALITIES))
    return not restricted(statement.where) >= {column.name for column in table.clustering_key}


def written_columns(statement: s.Write) -> set[str]:
    if isinstance(statement, s.Delete):
        return {columns_in(target)[0] for target in statement.targets}
    if isinstance(statement, s.Update):
        return {assignment.column for assignment in statement.assignments}
    return set(statement.columns) if isinstance(statement, s.Insert) else set()


def generated_columns(statement: s.Write) -> list[str]:
    """The columns to which a write gives a value that the server makes up, such as `toTimestamp(now())`."""
    values: list[tuple[str, Term]] = [(name, part.right) for part in statement.where for name in part.columns]
    if isinstance(statement, s.Insert):
        values = list(zip(statement.columns, statement.values, strict=True))
    elif isinstance(statement, s.Update):
        values += [(each.column, term) for each in statement.assignments for term in (each.target, each.value)]
    else:
        return []
    calls = ((name, part.name) for name, value in values for part in value.walk() if isinstance(part, FunctionCall))
    return list(dict.fromkeys(name for name, function in calls if function.replace("_", "") in GENERATORS))


def definition_bytes(owner: Table | UserType) -> int:
    """Estimate the size of a definition from its names and types. AWS does not say how it measures that."""
    return sum(len(f"{name} {kind}, ".encode(errors="replace")) for name, kind in members(owner))


def strategy(replication: Mapping[str, Any]) -> str:
    """Return the replication class without its Java package."""
    return str(replication.get("class", "")).rpartition(".")[2]


def data_centres(replication: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copies for name, copies in replication.items() if name not in ("class", "replication_factor")}
