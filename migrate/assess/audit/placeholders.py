"""Replaces the placeholders in a program's string so that it parses as CQL, without changing what the rules check."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations, count, islice
from typing import NamedTuple

from migrate.assess.audit.tokens import CLOSE, OPEN
from migrate.cql.parser import statement_at
from migrate.cql.statements import CreateKeyspace, Statement
from migrate.cql.syntax.lexer import CqlSyntaxError, CqlText

HOLE = "\0"  # text that is known only when the program runs
UNRESOLVED = "unresolved"  # the identifier that replaces a HOLE where the grammar needs a name

_PLACEHOLDER = re.compile(
    rf"""{OPEN}(?P<interpolated>[^{OPEN}{CLOSE}]*){CLOSE}
    | (?P<marker>\?\#\{{[^{{}}\n]*\}})
    | (?:[$#]\{{|\{{(?=\$))(?P<braced>[^{{}}]*)\}}
    | (?<!\$)\$(?P<variable>[A-Za-z_]\w*(?:->\w+)?)
    | \{{\{{\s*\.?[A-Za-z_][\w.| ]*\}}\}} | <<\w+(?::[^<>]*)?>> | TEMPLATE\([^()]*\) | <%=[^%]*%>
    | (?<=\s):\w+(?=\.[\w:]) | (?i:(?<=keyspace\s)|(?<=exists\s)|(?<=\.)):\w+
    | (?P<escaped>\{{\{{|%%)
    | \{{(?P<named>[A-Za-z_][\w.]*)(?:![rs])?\}} | %(?:\(\w+\)|[0-9]+\$|\[[0-9]+\])[a-z]
    | (?P<next>%[sdvqrf]|~[aspwb]\b|\{{(?::\??)?\}}) | \{{(?P<index>[0-9]{{1,2}})\}}
    """,
    re.VERBOSE,
)
_KEYSPACE = re.compile(rf'(?:"{HOLE}"|(?<![\w{HOLE}.])\w*{HOLE}[\w{HOLE}]*)(\s*)\.(?=\s*["\w{HOLE}])')
_NUMBERED = re.compile(rf"\?[0-9]+|(?<=[\s(=]):{HOLE}")  # Spring Data's `?0`, and a name that is not known
_IN_LIST = re.compile(rf"(?i)\bIN(\s*)\((\s*){HOLE}+(\s*)\)")
_STRATEGY = re.compile(rf"(?i)(?<=replication)\s*=\s*(?:\{{\s*(?:'class'\s*:\s*)?'?{HOLE}[^{{}}]*\}}|{HOLE})")
_PART = re.compile(rf"""'[^']*'|"[^"]*"|\w*_{HOLE}[\w{HOLE}]*|{HOLE}+(?:_[\w{HOLE}]*)?|\w+|\S""")
_COMPARED = re.compile(r"(?i)\s*(?:[=<>!\[]|[+-]=|(?:IN|CONTAINS|LIKE|IS)\b)")
_INSERTED = re.compile(r"(?is)\A(\s*INSERT\s[^(]*)\([^()]*\)\s*VALUES\s*\(.*\)")

_BEFORE_A_VALUE = frozenset({*"=<>+-:[{", "IN", "CONTAINS", "LIKE", "LIMIT", "TTL", "TIMESTAMP", "JSON"})
_BEFORE_A_NAME = frozenset(
    {*"(,.", "SELECT", "DISTINCT", "FROM", "INTO", "UPDATE", "DELETE", "TRUNCATE", "USE", "BY", "ON", "AS", "ADD"}
    | {"KEYSPACE", "TABLE", "TYPE", "INDEX", "VIEW", "DROP"}
)
_CLAUSES = frozenset({"SET", "WHERE", "IF", "VALUES", "USING"})
# Endings to try on an incomplete statement, which a program may add in a loop or a branch that we cannot follow.
_ENDINGS = (" ?", " ?)", ")", f" {UNRESOLVED} = ?", f" WHERE {UNRESOLVED} = ?", " APPLY BATCH")
_MOST_ATTEMPTS = 80  # combinations of the pieces that a program may append to one statement


class Reading(NamedTuple):
    statements: list[Statement]
    is_whole: bool  # False if a clause or a condition is known only when the program runs


def substituted(text: str, constants: Mapping[str, str], arguments: Sequence[str]) -> str:
    """Replace each placeholder with the constant or format argument that it names, or with HOLE if that is unknown."""
    places = count()

    def value(match: re.Match[str]) -> str:
        if match["escaped"]:
            return match[0]
        if match["marker"]:  # an expression of Spring Data's
            return "?"
        if match["next"] or match["index"]:
            place = next(places) if match["next"] else int(match["index"])
            return arguments[place] if place < len(arguments) else HOLE
        name = match["interpolated"] or match["braced"] or match["variable"] or match["named"] or ""
        return constants.get(re.split(r"\.|::|->", name)[-1].lstrip("$"), HOLE) + "\n" * match[0].count("\n")

    text = _PLACEHOLDER.sub(value, text)
    return text.replace("{{", "{").replace("}}", "}") if "{{" in text else text


def read_string(text: str, file: str, line: int) -> Reading | None:
    """Read a string that starts on `line`, or return None if it is not CQL however its holes are filled."""
    complete, is_whole = filled(text)
    try:
        statements = _statements(_Excerpt(complete, file, line))
        # CQL requires the replication, so the rest of such a statement was not seen.
        is_cut = any(isinstance(each, CreateKeyspace) and "replication" not in each.options for each in statements)
        return None if is_cut else Reading(statements, is_whole)
    except CqlSyntaxError as error:
        attempts = [(complete + ending, False) for ending in _ENDINGS] if error.offset == len(complete) else []
    if HOLE in text:  # one hole can stand for many columns or values, and then their numbers differ
        attempts.append((_INSERTED.sub(rf"\1({UNRESOLVED}) VALUES (?)", complete), is_whole))
    for attempt, is_whole in attempts:
        with suppress(CqlSyntaxError):
            return Reading(_statements(_Excerpt(attempt, file, line)), is_whole)
    return None


def read_with_additions(text: str, additions: Sequence[str], file: str, line: int) -> list[Reading]:
    """Read each longest statement that can be made by appending some of the additions to the text, in their order.

    Which of them run together is not known, but the two sides of an `else` seldom parse when they are joined.
    """
    places = range(len(additions))
    choices = (chosen for size in range(len(additions), 0, -1) for chosen in combinations(places, size))
    readings: dict[frozenset[int], Reading] = {}
    for chosen in [*islice(choices, _MOST_ATTEMPTS), ()]:
        is_new = not any(longer.issuperset(chosen) for longer in readings)
        if is_new and (reading := read_string(text + "".join(additions[at] for at in chosen), file, line)):
            readings[frozenset(chosen)] = reading
    is_whole = len(frozenset().union(*readings)) == len(additions)
    return [each._replace(is_whole=each.is_whole and is_whole) for each in readings.values()]


class _Excerpt(CqlText):
    def __init__(self, text: str, file: str, line: int) -> None:
        super().__init__(text, file)
        self._lines_before = line - 1

    def line_at(self, offset: int) -> int:
        return self._lines_before + super().line_at(offset)


def _statements(source: CqlText) -> list[Statement]:
    statements = []
    offset = 0
    while (first := next(source.lexemes(offset))).kind != "END":
        if first.text == ";":
            offset = first.end
        else:
            statement, offset = statement_at(source, first.start)
            statements.append(statement)
    return statements


def filled(text: str) -> tuple[str, bool]:
    """Replace each HOLE with a name, a value or nothing, depending on the word before it.

    An unknown keyspace is dropped. The second result is False if a HOLE stood for a clause or a condition.
    """
    text = _STRATEGY.sub(" = {'class': 'SingleRegionStrategy'}", _NUMBERED.sub("?", text))
    text = _IN_LIST.sub(r"IN \1\2?\3", _KEYSPACE.sub(r"\1", text))
    is_ddl = text.lstrip().upper().startswith(("CREATE", "ALTER", "DROP"))
    previous = clause = ""
    numbers, is_whole = count(), True

    def fill(match: re.Match[str]) -> str:
        nonlocal previous, clause, is_whole
        part = match[0]
        if part.startswith("'"):
            # Numbered, so that two writes do not look like the same row.
            part = part.replace(HOLE, f"{UNRESOLVED}{next(numbers)}")
        elif part.strip(HOLE):
            part = part.replace(HOLE, UNRESOLVED)
        else:
            part = _filling(previous, clause, bool(_COMPARED.match(text, match.end())), is_ddl)
            is_whole &= part not in (" ", f"{UNRESOLVED} = ?")
        previous = part.strip().upper() or previous
        clause = previous if previous in _CLAUSES else clause
        return part

    return _PART.sub(fill, text), is_whole


def _filling(previous: str, clause: str, is_compared: bool, is_ddl: bool) -> str:
    if is_ddl:
        if previous in ("=", ":"):
            return "0" if previous == "=" else "3"  # values that no rule objects to, as an option or a number of copies
        return UNRESOLVED if previous in _BEFORE_A_NAME or previous == "EXISTS" else " "
    if previous in ("WHERE", "AND", "SET", "IF") or (previous, clause) == (",", "SET"):
        return UNRESOLVED if is_compared else f"{UNRESOLVED} = ?"
    if previous in _BEFORE_A_VALUE or (clause == "VALUES" and previous in ("(", ",")):
        return " ?"
    return UNRESOLVED if previous in _BEFORE_A_NAME else " "
