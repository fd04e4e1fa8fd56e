"""Parses one type or one statement. For whole files, see `migrate.cql.script`.

Types and statements have separate parsers, each built on first use. A copy parses only types, and needs no parser for
the simple ones, so it starts faster.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from migrate.cql.schema import UserType
from migrate.cql.syntax.lexer import CqlSyntaxError, CqlText
from migrate.cql.types import SCALARS, CqlType
from migrate.cql.user_types import UserTypeResolver

if TYPE_CHECKING:
    from migrate.cql.statements import Statement
    from migrate.cql.syntax.grammar import GrammarParser

__all__ = ["CqlSyntaxError", "parse_statement", "parse_type", "statement_at"]


def parse_type(text: str, types: Mapping[str, UserType] = MappingProxyType({})) -> CqlType:
    """Parse a type, and resolve the user types in it from `types`, which need not be resolved themselves."""
    return UserTypeResolver(types).resolve(_unresolved_type(text))


def parse_statement(text: str) -> Statement:
    """Parse exactly one statement, with or without its semicolon. Raises CqlSyntaxError."""
    source = CqlText(text)
    statement, end = statement_at(source, next(source.lexemes()).start)
    _expect_end(source, end)
    return statement


def statement_at(source: CqlText, start: int) -> tuple[Statement, int]:
    """Parse the statement that begins at offset `start`, and return it with the offset at which it ends."""

    def with_position(statement: Any, offset: int) -> Any:
        return replace(statement, file=source.file, line=source.line_at(offset))

    statement, end, write_starts = _statement_parser().parse(source, start)
    if members := getattr(statement, "statements", None):
        statement = replace(statement, statements=tuple(map(with_position, members, write_starts)))
    return with_position(statement, start), end


@cache
def _unresolved_type(text: str) -> CqlType:
    if text in SCALARS and text != "varchar":  # which is another name for text
        return CqlType(text)
    source = CqlText(text)
    parsed = _type_parser().parse(source)
    _expect_end(source, parsed.end)
    cql_type: CqlType = parsed.value
    return cql_type


def _expect_end(source: CqlText, offset: int) -> None:
    following = next(lexeme for lexeme in source.lexemes(offset) if lexeme.text != ";")
    if following.kind != "END":
        raise CqlSyntaxError("more text follows the end of the statement", following.start)


@cache
def _type_parser() -> GrammarParser:
    from migrate.cql.syntax.build_types import TypeBuilder
    from migrate.cql.syntax.grammar import GrammarParser

    return GrammarParser(("types",), "type", TypeBuilder())


@cache
def _statement_parser() -> GrammarParser:
    from migrate.cql.syntax.build_ddl import StatementBuilder
    from migrate.cql.syntax.grammar import GrammarParser

    return GrammarParser(("types", "terms", "dml", "ddl"), "statement", StatementBuilder())
