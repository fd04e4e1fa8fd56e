"""The list of refused statements. It shows each one's shape, and none of its values."""

import re
from itertools import islice, takewhile
from typing import Any

from migrate.cql.statements import AccessControl, Command, SchemaChange, Statement
from migrate.cql.syntax.lexer import Source
from migrate.rehearsal.replies import RefusalError

_MAX_ENTRIES = 1_000
_MAX_LEXEMES = 300
_LITERAL_WORDS = ("TRUE", "FALSE", "NAN", "INFINITY")
_ISO_DURATION = re.compile(r"PT?\d\w*")


class RefusalLog:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, statement: str, refusal: RefusalError) -> None:
        """Refusals whose messages differ only in their figures are one entry, with the first message."""
        key, message = (statement, re.sub(r"\d[\d,]*", "", str(refusal))), str(refusal)
        if key not in self._entries and len(self._entries) >= _MAX_ENTRIES:
            key, statement, message = ("", ""), "(others)", f"Only {_MAX_ENTRIES:,} different refusals are listed."
        entry = self._entries.setdefault(key, {"statement": statement, "code": int(refusal.code), "message": message})
        entry["count"] = entry.get("count", 0) + 1

    def to_json(self) -> list[dict[str, Any]]:
        return [dict(entry) for entry in self._entries.values()]


def outline(cql: str, statement: Statement | None) -> str:
    """The text with `?` for each literal. What did not parse, or may hold a password, gives only its first word."""
    length = 1 if statement is None or isinstance(statement, AccessControl | Command) else _MAX_LEXEMES
    kept = (
        ("WORD", "SYMBOL", "QUOTED", "INTEGER") if isinstance(statement, SchemaChange) else ("WORD", "SYMBOL", "QUOTED")
    )
    parts: list[str] = []
    end = None
    for lexeme in islice(takewhile(lambda lexeme: lexeme.kind != "END", Source(cql).lexemes()), length):
        is_value = lexeme.kind not in kept or lexeme.spelling in _LITERAL_WORDS or _ISO_DURATION.fullmatch(lexeme.text)
        parts += " " * (end is not None and lexeme.start > end), "?" if is_value else lexeme.text[:128]
        end = lexeme.end
    return "".join(parts)
