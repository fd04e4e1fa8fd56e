"""Decides which logged statements may be sent, and names the keyspace in each of them.

A logged write is out of date. Sent to a table that is in use, it would undo later changes or count twice. So writes
go only to the rehearsal target, or to a keyspace whose name says that it is for scratch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from migrate.cql import statements as s
from migrate.cql.quoting import quote_name
from migrate.cql.syntax.lexer import CqlText, Lexeme
from migrate.errors import InputError
from migrate.querylog.statements import LoggedStatement

_BEFORE_TABLE = ("FROM", "INTO", "UPDATE", "TRUNCATE", "TABLE", "COLUMNFAMILY")  # all are reserved words


@dataclass(frozen=True)
class Destination:
    is_rehearsal: bool
    scratch_keyspace: str | None = None  # every statement goes to the tables of this keyspace
    only_keyspace: str | None = None  # the statements of other keyspaces are left out

    @property
    def takes_writes(self) -> bool:
        return self.is_rehearsal or self.scratch_keyspace is not None

    def reason_to_skip(self, logged: LoggedStatement) -> str | None:
        """Return the kind of request, for the report, if the statement must not be sent."""
        statement = logged.parsed.statement if logged.parsed else None
        if logged.is_housekeeping:
            return "housekeeping"
        if logged.is_toolkits:
            return "the toolkit's own reads"
        if self.only_keyspace and not logged.is_in(self.only_keyspace):
            return "other keyspaces"
        if not isinstance(statement, s.Select | s.Write | s.BatchStatement | s.Truncate):
            return "schema and roles" if statement else "unknown syntax"
        assert logged.parsed
        names = [statement.table] if isinstance(statement, s.Truncate) else logged.parsed.tables
        if self.scratch_keyspace and any(name.keyspace == self.scratch_keyspace for name in names):
            raise InputError(
                f"The log has requests to {self.scratch_keyspace}, so an application uses it. Nothing more was sent. "
                "Name another keyspace with --scratch-keyspace, or choose what to replay with --keyspace."
            )
        return None if isinstance(statement, s.Select) or self.takes_writes else "writes"


def check_scratch_name(name: str) -> None:
    if "scratch" not in name.lower():
        raise InputError(
            f"--scratch-keyspace gets old writes and deletes, so its name must contain `scratch`, and {name} does not. "
            f"`copy --target-keyspace {name}_scratch`, after `create` with the same flag, makes one."
        )


class KeyspaceNamer:
    """Rewrites the texts of one logged statement so that each table has its keyspace, since no USE is sent.

    With `instead`, that keyspace also replaces any that a text names.
    """

    def __init__(self, logged: LoggedStatement, instead: str | None) -> None:
        self._keyspace, self._replaces = instead or logged.keyspace, instead is not None
        self._head, self._new_head = "", ""
        if logged.parsed and not isinstance(logged.parsed.statement, s.BatchStatement):
            # Texts that differ only in their values mostly begin alike, up to the word after the table's name.
            for _, _, end in self._places(logged.text):
                self._head = logged.text[:end]
            self._new_head = self._rewritten(self._head)

    def __call__(self, text: str) -> str:
        if self._head and text.startswith(self._head):
            return self._new_head + text[len(self._head) :]
        return self._rewritten(text)

    def _rewritten(self, text: str) -> str:
        pieces: list[str] = []
        done = 0
        for start, table_start, _ in self._places(text):
            if self._keyspace and (self._replaces or start == table_start):
                pieces += text[done:start], f" {quote_name(self._keyspace)}."
                done = table_start
        return "".join([*pieces, text[done:]])

    def _places(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Yield where each table's full name starts, where its own name starts, and where the next word ends."""
        words = [
            *takewhile(lambda each: each.kind != "END", CqlText(text).lexemes()),
            *[Lexeme("END", "", len(text))] * 4,
        ]
        for at, word in enumerate(words[:-4]):
            if word.spelling in _BEFORE_TABLE and words[at + 1].spelling not in _BEFORE_TABLE:
                table = at + 3 if words[at + 2].text == "." else at + 1
                yield words[at + 1].start, words[table].start, words[table + 1].end
