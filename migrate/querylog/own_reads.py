"""Tells the toolkit's reads of the source from the application's, among prepared statements and in a query log."""

from migrate.cql import statements as s
from migrate.cql.terms import FunctionCall, Identifier

# How the reads that recover TTLs restrict the token. Scans by Spark and DSBulk use `>` with `<=`, and are audited.
_TTL_RECOVERY_BOUNDS = (["="], [">=", "<="], [">", "<"])


def is_our_own(statement: s.Statement) -> bool:
    """Recognise the toolkit's own queries, which are no part of the application.

    They are scans that select the token, reads that recover TTLs, tests of TTL(), and lists of the keys of one token.
    """
    if not isinstance(statement, s.Select) or statement.per_partition_limit or statement.group_by:
        return False
    terms = [selector.term for selector in statement.selectors if not isinstance(selector.term, Identifier)]
    functions = {term.name if isinstance(term, FunctionCall) else "" for term in terms}
    token_operators = [part.operator for part in statement.where if part.is_token]
    if statement.allow_filtering and statement.selectors and not terms and token_operators in _TTL_RECOVERY_BOUNDS:
        return True
    if token_operators in _TTL_RECOVERY_BOUNDS and _selects_only_the_key(statement):
        return True
    if statement.distinct or (statement.selectors and not terms):
        return [(part.is_token, part.operator) for part in statement.where] == [(True, "=")]
    if "token" in functions:
        return functions <= {"token", "ttl", "writetime"}
    return functions == {"ttl"} and len(statement.selectors) == 1 and not statement.where


def is_surely_our_own(statement: s.Statement, connection_keyspace: str | None) -> bool:
    """Applications select the token too. But the toolkit sends no USE, and selects the token after all else."""
    if connection_keyspace or not (isinstance(statement, s.Select) and is_our_own(statement)):
        return False
    others = [each.term for each in statement.selectors[:-1]]
    is_first = any(isinstance(term, FunctionCall) and term.name == "token" for term in others)
    return not is_first and (bool(others) or all(part.is_token for part in statement.where))


def _selects_only_the_key(statement: s.Select) -> bool:
    selected = tuple(each.term for each in statement.selectors)
    return all(isinstance(part.left, FunctionCall) and part.left.arguments == selected for part in statement.where)
