"""Records the statements that were refused, for the report. Literals are masked, so the report holds no user data."""

from __future__ import annotations

import re
from itertools import islice, takewhile
from typing import Any

from migrate.cql.statements import AccessControl, Command, SchemaChange, Statement
from migrate.cql.syntax.lexer import CqlText
from migrate.rehearsal.protocol.replies import RefusalError

OTHERS = "(others)"  # stands for the statements that a full list has no room for

_MAX_ENTRIES = 1_000
_MAX_CHARACTERS = 10_000
_MAX_LEXEMES = 300
_LITERAL_WORDS = ("TRUE", "FALSE", "NAN", "INFINITY")
_ISO_DURATION = re.compile(r"PT?\d\w*")


class RefusalLog:
    """Counts refusals by statement and message. It also lists statements that passed here but may fail on AWS."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}
        self._doubts: dict[tuple[str, str], str] = {}

    def add(self, statement: str, refusal: RefusalError) -> None:
        """Counts a refusal. Messages that differ only in their numbers share one entry, which shows the first."""
        message = str(refusal)[:_MAX_CHARACTERS]
        key = statement, re.sub(r"\d[\d,]*", "", message)
        if key not in self._entries and len(self._entries) >= _MAX_ENTRIES:
            key, statement, message = ("", ""), OTHERS, f"Only {_MAX_ENTRIES:,} different refusals are listed."
            refusal = RefusalError(message, "Fix those, and rehearse again.")
        described = {"message": message, "fix": refusal.fix[:_MAX_CHARACTERS], "rule": refusal.rule, "count": 0}
        self._entries.setdefault(key, {"statement": statement, "code": int(refusal.code), **described})["count"] += 1

    def add_doubtful(self, statement: str, message: str, fix: str) -> None:
        if len(self._doubts) < _MAX_ENTRIES:
            self._doubts[statement, message] = fix

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        doubts = [{"statement": text, "message": why, "fix": fix} for (text, why), fix in self._doubts.items()]
        return {"refused": [dict(entry) for entry in self._entries.values()], "doubtful": doubts}


def outline(cql: str, statement: Statement | None, most: int | None = _MAX_LEXEMES) -> str:
    """Returns the first `most` words and symbols of the statement, with `?` in place of each literal.

    A statement that could not be parsed, or that may hold a password, is shown by its first word alone.
    """
    length = 1 if statement is None or isinstance(statement, AccessControl | Command) else most
    kept = (
        ("WORD", "SYMBOL", "QUOTED", "INTEGER") if isinstance(statement, SchemaChange) else ("WORD", "SYMBOL", "QUOTED")
    )
    parts: list[str] = []
    end = None
    for lexeme in islice(takewhile(lambda lexeme: lexeme.kind != "END", CqlText(cql).lexemes()), length):
        is_value = lexeme.kind not in kept or lexeme.spelling in _LITERAL_WORDS or _ISO_DURATION.fullmatch(lexeme.text)
        parts += " " * (end is not None and lexeme.start > end), "?" if is_value else lexeme.text[:128]
        end = lexeme.end
    return "".join(parts)
