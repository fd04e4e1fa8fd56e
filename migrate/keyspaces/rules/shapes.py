"""Questions that several rules ask of a table, a type or a statement."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from migrate.cql import statements as s
from migrate.cql.schema import Table, UserType
from migrate.cql.terms import Call, Relation, Term
from migrate.cql.types import CqlType

AGGREGATES = frozenset({"avg", "count", "max", "min", "sum"})
INEQUALITIES = frozenset({"<", "<=", ">", ">="})


def members(owner: Table | UserType) -> tuple[tuple[str, CqlType], ...]:
    """The name and type of each column or field."""
    return (
        owner.fields if isinstance(owner, UserType) else tuple((column.name, column.type) for column in owner.columns)
    )


def members_holding(owner: Table | UserType, kinds: Collection[str]) -> dict[str, CqlType]:
    """The columns or fields that hold one of these kinds of value, however deep inside."""
    return {name: kind for name, kind in members(owner) if not kind.names.isdisjoint(kinds)}


def listed(typed: Mapping[str, CqlType]) -> str:
    return ", ".join(f"{name} ({kind})" for name, kind in typed.items())


def user_types(table: Table) -> set[str]:
    """Every user type that the table refers to, directly or through another."""
    return {part.label for column in table.columns for part in column.type.walk() if part.name == "udt"}


def options_set(statement: s.Statement) -> s.Options:
    match statement:
        case s.CreateTable(properties=s.Properties(options)) | s.AlterTable(change=s.SetOptions(options)):
            return options
        case s.CreateKeyspace(options=options) | s.AlterKeyspace(options=options) | s.RestoreTable(options=options):
            return options
    return {}


def nested(value: Any, *keys: str) -> Any:
    """`value[key][key]...`, or None where the maps run out."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def whole_number(text: object) -> int | None:
    digits = str(text).removeprefix("-")
    return int(str(text)) if digits.isascii() and digits.isdigit() and len(digits) < 100 else None


def all_terms(statement: s.Statement) -> Iterator[Term]:
    return (part for term in statement.terms() for part in term.walk())


def calls(statement: s.Statement) -> list[Call]:
    return [term for term in all_terms(statement) if isinstance(term, Call)]


def restricted(where: tuple[Relation, ...], operators: Collection[str] = ("=", "IN")) -> set[str]:
    """The columns that the clause restricts with one of these operators."""
    return {name for part in where if part.operator in operators and not part.is_token for name in part.columns}


def is_range_delete(statement: s.Write, table: Table | None) -> bool:
    """Without the table, a delete by partition key alone cannot be told from that of one row."""
    if not isinstance(statement, s.Delete) or statement.targets:
        return False
    if table is None:
        return bool(restricted(statement.where, INEQUALITIES))
    return not restricted(statement.where) >= {column.name for column in table.clustering_key}


def written_columns(statement: s.Write) -> set[str]:
    if isinstance(statement, s.Update):
        return {assignment.column for assignment in statement.assignments}
    return set(statement.columns) if isinstance(statement, s.Insert) else set()


def definition_bytes(owner: Table | UserType) -> int:
    """An estimate from the names and types, since AWS does not say how it measures a definition."""
    return sum(len(f"{name} {kind}, ".encode(errors="replace")) for name, kind in members(owner))


def strategy(replication: Mapping[str, Any]) -> str:
    return str(replication.get("class", "")).rpartition(".")[2]


def data_centres(replication: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copies for name, copies in replication.items() if name not in ("class", "replication_factor")}
